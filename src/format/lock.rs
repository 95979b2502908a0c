//! Keeping two processes from the same work. What they write is safe without it, so a file system with no locks
//! costs only time.

use std::fs::{self, File, TryLockError};
use std::path::Path;
use std::time::Duration;

use crate::error::{IoContext, Result};

/// A lock on a folder, which ends with a drop or with the process.
pub(crate) struct FileLock {
    _file: File,
}

impl FileLock {
    /// Creates `folder` if need be. `None` if another holds the lock.
    pub(crate) fn try_take(folder: &Path) -> Result<Option<Self>> {
        fs::create_dir_all(folder).at("create", folder)?;
        let file = File::options().append(true).create(true).open(folder.join(".lock")).at("write in", folder)?;
        Ok(match file.try_lock() {
            Err(TryLockError::WouldBlock) => None,
            Ok(()) | Err(TryLockError::Error(_)) => Some(Self { _file: file }),
        })
    }

    /// Calls `waiting` now and then, and gives up when that fails.
    pub(crate) fn wait(folder: &Path, waiting: impl Fn() -> Result<()>) -> Result<Self> {
        loop {
            if let Some(lock) = Self::try_take(folder)? {
                return Ok(lock);
            }
            waiting()?;
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}
