//! Copies of clips on a local disk, within a budget that all of a user's processes on the host share.
//!
//! An epoch asks for each clip once, so evicting the oldest would throw out just what is wanted next. A full cache
//! therefore evicts only what this job has not used, and otherwise keeps what it has.
//!
//! Nothing here is needed, so a copy that cannot be made or read is no error.

use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};

use super::folder::private_folder;
use super::piece::Piece;
use super::stamp::Stamp;
use crate::digest::{digest, hex};
use crate::error::{Error, IoContext, Result, warn};
use crate::host::unique_name;
use crate::tensor::Buffer;
use crate::timing::{Stage, in_stage};

const FOLDER_VARIABLE: &str = "RANKWISE_DISK_CACHE";
const BUDGET_VARIABLE: &str = "RANKWISE_DISK_CACHE_GB";
/// It holds the format's version. A copy that is being written has it too, so that one which a kill leaves is counted.
const ENDING: &str = ".copy1";
const DISK_BLOCK: u64 = 4096;
/// A process that has the ledger for longer is evicting, or has been stopped.
const WAIT_FOR_LEDGER: Duration = Duration::from_secs(1);

/// A copy that has been used since is this job's, whichever of its loaders made it.
static FIRST_USE: OnceLock<SystemTime> = OnceLock::new();

pub(super) struct DiskCache {
    folder: PathBuf,
    budget: u64,
    /// A copy that was made or checked since is up to date, for this loader.
    began: SystemTime,
    /// Tells the buckets of one S3 server from those of another.
    store: String,
    is_full: AtomicBool,
}

/// It follows a copy's bytes.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Footer {
    stamp: Stamp,
    start: u64,
    /// Of everything before it. Copies are not synced, so a power cut can leave holes in them.
    crc: u64,
}

pub(super) struct Found {
    pub(super) piece: Piece,
    pub(super) is_checked: bool,
    file: File,
}

impl Found {
    /// It has been checked against its source.
    pub(super) fn adopt(&self) {
        let _ = self.file.set_modified(SystemTime::now());
    }
}

/// The count of bytes in use, and the lock on it. It is raised before a copy is written, so a kill leaves it too high.
struct Ledger(File);

impl Ledger {
    fn take(folder: &Path) -> io::Result<Option<Self>> {
        let file = File::options().read(true).write(true).create(true).truncate(false).open(folder.join("used"))?;
        let start = Instant::now();
        while let Err(fs::TryLockError::WouldBlock) = file.try_lock() {
            if start.elapsed() > WAIT_FOR_LEDGER {
                return Ok(None);
            }
            std::thread::sleep(Duration::from_micros(200));
        }
        Ok(Some(Self(file)))
    }

    fn used(&self) -> Option<u64> {
        let mut bytes = [0; 8];
        self.0.read_exact_at(&mut bytes, 0).ok().map(|()| u64::from_le_bytes(bytes))
    }

    fn set(&self, used: u64) -> io::Result<()> {
        self.0.write_all_at(&used.to_le_bytes(), 0)
    }
}

impl Drop for Ledger {
    fn drop(&mut self) {
        // A forked child's descriptor would hold it on.
        let _ = self.0.unlock();
    }
}

impl DiskCache {
    pub(super) fn from_environment() -> Result<Option<Self>> {
        let Some(parent) = std::env::var_os(FOLDER_VARIABLE).filter(|folder| !folder.is_empty()) else {
            return Ok(None);
        };
        let text = std::env::var(BUDGET_VARIABLE).unwrap_or_default();
        let Some(gigabytes) = text.trim().parse::<f64>().ok().filter(|gigabytes| *gigabytes > 0.0) else {
            let wanted = format!("the gigabytes that {FOLDER_VARIABLE} may hold");
            return Err(Error::mismatch(BUDGET_VARIABLE, wanted, format!("{text:?}")));
        };
        let parent = std::path::absolute(&parent).at("create", parent.as_ref())?;
        let folder = private_folder(&parent, "rankwise-copies").at("write in", &parent)?;
        let store = ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_PROFILE"]
            .map(|name| std::env::var(name).unwrap_or_default());
        let (store, began) = (store.join(" "), SystemTime::now());
        FIRST_USE.get_or_init(|| began);
        Ok(Some(Self { folder, budget: (gigabytes * 1e9) as u64, began, store, is_full: false.into() }))
    }

    fn path(&self, source: &Path, range: &Range<u64>) -> PathBuf {
        let [start, end] = [range.start, range.end].map(u64::to_le_bytes);
        let name = hex(&digest([self.store.as_bytes(), source.as_os_str().as_encoded_bytes(), &start, &end]));
        self.folder.join(&name[..2]).join(name + ENDING)
    }

    pub(super) fn find(&self, source: &Path, range: &Range<u64>) -> Option<Found> {
        let file = File::open(self.path(source, range)).ok()?;
        let metadata = file.metadata().ok()?;
        let len = (metadata.len() as usize).checked_sub(size_of::<Footer>())?;
        let mut buffer = Buffer::for_overwrite(metadata.len() as usize).ok()?;
        in_stage(Stage::Read, || file.read_exact_at(&mut buffer, 0)).ok()?;
        let Footer { stamp, start, crc } = bytemuck::pod_read_unaligned(&buffer[len..]);
        if u64::from(crc32fast::hash(&buffer[..buffer.len() - size_of::<u64>()])) != crc {
            return None;
        }
        let piece = Piece { start, bytes: buffer.freeze().slice(..len), stamp };
        Some(Found { piece, is_checked: metadata.modified().ok()? >= self.began, file })
    }

    pub(super) fn keep(&self, source: &Path, range: &Range<u64>, piece: &Piece) {
        if !self.is_full.load(Relaxed)
            && let Err(error) = self.write(&self.path(source, range), piece)
            && !self.is_full.swap(true, Relaxed)
        {
            warn(format_args!("no more is copied to the disk cache {}: {error}", self.folder.display()));
        }
    }

    fn write(&self, path: &Path, piece: &Piece) -> io::Result<()> {
        let unfinished = path.with_extension(unique_name() + ENDING);
        let Some(mut file) = self.reserve(&unfinished, (piece.bytes.len() + size_of::<Footer>()) as u64)? else {
            return Ok(());
        };
        let (mut footer, mut crc) =
            (Footer { stamp: piece.stamp, start: piece.start, crc: 0 }, crc32fast::Hasher::new());
        crc.update(&piece.bytes);
        crc.update(&bytemuck::bytes_of(&footer)[..size_of::<Footer>() - size_of::<u64>()]);
        footer.crc = crc.finalize().into();
        let written = file.write_all(&piece.bytes).and_then(|()| file.write_all(bytemuck::bytes_of(&footer)));
        // The file system's own clock runs a tick behind.
        let named =
            written.and_then(|()| file.set_modified(SystemTime::now())).and_then(|()| fs::rename(&unfinished, path));
        match named.inspect_err(|_| drop(fs::remove_file(&unfinished))) {
            // A job that began just now has evicted it.
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            named => named,
        }
    }

    /// A file of `len` bytes, if there is room for one.
    fn reserve(&self, path: &Path, len: u64) -> io::Result<Option<File>> {
        let needed = len.next_multiple_of(DISK_BLOCK);
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let Some(ledger) = Ledger::take(&self.folder)?.filter(|_| needed <= self.budget) else { return Ok(None) };
        let used = match ledger.used().filter(|used| used.saturating_add(needed) <= self.budget) {
            Some(used) => used,
            None if self.is_full.load(Relaxed) => return Ok(None),
            // Counting takes long, so it makes room for many.
            None => self.evict_down_to(self.budget - needed.max(self.budget / 8))?,
        };
        if used + needed > self.budget {
            self.is_full.store(true, Relaxed);
            return ledger.set(used).map(|()| None);
        }
        ledger.set(used + needed)?;
        let file = File::create_new(path)?;
        file.set_len(len).map(|()| Some(file))
    }

    /// Counts the copies, removes the oldest of other jobs while they are too many, and returns the bytes of the rest.
    fn evict_down_to(&self, most: u64) -> io::Result<u64> {
        let (mut used, mut of_others) = (0, Vec::new());
        let folders = (0..=u8::MAX).filter_map(|number| fs::read_dir(self.folder.join(hex(&[number]))).ok());
        for entry in folders.flatten() {
            let entry = entry?;
            if entry.file_name().as_encoded_bytes().ends_with(ENDING.as_bytes())
                && let Ok(copy) = entry.metadata()
            {
                let (len, modified) = (copy.len().next_multiple_of(DISK_BLOCK), copy.modified()?);
                used += len;
                of_others.extend((Some(&modified) < FIRST_USE.get()).then(|| (modified, len, entry.path())));
            }
        }
        of_others.sort_unstable();
        for (_, len, path) in of_others {
            if used > most && fs::remove_file(path).is_ok() {
                used -= len;
            }
        }
        Ok(used)
    }
}
