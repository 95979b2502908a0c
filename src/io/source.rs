//! Reading at an offset, from memory or from a file.

use bytes::Bytes;

use super::fault::{Parsed, malformed};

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
