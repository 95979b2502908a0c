//! Each row's offset and lengths: built once, memory-mapped, and rebuilt when an input changes.

mod build;
mod file;
mod record;

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;

pub(super) use self::file::IndexFile;
pub(super) use self::record::Record;
use super::Recipe;
use super::manifest::{Manifest, Stamp, list_manifests};
use super::rows::{Defect, RowReader, Scratch};
use crate::comm::{Group, Progress, Status};
use crate::error::{Error, Result};
use crate::format::{Fault, FileLock, Source, digest, hex, user_cache_folder};

/// A recipe's manifests, and what reads their rows.
pub(super) struct Sources {
    pub(super) reader: RowReader,
    pub(super) manifests: Vec<Manifest>,
    index_dir: PathBuf,
    index_paths: Vec<PathBuf>,
}

impl Sources {
    pub(super) fn open(recipe: &Recipe, progress: &Progress) -> Result<Self> {
        let listed = list_manifests(recipe)?;
        let reader = RowReader::new(recipe, progress)?;
        let index_dir = match &recipe.index_dir {
            Some(folder) => folder.clone(),
            None => user_cache_folder()?.join("rankwise/index"),
        };
        let open =
            |listed| progress.advance(0).and(Manifest::open(listed, reader.units.is_some(), &index_dir, progress));
        let manifests: Vec<Manifest> = listed.into_iter().map(open).collect::<Result<_>>()?;
        // The name stands for every input but the manifest's content, so recipes never undo each other's indexes.
        let settings = format!("{} {}", file::VERSION, reader.token_settings());
        let index_path = |manifest: &Manifest| {
            let paths = [&manifest.path, &reader.audio.audio_root_dir].map(|path| path.as_os_str().as_bytes());
            let stem: String =
                manifest.path.file_stem().unwrap_or_default().to_string_lossy().chars().take(32).collect();
            index_dir.join(format!("{stem}-{}.index", hex(&digest([paths[0], paths[1], settings.as_bytes()]))))
        };
        Ok(Self { index_paths: manifests.iter().map(index_path).collect(), reader, manifests, index_dir })
    }

    /// A row's line, which has to be the one that was indexed.
    pub(super) fn read_line(&self, source: usize, record: &Record, scratch: &mut Scratch) -> Result<Bytes> {
        let manifest = &self.manifests[source];
        match scratch.manifests.open(&manifest.text_path).and_then(|file| file.read(record.offset, record.len())) {
            Ok(line) if crc32fast::hash(&line) == record.crc => Ok(line),
            Err(fault @ Fault::Io(_)) => Err(fault.in_file(&manifest.text_path)),
            _ => Err(Error::line(&manifest.path, record.line.into(), "the manifest has changed since it was indexed")),
        }
    }

    /// Measures a row again, and gives what is wrong with it, if anything still is.
    pub(super) fn diagnose(&self, source: usize, record: &Record, scratch: &mut Scratch) -> Result<Option<Error>> {
        let line = self.read_line(source, record, scratch)?;
        Ok(self.reader.measure(&self.manifests[source].columns, &line, scratch).err().map(|(_, error)| error))
    }

    /// Each manifest's index, where it is there and up to date.
    ///
    /// Audio that could not be read may have arrived since. With a `share`, that part of those rows is tried again.
    fn find_indexes(&self, share: Option<(usize, usize)>, progress: &Progress) -> Result<Vec<Option<IndexFile>>> {
        let mut scratch = Scratch::default();
        let find = |(source, (manifest, path)): (usize, (&Manifest, &PathBuf))| {
            progress.advance(0)?;
            let Some(index) = IndexFile::open(path) else { return Ok(None) };
            if !index.describes(manifest, progress)? {
                return Ok(None);
            }
            let Some((rank, ranks)) = share else { return Ok(Some(index)) };
            let unread = index.records().iter().filter(|record| record.defect() == Some(Defect::Audio));
            for record in unread.skip(rank).step_by(ranks) {
                if progress.advance(0).and(self.diagnose(source, record, &mut scratch))?.is_none() {
                    return Ok(None);
                }
            }
            if rank == 0 && !index.has_stamp_of(manifest) {
                let _ = index.restamp(path, manifest); // it only saves time, and the folder may be read-only
            }
            Ok(Some(index))
        };
        self.manifests.iter().zip(&self.index_paths).enumerate().map(find).collect()
    }
}

/// Opens each manifest's index, after building those that any rank lacks. `group` can communicate.
pub(super) fn open_indexes(sources: &Arc<Sources>, group: &Group, threads: usize) -> Result<Vec<IndexFile>> {
    const TASK: &str = "opening the index";
    let sizes: Vec<u64> = sources.manifests.iter().map(|manifest| manifest.stamp.len).collect();
    group.expect_same("the manifests' sizes", format_args!("{sizes:?}"))?;
    group.expect_same("the tokenizers", hex(&digest([sources.reader.token_settings().to_string()])))?;
    let find = |share| {
        let sources = Arc::clone(sources);
        group.supervise(Status::new(TASK, 0), move |progress| sources.find_indexes(share, progress))
    };
    let stale_anywhere = |found: &[Option<IndexFile>]| {
        let own: Vec<usize> = (0..found.len()).filter(|&source| found[source].is_none()).collect();
        let all: BTreeSet<usize> = group.all_gather_as(TASK, Ok(&own))?.into_iter().flatten().collect();
        Ok::<Vec<usize>, Error>(all.into_iter().collect())
    };
    let share = Some((group.rank(), group.size()));
    let mut found = find(share)?;
    let mut stale = stale_anywhere(&found)?;
    let mut _lock = None;
    if !stale.is_empty() && group.size() == 1 {
        // Ranks with no way to each other all come here. One builds, and the others then find it done.
        let folder = sources.index_dir.clone();
        _lock = Some(
            group.supervise(Status::new(TASK, 0), move |progress| FileLock::wait(&folder, || progress.advance(0)))?,
        );
        found = find(share)?;
        stale = stale_anywhere(&found)?;
    }
    if !stale.is_empty() {
        build::build(sources, &stale, group, threads)?;
        // Another host's new file can take a moment to show.
        found = find(None)?;
        for pause in [0.1, 1.0, 5.0] {
            if group.size() > 1 && !stale_anywhere(&found)?.is_empty() {
                std::thread::sleep(std::time::Duration::from_secs_f64(pause));
                drop(std::fs::read_dir(&sources.index_dir));
                found = find(None)?;
            }
        }
    }
    let check = |(index, manifest): (Option<IndexFile>, &Manifest)| match index {
        Some(index) if Stamp::of(&manifest.text_path)? == manifest.stamp => Ok(index),
        _ => Err(Error::file(&manifest.path, "it changed while it was being indexed, or differs between the ranks")),
    };
    group.agree(TASK, found.into_iter().zip(&sources.manifests).map(check).collect::<Result<_>>())
}
