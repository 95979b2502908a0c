//! Reading at an offset, from memory or from a file.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;

use super::fault::{Parsed, malformed};
use super::stamp::Stamp;
use crate::tensor::Buffer;
use crate::timing::{Stage, in_stage};

/// Bytes that can be read at any offset.
pub(crate) trait Source {
    fn len(&self) -> u64;

    /// The range is within the source.
    fn read_within(&self, offset: u64, len: usize) -> Parsed<Bytes>;

    fn read(&self, offset: u64, len: u64) -> Parsed<Bytes> {
        match offset.checked_add(len) {
            Some(end) if end <= self.len() => self.read_within(offset, len as usize),
            _ => malformed("it points past its own end"),
        }
    }
}

impl Source for Bytes {
    fn len(&self) -> u64 {
        Bytes::len(self) as u64
    }

    fn read_within(&self, offset: u64, len: usize) -> Parsed<Bytes> {
        Ok(self.slice(offset as usize..offset as usize + len))
    }
}

/// A source with one range of it in memory.
pub(crate) struct Window<'a, S> {
    source: &'a S,
    start: u64,
    bytes: Bytes,
}

impl<'a, S: Source> Window<'a, S> {
    pub(crate) fn new(source: &'a S) -> Self {
        Self { source, start: 0, bytes: Bytes::new() }
    }

    /// Takes as much of the range as there is. What is aligned in the source stays so.
    pub(crate) fn move_to(&mut self, start: u64, len: u64) -> Parsed<()> {
        let (start, len) = (start - start % 64, len.saturating_add(start % 64));
        (self.start, self.bytes) = (start, self.source.read(start, len.min(self.source.len().saturating_sub(start)))?);
        Ok(())
    }

    pub(crate) fn holds(&self, offset: u64, len: u64) -> bool {
        offset.checked_sub(self.start).is_some_and(|place| place.saturating_add(len) <= self.bytes.len() as u64)
    }
}

impl<S: Source> Source for Window<'_, S> {
    fn len(&self) -> u64 {
        self.source.len()
    }

    fn read_within(&self, offset: u64, len: usize) -> Parsed<Bytes> {
        match self.holds(offset, len as u64) {
            true => self.bytes.read_within(offset - self.start, len),
            false => self.source.read_within(offset, len),
        }
    }
}

pub(crate) struct OpenFile {
    file: File,
    len: u64,
}

impl OpenFile {
    pub(crate) fn open(path: &Path) -> Parsed<Self> {
        Ok(in_stage(Stage::Read, || File::open(path).and_then(|file| Ok(Self { len: file.metadata()?.len(), file })))?)
    }

    /// Of this file, even if another has taken its name since.
    pub(crate) fn stamp(&self) -> Parsed<Stamp> {
        Ok(Stamp::from_metadata(&self.file.metadata()?))
    }

    pub(crate) fn read_into(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        in_stage(Stage::Read, || self.file.read_exact_at(buffer, offset))
    }

    pub(crate) fn read_all(&self) -> Parsed<Bytes> {
        self.read(0, self.len)
    }
}

impl Source for OpenFile {
    fn len(&self) -> u64 {
        self.len
    }

    fn read_within(&self, offset: u64, len: usize) -> Parsed<Bytes> {
        let mut buffer = Buffer::for_overwrite(len)?;
        self.read_into(offset, &mut buffer)?;
        Ok(buffer.freeze())
    }
}

/// The few files that one thread used last. Rows come from the same archives again and again, and on a network
/// file system opening costs more than reading.
#[derive(Default)]
pub(crate) struct OpenFiles {
    /// Oldest first.
    files: Vec<(PathBuf, OpenFile)>,
}

impl OpenFiles {
    /// Sixty threads with two such sets each stay under the usual limit of 1,024 descriptors.
    const MOST: usize = 8;

    pub(crate) fn open(&mut self, path: &Path) -> Parsed<&OpenFile> {
        let entry = match self.files.iter().position(|(known, _)| known.as_os_str() == path.as_os_str()) {
            Some(place) => self.files.remove(place),
            None => (path.into(), OpenFile::open(path)?),
        };
        if self.files.len() == Self::MOST {
            self.files.remove(0);
        }
        self.files.push(entry);
        Ok(&self.files[self.files.len() - 1].1)
    }

    pub(crate) fn close(&mut self, path: &Path) {
        self.files.retain(|(known, _)| known != path);
    }
}
