//! Keeping two processes from the same work. What they write is safe without it, so a file system with no locks
//! costs only time.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::Duration;

use rustix::fs::{Timespec, Timestamps};

use crate::error::{IoContext, Result};
use crate::progress::Progress;

const HEARTBEAT: Duration = Duration::from_millis(200);

/// A lock that ends with a drop or with the process. Its holder keeps touching the file, to show that it runs.
pub(crate) struct FileLock {
    file: File,
    _heart: Sender<()>,
}

/// The folder's own mode says who may use it, so the file shuts nobody out.
fn open(path: &Path) -> io::Result<File> {
    match File::options().append(true).create(true).open(path) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => File::open(path).map_err(|_| error),
        file => file.inspect(|file| drop(file.set_permissions(PermissionsExt::from_mode(0o666)))),
    }
}

impl FileLock {
    /// Locks the file `.{name}lock` in `folder`, which is created if need be. `None` if another holds it.
    pub(crate) fn try_take(folder: &Path, name: &str) -> Result<Option<Self>> {
        fs::create_dir_all(folder).at("create", folder)?;
        let file = open(&folder.join(format!(".{name}lock"))).at("write in", folder)?;
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            return Ok(None);
        }
        let ((_heart, stopped), touched) = (channel(), file.try_clone().at("write in", folder)?);
        let beat = move || {
            while stopped.recv_timeout(HEARTBEAT) == Err(RecvTimeoutError::Timeout) {
                // Only a file's owner may state its times, but whoever may write it may set them to now.
                let now = Timespec { tv_sec: 0, tv_nsec: rustix::fs::UTIME_NOW };
                let _ = rustix::fs::futimens(&touched, &Timestamps { last_access: now, last_modification: now });
            }
        };
        std::thread::Builder::new().name("rankwise-lock".into()).spawn(beat).at("lock", folder)?;
        Ok(Some(Self { file, _heart }))
    }

    /// Waiting is progress only while the holder runs, so a suspended one meets the waiter's deadline.
    pub(crate) fn wait(folder: &Path, name: &str, progress: &Progress) -> Result<Self> {
        let mut last = None;
        loop {
            if let Some(lock) = Self::try_take(folder, name)? {
                return Ok(lock);
            }
            let touched = fs::metadata(folder.join(format!(".{name}lock"))).and_then(|file| file.modified()).ok();
            if std::mem::replace(&mut last, touched) == touched { progress.check() } else { progress.advance(0) }?;
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}

impl Drop for FileLock {
    fn drop(&mut self) {
        // The thread's copy of the descriptor would hold the lock a moment longer.
        let _ = self.file.unlock();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::comm::{Group, Status};

    #[test]
    fn a_waiter_outlasts_its_deadline_only_while_the_holder_runs() {
        let (folder, group) = (tempfile::tempdir().unwrap(), Group::solo().unwrap());
        group.set_deadline(Some(Duration::from_secs(1)));
        let wait = || {
            let folder = folder.path().to_owned();
            group.supervise(Status::new("waiting", 0), move |progress| FileLock::wait(&folder, "", progress).map(drop))
        };
        let running = FileLock::try_take(folder.path(), "").unwrap();
        std::thread::spawn(move || {
            std::thread::sleep(Duration::from_secs(2));
            drop(running);
        });
        wait().unwrap();

        let suspended = File::open(folder.path().join(".lock")).unwrap();
        suspended.lock().unwrap();
        assert!(wait().unwrap_err().to_string().contains("stalled"));
    }
}
