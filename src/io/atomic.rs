//! Files that appear under their name whole, or not at all.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use super::location::refuse_url;
use crate::error::{Error, IoContext, Result};
use crate::host::unique_name;

const SUFFIX: &str = ".tmp";

/// A file being written under a temporary name. Dropped without a commit, it is removed.
pub(crate) struct AtomicFile {
    file: File,
    temporary: PathBuf,
    path: PathBuf,
}

impl AtomicFile {
    pub(crate) fn create(path: &Path) -> Result<Self> {
        refuse_url(path)?;
        let mut name = path.file_name().ok_or_else(|| Error::file(path, "this is not a file's name"))?.to_owned();
        name.push(format!(".{}{SUFFIX}", unique_name()));
        let temporary = path.with_file_name(name);
        Ok(Self { file: File::create_new(&temporary).at("write", path)?, temporary, path: path.into() })
    }

    pub(crate) fn file(&self) -> &File {
        &self.file
    }

    /// For a library that opens the file by itself.
    #[cfg(feature = "hdf5")]
    pub(crate) fn temporary_path(&self) -> &Path {
        &self.temporary
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.write_all(bytes).at("write", &self.path)
    }

    /// Gives the file its name. It outlives a killed process, but needs [`sync`] to outlive a power cut.
    pub(crate) fn commit(mut self) -> Result<()> {
        flush(&self.file).at("write", &self.path)?;
        fs::rename(&self.temporary, &self.path).at("write", &self.path)?;
        self.temporary.clear();
        Ok(())
    }

    /// Puts the data on disk, and then the name.
    pub(crate) fn commit_durably(self) -> Result<()> {
        self.file.sync_data().at("write", &self.path)?;
        let folder = folder_of(&self.path).to_owned();
        self.commit()?;
        sync(&folder)
    }
}

impl Drop for AtomicFile {
    fn drop(&mut self) {
        if !self.temporary.as_os_str().is_empty() {
            let _ = fs::remove_file(&self.temporary);
        }
    }
}

/// Sends what was written to the file's server, where it has one, so that other hosts see it and failures show.
/// NFS does that on close, whose result a drop ignores; closing a duplicate serves just as well.
pub(crate) fn flush(file: &File) -> std::io::Result<()> {
    let duplicate = std::os::fd::IntoRawFd::into_raw_fd(file.try_clone()?);
    // SAFETY: the descriptor is the duplicate's own, and is given up here.
    Ok(unsafe { rustix::io::try_close(duplicate) }?)
}

/// Writes a whole file, atomically and durably.
pub(crate) fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    let mut file = AtomicFile::create(path)?;
    file.write(bytes)?;
    file.commit_durably()
}

/// Puts a file's data, or a folder's names, on disk.
pub(crate) fn sync(path: &Path) -> Result<()> {
    match File::open(path).and_then(|file| file.sync_all()) {
        // Some network file systems cannot sync a folder, and have no need to.
        Err(error) if error.kind() == std::io::ErrorKind::InvalidInput && path.is_dir() => Ok(()),
        result => result.at("sync", path),
    }
}

/// Removes what killed writers of `path` left. Nobody else may be writing it.
pub(crate) fn remove_leftovers(path: &Path) -> Result<()> {
    let (folder, prefix) = (folder_of(path), format!("{}.", path.file_name().unwrap_or_default().display()));
    // A writer's own part has no dot, so the files of `a.pt.best` are not taken for those of `a.pt`.
    let is_left = |name: &String| {
        let writer = name.strip_prefix(&prefix).and_then(|rest| rest.strip_suffix(SUFFIX));
        writer.is_some_and(|writer| !writer.contains('.') && writer.split('-').count() == 3)
    };
    let mut left = super::list_names(folder)?.into_iter().filter(is_left).map(|name| folder.join(name));
    left.try_for_each(|path| fs::remove_file(&path).at("remove", &path))
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Whether `name` is one that [`AtomicFile`] or AudioCraft writes under.
pub(crate) fn is_temporary(name: &str) -> bool {
    name.ends_with(SUFFIX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_shows_before_the_commit_and_nothing_stays_without_one() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("data");
        let (mut kept, mut dropped) = (AtomicFile::create(&path).unwrap(), AtomicFile::create(&path).unwrap());
        kept.write(b"kept").unwrap();
        dropped.write(b"dropped").unwrap();
        assert!(!path.exists());
        kept.commit().unwrap();
        drop(dropped);
        assert_eq!(fs::read(&path).unwrap(), b"kept");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
