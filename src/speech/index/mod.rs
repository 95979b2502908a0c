//! Each row's offset and lengths: built once, memory-mapped, and rebuilt when an input changes.

mod build;
mod file;
mod record;

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;

pub(super) use self::file::IndexFile;
pub(super) use self::record::Record;
use super::Recipe;
use super::bad_rows::are_too_many;
use super::manifest::{Manifest, Stamp, Wanted, list_manifests};
use super::rows::{Defect, RowReader, Scratch};
use crate::comm::{Group, Progress, Status};
use crate::error::{Error, Result};
use crate::format::{Fault, FileLock, Source, atomic, digest, hex, user_cache_folder};

/// A recipe's manifests, and what reads their rows.
pub(super) struct Sources {
    pub(super) reader: RowReader,
    pub(super) manifests: Vec<Manifest>,
    index_dir: PathBuf,
    pub(super) index_paths: Vec<PathBuf>,
    recipe: Recipe,
}

impl Sources {
    pub(super) fn open(recipe: &Recipe, progress: &Progress) -> Result<Self> {
        let listed = list_manifests(recipe)?;
        let reader = RowReader::new(recipe, progress)?;
        let index_dir = match &recipe.index_dir {
            Some(folder) => folder.clone(),
            None => user_cache_folder()?.join("rankwise/index"),
        };
        let wanted = Wanted { recipe, units: reader.units.is_some() };
        let open = |listed| progress.advance(0).and(Manifest::open(listed, wanted, &index_dir, progress));
        let manifests: Vec<Manifest> = listed.into_iter().map(open).collect::<Result<_>>()?;
        // The name stands for every input but the manifest's content, so recipes never undo each other's indexes.
        let settings = format!("{} {}", file::VERSION, reader.token_settings);
        let index_path = |manifest: &Manifest| {
            let paths = [&manifest.path, &reader.audio.audio_root_dir].map(|path| path.as_os_str().as_bytes());
            let stem: String =
                manifest.path.file_stem().unwrap_or_default().to_string_lossy().chars().take(32).collect();
            index_dir.join(format!("{stem}-{}.index", hex(&digest([paths[0], paths[1], settings.as_bytes()]))))
        };
        Ok(Self {
            index_paths: manifests.iter().map(index_path).collect(),
            reader,
            manifests,
            index_dir,
            recipe: recipe.clone(),
        })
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

    /// Where a cache keeps its copy of an index. The name holds no path, since caches and recipes are moved.
    fn copy_path(&self, cache: &Path, source: usize) -> PathBuf {
        cache.join(format!("index/{source}-{}.index", hex(&digest([&self.reader.token_settings]))))
    }

    /// With these a host that has neither the index nor the audio can replay `cache`.
    pub(super) fn copy_indexes(&self, indexes: &[IndexFile], cache: &Path) -> Result<()> {
        let copy = |(source, (index, manifest)): (usize, (&IndexFile, &Manifest))| {
            let path = self.copy_path(cache, source);
            atomic::remove_leftovers(&path)?;
            index.copy_to(&path, manifest, manifest.stamp.without_times()).and_then(|()| atomic::sync(&path))
        };
        indexes.iter().zip(&self.manifests).enumerate().try_for_each(copy)
    }

    /// Each manifest's index, where it is there and up to date.
    ///
    /// Audio that could not be read may have arrived since. A new index would make caches and saved states stale, so
    /// such rows are tried again only where they would end the job: with a `share`, that part of them.
    fn find_indexes(&self, share: Option<(usize, usize)>, progress: &Progress) -> Result<Vec<Option<IndexFile>>> {
        let find = |(source, (manifest, path)): (usize, (&Manifest, &PathBuf))| {
            let copy = self.recipe.cache_dir.as_ref().map(|cache| self.copy_path(cache, source));
            for index in [path].into_iter().chain(&copy).filter_map(|path| IndexFile::open(path)) {
                if progress.advance(0).and(index.describes(manifest, progress))? {
                    if share.is_some_and(|(rank, _)| rank == 0) && !index.has_stamp_of(manifest) {
                        // It only spares the next job reading the manifest through, and the folder may be read-only.
                        let _ = index.copy_to(path, manifest, manifest.stamp);
                    }
                    return Ok(Some(index));
                }
            }
            Ok(None)
        };
        let mut found: Vec<_> =
            self.manifests.iter().zip(&self.index_paths).enumerate().map(find).collect::<Result<_>>()?;
        let records = found.iter().flatten().flat_map(IndexFile::records);
        let (bad, rows) =
            records.fold((0, 0), |(bad, rows), record| (bad + u64::from(record.defect().is_some()), rows + 1));
        let Some((rank, ranks)) = share.filter(|_| bad == rows || are_too_many(&self.recipe, bad, rows)) else {
            return Ok(found);
        };
        let mut scratch = Scratch::default();
        for (source, slot) in found.iter_mut().enumerate() {
            let unread =
                slot.iter().flat_map(IndexFile::records).filter(|record| record.defect() == Some(Defect::Audio));
            let retry = |record| progress.advance(0).and(self.diagnose(source, record, &mut scratch));
            let mut outcomes = unread.skip(rank).step_by(ranks).map(retry);
            if outcomes.find(|outcome| !matches!(outcome, Ok(Some(_)))).transpose()?.is_some() {
                *slot = None;
            }
        }
        Ok(found)
    }
}

/// Opens each manifest's index, after building those that any rank lacks. `group` can communicate.
pub(super) fn open_indexes(sources: &Arc<Sources>, group: &Group, threads: usize) -> Result<Vec<IndexFile>> {
    const TASK: &str = "opening the index";
    let sizes: Vec<u64> = sources.manifests.iter().map(|manifest| manifest.stamp.len).collect();
    group.expect_same("the manifests' sizes", format_args!("{sizes:?}"))?;
    group.expect_same("the tokenizers", hex(&digest([&sources.reader.token_settings])))?;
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
        let name = hex(&digest(sources.index_paths.iter().map(|path| path.as_os_str().as_bytes()))) + ".";
        let folder = sources.index_dir.clone();
        let task = format!("waiting for another job's indexing in {}", folder.display());
        _lock = Some(group.supervise(Status::new(&task, 0), move |progress| FileLock::wait(&folder, &name, progress))?);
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
