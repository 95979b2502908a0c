//! An open file or object, which is read at offsets.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, Mutex};

use bytes::Bytes;

use super::fault::Parsed;
use super::fetch::{fetch, fetch_from_source, unless_missing};
use super::location::is_url;
use super::persist::on_disk;
use super::piece::{Part, Piece};
use super::source::Source;
use super::stamp::Stamp;
use super::storage::Storage;
use super::tree;
use crate::error::{IoContext, Result};
use crate::progress::Progress;
use crate::tensor::Buffer;
use crate::workers::lock;

/// An object is read in such blocks, wherever the caller has not said what it will need.
pub(super) const BLOCK: u64 = 64 << 10;
/// A read that starts within this of the last block's end is taken for going on, and reads further ahead.
const NEAR: u64 = 1 << 20;
const MOST_AHEAD: u64 = 2 << 20;
/// Beside the latest request's. Dozens of shards are listed at once.
const MOST_HELD: usize = 1 << 20;

pub(crate) struct OpenFile {
    path: Arc<Path>,
    stamp: Stamp,
    way: Way,
    held: Mutex<Held>,
    /// Whether its reads count among the loader's requests.
    pub(super) is_counted: bool,
}

enum Way {
    /// It is opened anew after a failure, since its handle may have gone stale.
    Descriptor(Mutex<Arc<File>>),
    Requests {
        caches: bool,
    },
}

#[derive(Default)]
struct Held {
    /// Oldest first.
    pieces: VecDeque<Piece>,
    bytes: usize,
    ahead: u64,
}

impl Held {
    fn add(&mut self, pieces: Vec<Piece>) {
        while self.bytes > MOST_HELD
            && let Some(oldest) = self.pieces.pop_front()
        {
            self.bytes -= oldest.bytes.len();
        }
        self.bytes += pieces.iter().map(|piece| piece.bytes.len()).sum::<usize>();
        self.pieces.extend(pieces);
    }

    /// From `offset` to the end of the piece that has it.
    fn rest_from(&self, offset: u64) -> Option<Bytes> {
        let piece = self.pieces.iter().rev().find(|piece| piece.holds(&(offset..offset + 1)))?;
        Some(piece.bytes.slice((offset - piece.start) as usize..))
    }
}

impl OpenFile {
    pub(crate) fn open(path: &Path) -> Parsed<Self> {
        let shared: Arc<Path> = path.into();
        if is_url(path) {
            if let Some(piece) = tree::take_read_ahead(path) {
                return Ok(Self::from_piece(shared, piece, false));
            }
            let stamp = tree::object_stamp(path).map_err(|error| unless_missing(path, error))?;
            return Ok(Self {
                path: shared,
                stamp,
                way: Way::Requests { caches: false },
                held: Mutex::default(),
                is_counted: true,
            });
        }
        let (stamp, file) = on_disk(&shared, 0, |_| {
            let file = File::open(path)?;
            Ok((Stamp::from_metadata(&file.metadata()?), file))
        })?;
        Ok(Self {
            path: shared,
            stamp,
            way: Way::Descriptor(Mutex::new(file.into())),
            held: Mutex::default(),
            is_counted: true,
        })
    }

    /// For an archive. Of an object, the one request that tells its size also brings the directory at its end.
    pub(crate) fn open_archive(path: &Path) -> Parsed<Self> {
        const USUAL_DIRECTORY: u64 = 16 << 10;
        if !is_url(path) {
            return Self::open(path);
        }
        let path = path.into();
        let end = Storage::with(|storage| fetch_from_source(storage, &path, Part::End(USUAL_DIRECTORY)))?;
        Ok(Self::from_piece(path, end, true))
    }

    pub(super) fn from_piece(path: Arc<Path>, piece: Piece, caches: bool) -> Self {
        let file =
            Self { path, stamp: piece.stamp, way: Way::Requests { caches }, held: Mutex::default(), is_counted: true };
        lock(&file.held).add(vec![piece]);
        file
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// As it was opened, even if another file has taken its name since.
    pub(crate) fn stamp(&self) -> Stamp {
        self.stamp
    }

    pub(crate) fn is_object(&self) -> bool {
        is_url(&self.path)
    }

    /// Reads as much of `range` as there is in one go, and serves later reads from that.
    pub(crate) fn hold(&self, range: Range<u64>) -> io::Result<()> {
        let range = Part::Range(range).within(self.len());
        if range.is_empty() || lock(&self.held).pieces.iter().any(|piece| piece.holds(&range)) {
            return Ok(());
        }
        let pieces = match self.way {
            Way::Requests { caches } => Storage::with(|storage| fetch(storage, &self.path, &[range], caches))?,
            Way::Descriptor(_) => {
                let bytes = self.read_copy(range.start, (range.end - range.start) as usize)?;
                vec![Piece { start: range.start, bytes, stamp: self.stamp }]
            }
        };
        lock(&self.held).add(pieces);
        Ok(())
    }

    pub(super) fn release(&self) {
        *lock(&self.held) = Held::default();
    }

    pub(crate) fn read_all(&self) -> Parsed<Bytes> {
        self.read(0, self.len())
    }

    /// As [`read`](Source::read), but of an object no more is asked for than this.
    pub(crate) fn read_alone(&self, offset: u64, len: u64) -> Parsed<Bytes> {
        self.hold(offset..offset + len)?;
        self.read(offset, len)
    }

    fn read_copy(&self, offset: u64, len: usize) -> io::Result<Bytes> {
        let mut buffer =
            Buffer::for_overwrite(len).map_err(|cause| io::Error::new(io::ErrorKind::OutOfMemory, cause))?;
        self.read_into(offset, &mut buffer).map(|()| buffer.freeze())
    }

    pub(crate) fn read_into(&self, mut offset: u64, mut buffer: &mut [u8]) -> io::Result<()> {
        while !buffer.is_empty() {
            let held = lock(&self.held).rest_from(offset);
            let bytes = match (held, &self.way) {
                (Some(bytes), _) => bytes,
                (None, Way::Descriptor(file)) => return self.read_from_disk(file, offset, buffer),
                (None, Way::Requests { caches }) => self.fetch_blocks(offset, buffer.len() as u64, *caches)?,
            };
            let (filled, rest) = buffer.split_at_mut(buffer.len().min(bytes.len()));
            filled.copy_from_slice(&bytes[..filled.len()]);
            (offset, buffer) = (offset + filled.len() as u64, rest);
        }
        Ok(())
    }

    fn read_from_disk(&self, file: &Mutex<Arc<File>>, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        on_disk(&self.path, if self.is_counted { buffer.len() as u64 } else { 0 }, |failures| {
            if failures > 0 {
                let fresh = File::open(&self.path)?;
                if fresh.metadata()?.len() != self.len() {
                    return Err(io::Error::other("it changed while it was being read"));
                }
                *lock(file) = fresh.into();
            }
            let file = Arc::clone(&lock(file));
            file.read_exact_at(buffer, offset)
        })
    }

    /// Returns at least the byte at `offset`.
    fn fetch_blocks(&self, offset: u64, len: u64, caches: bool) -> io::Result<Bytes> {
        let ahead = {
            let mut held = lock(&self.held);
            let gap = held.pieces.back().and_then(|last| offset.checked_sub(last.end()));
            held.ahead = if gap.is_some_and(|gap| gap < NEAR) { (2 * held.ahead).clamp(BLOCK, MOST_AHEAD) } else { 0 };
            held.ahead
        };
        let end = (offset + len.max(ahead).min(MOST_AHEAD)).min(self.len());
        let blocks: Vec<_> = (offset / BLOCK..end.div_ceil(BLOCK)).map(|at| at * BLOCK..(at + 1) * BLOCK).collect();
        let pieces = Storage::with(|storage| fetch(storage, &self.path, &blocks, caches))?;
        if pieces.iter().any(|piece| piece.stamp != self.stamp) {
            return Err(io::Error::other("it changed while it was being read"));
        }
        let mut held = lock(&self.held);
        held.add(pieces);
        held.rest_from(offset).ok_or_else(|| io::ErrorKind::UnexpectedEof.into())
    }
}

impl Source for OpenFile {
    fn len(&self) -> u64 {
        self.stamp.len
    }

    fn read_within(&self, offset: u64, len: usize) -> Parsed<Bytes> {
        let held = lock(&self.held).rest_from(offset).filter(|rest| rest.len() >= len);
        Ok(held.map_or_else(|| self.read_copy(offset, len), |rest| Ok(rest.slice(..len)))?)
    }
}

/// Reads a file from an offset on.
pub(crate) struct Stream {
    file: Arc<OpenFile>,
    offset: u64,
}

impl Stream {
    pub(crate) fn new(file: impl Into<Arc<OpenFile>>, offset: u64) -> Self {
        Self { file: file.into(), offset }
    }
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.file.len().saturating_sub(self.offset).min(buffer.len() as u64) as usize;
        self.file.read_into(self.offset, &mut buffer[..len])?;
        self.offset += len as u64;
        Ok(len)
    }
}

impl Seek for Stream {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let offset = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::Current(ahead) => self.offset.checked_add_signed(ahead),
            SeekFrom::End(ahead) => self.file.len().checked_add_signed(ahead),
        };
        self.offset = offset.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.offset)
    }
}

/// Gives `each` all of `file`, which is at `path`.
pub(crate) fn each_block(
    file: OpenFile,
    path: &Path,
    progress: &Progress,
    each: &mut dyn FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let (mut stream, mut block) = (Stream::new(file, 0), vec![0; 256 << 10]);
    loop {
        match stream.read(&mut block).at("read", path)? {
            0 => return Ok(()),
            len => progress.advance(0).and_then(|()| each(&block[..len]))?,
        }
    }
}
