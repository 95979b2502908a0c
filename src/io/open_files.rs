//! The few files that one thread used last. Rows come from the same archives again and again, and on a network file
//! system opening costs more than reading.

use std::path::Path;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::fault::Parsed;
use super::fetch::fetch;
use super::file::{BLOCK, OpenFile};
use super::location::is_url;
use super::piece::Piece;
use super::storage::Storage;
use crate::workers::share_of_descriptors;

const MOST_PER_THREAD: usize = 8;
/// Of a longer clip, the rest is read as it is decoded.
const LONGEST_HELD: u64 = 16 << 20;
/// Enough for nearly any clip's headers.
const HEAD: u64 = 16 << 10;

/// The descriptors that all threads of the process are keeping.
static KEPT: AtomicUsize = AtomicUsize::new(0);
static MOST_KEPT: LazyLock<usize> = LazyLock::new(|| share_of_descriptors(4096));

/// What a file is opened for, so that the first read can bring what will be needed.
#[derive(Clone, Copy)]
pub(crate) enum Use {
    /// A line of a table, which is never an object.
    Line,
    /// The headers of the clip at this offset.
    Measure(u64),
    /// A part of the clip at this offset.
    Part(u64),
    /// All from this offset on, or so many bytes.
    Whole(u64, Option<u64>),
}

struct Kept(OpenFile);

impl Drop for Kept {
    fn drop(&mut self) {
        KEPT.fetch_sub(1, Relaxed);
    }
}

impl Kept {
    fn new(file: OpenFile) -> Self {
        KEPT.fetch_add(1, Relaxed);
        Self(file)
    }
}

#[derive(Default)]
pub(crate) struct OpenFiles {
    /// Oldest first.
    files: Vec<Kept>,
    offered: Option<OpenFile>,
}

impl OpenFiles {
    /// The next use of `path` starts with these bytes.
    pub(crate) fn offer(&mut self, path: &Path, piece: Piece) {
        self.offered = Some(OpenFile::from_piece(path.into(), piece, true));
    }

    /// A file on which `work` fails is not kept, since it may be mended or replaced before it is next wanted.
    pub(crate) fn with<T>(&mut self, path: &Path, to: Use, work: impl FnOnce(&OpenFile) -> Parsed<T>) -> Parsed<T> {
        let is_this = |file: &OpenFile| file.path().as_os_str() == path.as_os_str();
        if let Some(file) = self.offered.take_if(|file| is_this(file)) {
            return work(&file);
        }
        let storage = Storage::current();
        let caches = matches!(to, Use::Part(_) | Use::Whole(..));
        let range = match to {
            Use::Line => 0..0,
            Use::Measure(offset) => offset..offset.saturating_add(HEAD),
            Use::Part(offset) => offset..offset.saturating_add(BLOCK),
            Use::Whole(offset, len) => offset..offset.saturating_add(len.unwrap_or(u64::MAX).clamp(1, LONGEST_HELD)),
        };
        if is_url(path) || (caches && storage.as_ref().is_some_and(|storage| storage.disk_cache.is_some())) {
            let path = path.into();
            let mut pieces = Storage::with(|storage| fetch(storage, &path, &[range], caches))?;
            return work(&OpenFile::from_piece(path, pieces.swap_remove(0), caches));
        }
        let mut kept = match self.files.iter().position(|kept| is_this(&kept.0)) {
            Some(place) => self.files.remove(place),
            None => Kept::new(OpenFile::open(path)?),
        };
        kept.0.is_counted = !matches!(to, Use::Line);
        if matches!(to, Use::Whole(..)) || storage.is_some_and(|storage| storage.is_slow()) {
            kept.0.hold(range)?;
        }
        let outcome = work(&kept.0)?;
        kept.0.release();
        self.files.push(kept);
        while self.files.len() > MOST_PER_THREAD || (!self.files.is_empty() && KEPT.load(Relaxed) > *MOST_KEPT) {
            self.files.remove(0);
        }
        Ok(outcome)
    }
}
