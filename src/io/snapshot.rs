//! A large file's bytes, mapped so that nothing which happens to the file can end the process.
//!
//! A mapped file that is copied over, or that another host deletes, gives SIGBUS. So what is mapped is a copy in this
//! host's temporary folder. Its name says what it holds, so the host's ranks share it and it is never written again.

use std::fs::{self, File};
use std::io::{self, BufReader};
use std::path::Path;
use std::sync::{Arc, Once};
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use memmap2::Mmap;

use super::atomic::AtomicFile;
use super::file::{OpenFile, Stream};
use super::folder::private_folder;

/// A copy that no job has opened for so long is removed. That does no harm to one that still has it mapped.
const KEPT_FOR: Duration = Duration::from_secs(3600);
const WAIT_FOR_ANOTHER: Duration = Duration::from_secs(10);

/// The bytes of `file`, unless they are not sound. `name` differs where the content does.
pub(crate) fn snapshot(file: OpenFile, name: &str, is_sound: &dyn Fn(&[u8]) -> bool) -> Option<Bytes> {
    let file = Arc::new(file);
    if let Ok(path) = private_folder(&std::env::temp_dir(), "rankwise-indexes").map(|folder| folder.join(name)) {
        match map(&path).or_else(|_| copy(&file, &path).and_then(|()| map(&path))) {
            Ok(bytes) if is_sound(&bytes) => return Some(bytes),
            _ => drop(fs::remove_file(path)),
        }
    }
    // With no room there, it takes this process's own memory.
    file.read_all().ok().filter(|bytes| is_sound(bytes))
}

fn map(path: &Path) -> io::Result<Bytes> {
    let file = File::open(path)?;
    file.set_modified(SystemTime::now())?;
    // SAFETY: the folder is this user's own, and a copy gets its name once it is whole.
    unsafe { Mmap::map(&file) }.map(Bytes::from_owner)
}

fn copy(file: &Arc<OpenFile>, path: &Path) -> io::Result<()> {
    static TIDIED: Once = Once::new();
    let folder = path.parent().unwrap_or(path);
    TIDIED.call_once(|| remove_old_copies(folder));
    // Ranks start together, and one copy at a time is room enough.
    let (turn, start) = (File::create(path.with_extension("lock"))?, Instant::now());
    while matches!(turn.try_lock(), Err(fs::TryLockError::WouldBlock)) && start.elapsed() < WAIT_FOR_ANOTHER {
        std::thread::sleep(Duration::from_millis(5));
    }
    let write = || {
        let copy = AtomicFile::create(path).map_err(io::Error::other)?;
        io::copy(&mut BufReader::with_capacity(1 << 20, Stream::new(Arc::clone(file), 0)), &mut copy.file())?;
        copy.commit().map_err(io::Error::other)
    };
    let outcome = if path.exists() { Ok(()) } else { write() };
    // A forked child's descriptor would hold it on.
    let _ = turn.unlock();
    outcome
}

fn remove_old_copies(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let age = entry.metadata().and_then(|copy| copy.modified()).ok().and_then(|used| used.elapsed().ok());
        if age.is_some_and(|age| age > KEPT_FOR) {
            let _ = fs::remove_file(entry.path());
        }
    }
}
