//! Bytes of a file that are in memory.

use std::ops::Range;

use bytes::Bytes;

use super::stamp::Stamp;

#[derive(Clone)]
pub(crate) struct Piece {
    pub(super) start: u64,
    pub(super) bytes: Bytes,
    /// Of the whole file.
    pub(super) stamp: Stamp,
}

/// What a request asks for. It gets as much of that as the object has.
#[derive(Clone)]
pub(super) enum Part {
    Range(Range<u64>),
    /// So many of the last bytes.
    End(u64),
}

impl Part {
    /// In a file of `len` bytes.
    pub(super) fn within(&self, len: u64) -> Range<u64> {
        match self {
            Self::Range(range) => range.start.min(len)..range.end.min(len),
            Self::End(last) => len.saturating_sub(*last)..len,
        }
    }
}

impl Piece {
    pub(super) fn end(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }

    pub(super) fn holds(&self, range: &Range<u64>) -> bool {
        self.start <= range.start && range.end <= self.end()
    }

    /// As much of `range` as it has.
    pub(super) fn part(&self, range: &Range<u64>) -> Self {
        let [start, end] = [range.start, range.end].map(|place| place.clamp(self.start, self.end()));
        Self { start, bytes: self.bytes.slice((start - self.start) as usize..(end - self.start) as usize), ..*self }
    }
}
