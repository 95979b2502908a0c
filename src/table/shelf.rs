//! Files that are made from a shard, and kept beside the index.
//!
//! Such a file is named by its content, and found by a note that is named by the shard's stamp. So a shard that was
//! only touched, or that several hosts hold under one path, keeps the file that running jobs are reading. Each shard's
//! files have a folder of their own, so that no work here grows with the number of shards.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::digest::{digest, hex};
use crate::error::{Error, IoContext, Result};
use crate::io::atomic::{self, AtomicFile};
use crate::io::{FileLock, Stamp, create_shared_folder, list_names};
use crate::progress::Progress;
use crate::scope;
use crate::secrets::holds_secret;

const BUFFER: usize = 256 << 10;
const NOTE: &str = ".note";

/// The folder for one kind of file that is made from one shard.
#[derive(Clone)]
pub(super) struct Shelf {
    pub(super) folder: PathBuf,
    pub(super) progress: Progress,
}

/// A file on its way to a shelf. Dropped, it is removed.
pub(super) struct NewFile {
    file: AtomicFile,
    buffer: Vec<u8>,
    crc: crc32fast::Hasher,
    len: u64,
    /// If it holds text, the shard that this comes from.
    text_of: Option<PathBuf>,
    progress: Progress,
}

impl Shelf {
    /// `key` is all that the files depend on, but for the content of other files.
    pub(super) fn new(index_dir: &Path, kind: &str, key: &[&[u8]], progress: &Progress) -> Self {
        Self { folder: index_dir.join(format!("{kind}-{}", hex(&digest(key)))), progress: progress.clone() }
    }

    pub(super) fn note(&self, stamp: &Stamp) -> PathBuf {
        self.folder.join(hex(&digest([bytemuck::bytes_of(stamp)])) + NOTE)
    }

    /// Whether the file is there, and as long as its name says.
    pub(super) fn holds(&self, name: &str) -> bool {
        fs::metadata(self.folder.join(name)).is_ok_and(|file| name.starts_with(&format!("{}-", file.len())))
    }

    /// Whichever process comes first makes it.
    pub(super) fn find_or_make<T>(
        &self,
        find: impl Fn() -> Result<Option<T>>,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        if let Some(found) = find()? {
            return Ok(found);
        }
        create_shared_folder(&self.folder).at("create", &self.folder)?;
        let _lock = FileLock::wait(&self.folder, "", &self.progress)?;
        find()?.map_or_else(make, Ok)
    }

    pub(super) fn create(&self, extension: &str) -> Result<NewFile> {
        let file = AtomicFile::create(&self.folder.join(format!("new.{extension}")))?;
        Ok(NewFile {
            file,
            buffer: Vec::new(),
            crc: crc32fast::Hasher::new(),
            len: 0,
            text_of: None,
            progress: self.progress.clone(),
        })
    }

    /// The same for lines of `shard`, which may hold no secret.
    pub(super) fn create_text(&self, extension: &str, shard: &Path) -> Result<NewFile> {
        Ok(NewFile { text_of: Some(shard.into()), ..self.create(extension)? })
    }

    /// Gives `files` their names, removes what they replace and what killed writers left, and then writes the note.
    /// A whole file stays until it is older than `grace`.
    pub(super) fn keep(&self, files: Vec<NewFile>, stamp: &Stamp, note: &[u8], grace: Duration) -> Result<()> {
        scope::check()?;
        let (names, mut has_changed) = (files.iter().map(NewFile::name).collect::<Vec<_>>(), false);
        for (file, name) in files.into_iter().zip(&names).filter(|(_, name)| !self.holds(name)) {
            has_changed = true;
            // Where there are no locks, another process may have finished first, and removed this one's file.
            file.commit(&self.folder.join(name)).or_else(|error| if self.holds(name) { Ok(()) } else { Err(error) })?;
        }
        let age = |name: &str| fs::metadata(self.folder.join(name)).ok()?.modified().ok()?.elapsed().ok();
        let is_spared = |name: &str| self.holds(name) && age(name).is_some_and(|age| age < grace);
        let is_outdated = |name: &String| match name.contains(NOTE) {
            true => has_changed && name.ends_with(NOTE),
            false => !name.starts_with('.') && !names.contains(name) && !is_spared(name),
        };
        for outdated in list_names(&self.folder)?.into_iter().filter(is_outdated) {
            let _ = fs::remove_file(self.folder.join(outdated));
        }
        atomic::write(&self.note(stamp), note)
    }
}

impl NewFile {
    pub(super) fn len(&self) -> u64 {
        self.len
    }

    pub(super) fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.len += bytes.len() as u64;
        for part in bytes.chunks(BUFFER) {
            self.buffer.extend_from_slice(part);
            if self.buffer.len() >= BUFFER {
                // A URL is not cut in two, unless its line is very long.
                let lines = memchr::memrchr(b'\n', &self.buffer).filter(|_| self.text_of.is_some());
                self.flush(lines.map_or(self.buffer.len(), |end| end + 1))?;
            }
        }
        Ok(())
    }

    fn flush(&mut self, len: usize) -> Result<()> {
        self.progress.advance(0)?;
        let part = &self.buffer[..len];
        self.text_of.as_ref().map_or(Ok(()), |shard| refuse_secrets(part, shard))?;
        self.crc.update(part);
        self.file.write(part)?;
        self.buffer.drain(..len);
        Ok(())
    }

    /// By what it holds so far.
    pub(super) fn name(&self) -> String {
        let mut crc = self.crc.clone();
        crc.update(&self.buffer);
        format!("{}-{:08x}.{}", self.len, crc.finalize(), self.file.path().extension().unwrap_or_default().display())
    }

    fn commit(mut self, path: &Path) -> Result<()> {
        self.flush(self.buffer.len())?;
        let new = self.file.path().to_owned();
        self.file.commit_durably()?;
        fs::rename(new, path).at("write", path)
    }
}

/// An index is shared and copied, and outlives any signature.
pub(super) fn refuse_secrets(text: &[u8], shard: &Path) -> Result<()> {
    let may_have_url = [&b"://"[..], br":\/"].iter().any(|mark| memchr::memmem::find(text, mark).is_some());
    if may_have_url && holds_secret(&String::from_utf8_lossy(text)) {
        let cause = "it has a URL with a signature or a password, which would be copied into the index; put that in \
                     `root` and keep the paths relative, or list the URLs in a local file of plain TSV or JSON lines";
        return Err(Error::file(shard, cause));
    }
    Ok(())
}
