//! Where a job's indexes are, and whether they are up to date.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;

use super::file::{self, IndexFile};
use crate::digest::{digest, hex};
use crate::error::{Error, Result};
use crate::io::{Fault, Source, Use, atomic, exists, is_writable, map_reads};
use crate::loader::job::Job;
use crate::loader::record::{Defect, Record};
use crate::loader::rows::Scratch;
use crate::progress::Progress;
use crate::table::Table;

pub(in crate::loader) struct Indexer {
    pub(in crate::loader) job: Arc<Job>,
    /// One for each table.
    pub(in crate::loader) paths: Vec<PathBuf>,
}

/// The name stands for every input but the table's content, so recipes never undo each other's files.
fn path_for(job: &Job, table: &Table, settings: &str, extension: &str) -> PathBuf {
    let [path, root] = [&table.path, &table.root].map(|path| path.as_os_str().as_bytes());
    let settings = format!("{} {settings}{}", file::VERSION, table.identity);
    let stem: String = table.path.file_stem().unwrap_or_default().to_string_lossy().chars().take(32).collect();
    job.common.folders.index.join(format!("{stem}-{}.{extension}", hex(&digest([path, root, settings.as_bytes()]))))
}

impl Indexer {
    pub(in crate::loader) fn new(job: &Arc<Job>) -> Self {
        let paths = job.tables.iter().map(|table| path_for(job, table, &job.row_settings, "index")).collect();
        Self { job: Arc::clone(job), paths }
    }

    /// A row's line, which has to be the one that was indexed.
    pub(in crate::loader) fn read_line(&self, table: usize, record: &Record, scratch: &mut Scratch) -> Result<Bytes> {
        let table = &self.job.tables[table];
        let mut read =
            || scratch.tables.with(&table.text_path, Use::Line, |file| file.read(record.offset, record.len()));
        let line = match read() {
            Err(Fault::Io(_)) => table.restore(&table.text_path).map(|()| read())?,
            line => line,
        };
        match line {
            Ok(line) if crc32fast::hash(&line) == record.crc => Ok(line),
            Err(fault @ Fault::Io(_)) => Err(fault.in_file(&table.text_path)),
            _ => Err(Error::line(&table.path, record.line.into(), "the manifest has changed since it was indexed")),
        }
    }

    /// Measures a row again, and gives what is wrong with it, if anything still is.
    pub(in crate::loader) fn diagnose(
        &self,
        table: usize,
        record: &Record,
        scratch: &mut Scratch,
    ) -> Result<Option<Error>> {
        let line = self.read_line(table, record, scratch)?;
        Ok(self.job.measure(&self.job.tables[table], &line, None, &mut None, scratch).err().map(|(_, error)| error))
    }

    /// A file that names each index that has held this table's clips' lengths, whatever its tokenizers were.
    fn lengths_note(&self, table: usize) -> PathBuf {
        path_for(&self.job, &self.job.tables[table], &self.job.clip_settings, "lengths")
    }

    /// The note's names, with the latest last; and this index's own.
    fn noted_names(&self, table: usize) -> (Vec<String>, String) {
        let noted = std::fs::read(self.lengths_note(table)).unwrap_or_default();
        let own = self.paths[table].file_name().unwrap_or_default().to_string_lossy().into();
        (serde_json::from_slice(&noted).unwrap_or_default(), own)
    }

    /// The note only spares opening audio, so losing it is no error.
    pub(super) fn note_lengths(&self, table: usize) {
        let (mut names, own) = self.noted_names(table);
        names.retain(|name| *name != own);
        names.push(own);
        let _ = atomic::AtomicFile::create(&self.lengths_note(table)).and_then(|mut note| {
            note.write(&serde_json::to_vec(&names).map_err(Error::invalid)?)?;
            note.commit()
        });
    }

    /// The table's own index, if the first release made it and it has rows to be measured again.
    pub(super) fn outdated(&self, table: usize, progress: &Progress) -> Result<Option<IndexFile>> {
        match IndexFile::open(&self.paths[table]).filter(IndexFile::is_outdated) {
            Some(index) if index.describes(&self.job.tables[table], progress)? => Ok(Some(index)),
            _ => Ok(None),
        }
    }

    /// An index of the same clips that was made for other tokenizers. There is none for an index that has been built
    /// before, since a user deletes one to have the audio measured again.
    pub(super) fn known_lengths(&self, table: usize, progress: &Progress) -> Result<Option<IndexFile>> {
        let (names, own) = self.noted_names(table);
        let path = names.last().filter(|_| !names.contains(&own)).map(|name| self.job.common.folders.index.join(name));
        match path.as_deref().and_then(IndexFile::open) {
            Some(index) if index.describes(&self.job.tables[table], progress)? => Ok(Some(index)),
            _ => self.find_portable(table, &format!("lengths {}", self.job.clip_settings), progress),
        }
    }

    /// The name holds no path, only what the index is of.
    fn portable_path(&self, folder: &Path, place: usize, settings: &str, (len, crc): (u64, u32)) -> Result<PathBuf> {
        let table = &self.job.tables[place];
        let sizes: Vec<u8> =
            table.first_sizes()?.iter().flat_map(|size| size.unwrap_or(u64::MAX).to_le_bytes()).collect();
        let key = format!("{} {len} {crc} {settings}{}", file::VERSION, table.identity);
        Ok(folder.join(hex(&digest([key.as_bytes(), &sizes])) + ".index"))
    }

    fn find_portable(&self, place: usize, settings: &str, progress: &Progress) -> Result<Option<IndexFile>> {
        let (Some(folder), table) = (&self.job.common.folders.portable_index, &self.job.tables[place]) else {
            return Ok(None);
        };
        let text = (table.stamp.len, file::checksum_of(table, progress)?);
        // To those who may not list a bucket, what is missing is forbidden.
        let path = Some(self.portable_path(folder, place, settings, text)?).filter(|path| exists(path));
        Ok(path.and_then(|path| IndexFile::open(&path)).filter(|index| index.text() == text))
    }

    /// Copies a table's index into a portable one, and says where. Under a second name, it gives other tokenizers the
    /// clips' lengths.
    pub(in crate::loader) fn publish(&self, place: usize, index: &IndexFile, folder: &Path) -> Result<PathBuf> {
        let (Job { row_settings, clip_settings, .. }, table) = (&*self.job, &self.job.tables[place]);
        let copy = |settings: &str| {
            let path = self.portable_path(folder, place, settings, index.text())?;
            index.copy_to(&path, table, table.stamp.without_times()).and_then(|()| atomic::sync(&path)).map(|()| path)
        };
        copy(&format!("lengths {clip_settings}")).and_then(|_| copy(row_settings))
    }

    /// Where a cache keeps its copy of an index. The name holds no path, since caches and recipes are moved.
    fn copy_path(&self, cache: &Path, table: usize) -> PathBuf {
        let settings = format!("{}{}", self.job.row_settings, self.job.tables[table].identity);
        cache.join(format!("index/{table}-{}.index", hex(&digest([settings]))))
    }

    /// With these a host that has neither the index nor the audio can replay `cache`.
    pub(in crate::loader) fn copy_indexes(&self, indexes: &[IndexFile], cache: &Path) -> Result<()> {
        let folder = cache.join("index");
        for name in crate::io::list_names(&folder)?.into_iter().filter(|name| atomic::is_temporary(name)) {
            let _ = std::fs::remove_file(folder.join(name));
        }
        indexes.iter().zip(&self.job.tables).enumerate().try_for_each(|(place, (index, table))| {
            let path = self.copy_path(cache, place);
            index.copy_to(&path, table, table.stamp.without_times()).and_then(|()| atomic::sync(&path))
        })
    }

    fn find_one(&self, place: usize, may_write: bool, progress: &Progress) -> Result<Option<IndexFile>> {
        let (table, path) = (&self.job.tables[place], &self.paths[place]);
        progress.advance(0)?;
        // The folder may be read-only. What is written here only spares the next job some reading, and an outdated
        // index that cannot be replaced serves as it did.
        let (own, outdated) = match IndexFile::open(path) {
            Some(own) if own.is_outdated() && is_writable(&self.job.common.folders.index) => (None, true),
            own => (own, false),
        };
        if let Some(own) = own {
            let witness = own.witness(path, table);
            if own.has_stamp_of(table) || exists(&witness) {
                return Ok(Some(own));
            } else if own.describes(table, progress)? {
                let _ = may_write.then(|| std::fs::write(witness, ""));
                return Ok(Some(own));
            }
        }
        let found = match self
            .job
            .common
            .folders
            .cache
            .as_ref()
            .and_then(|cache| IndexFile::open(&self.copy_path(cache, place)))
        {
            Some(copy) if copy.describes(table, progress)? => Some(copy),
            _ => self.find_portable(place, &self.job.row_settings, progress)?,
        };
        Ok(found.inspect(|index| drop((may_write && !outdated).then(|| index.copy_to(path, table, table.stamp)))))
    }

    /// Whether the bad rows in these indexes end the job.
    fn end_the_job(&self, found: &[Option<IndexFile>]) -> bool {
        let are_fatal = |bad, rows, are_needed| {
            (are_needed && bad > 0 && bad == rows) || self.job.common.policy.are_too_many(bad, rows)
        };
        let (mut all_bad, mut all_rows) = (0, 0);
        for source in &self.job.sources {
            let records = found[source.tables.clone()].iter().flatten().flat_map(IndexFile::records);
            let (bad, rows) =
                records.fold((0, 0), |(bad, rows), record| (bad + u64::from(record.defect().is_some()), rows + 1));
            if !source.is_unused() && are_fatal(bad, rows, source.is_weighted()) {
                return true;
            }
            (all_bad, all_rows) = (all_bad + bad, all_rows + rows);
        }
        are_fatal(all_bad, all_rows, true)
    }

    /// Each table's index, where it is there and up to date.
    ///
    /// Audio that could not be read may have arrived since. A new index would make caches and saved states stale, so
    /// such rows are tried again only where they would end the job: with a `share`, that part of them.
    pub(super) fn find(
        &self,
        share: Option<(usize, usize)>,
        threads: usize,
        progress: &Progress,
    ) -> Result<Vec<Option<IndexFile>>> {
        let may_write = share.is_some_and(|(rank, _)| rank == 0);
        let mut found = map_reads((threads, 1), self.paths.len(), |table| self.find_one(table, may_write, progress))?;
        let Some((rank, ranks)) = share.filter(|_| self.end_the_job(&found)) else { return Ok(found) };
        let mut scratch = Scratch::default();
        for (table, slot) in found.iter_mut().enumerate() {
            let unread =
                slot.iter().flat_map(IndexFile::records).filter(|record| record.defect() == Some(Defect::Audio));
            let retry = |record| progress.advance(0).and(self.diagnose(table, record, &mut scratch));
            let mut outcomes = unread.skip(rank).step_by(ranks).map(retry);
            if outcomes.find(|outcome| !matches!(outcome, Ok(Some(_)))).transpose()?.is_some() {
                *slot = None;
            }
        }
        Ok(found)
    }
}
