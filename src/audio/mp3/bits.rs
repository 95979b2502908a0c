//! Reading bits, the highest first.

/// Past all that a frame can ask for, however it is damaged. A power of two, so that a mask checks the bounds.
const ROOM: usize = 8192;

pub(super) struct Bits {
    bytes: [u8; ROOM + 8],
    len: usize,
    /// In bits. It may pass the end, and the caller checks that.
    pub(super) position: usize,
}

impl Bits {
    pub(super) fn new() -> Self {
        Self { bytes: [0; ROOM + 8], len: 0, position: 0 }
    }

    /// In bytes.
    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// Starts again, with the last `kept` bytes and then `more`, which is no longer than a frame.
    pub(super) fn refill(&mut self, kept: usize, more: &[u8]) {
        self.bytes.copy_within(self.len - kept..self.len, 0);
        (self.len, self.position) = (kept + more.len(), 0);
        self.bytes[kept..self.len].copy_from_slice(more);
    }

    /// At least 57 bits from `position` on, at the top of a word.
    #[inline(always)]
    pub(super) fn at(&self, position: usize) -> u64 {
        let word = self.bytes[position / 8 % ROOM..].first_chunk().copied().unwrap_or_default();
        u64::from_be_bytes(word) << (position % 8)
    }

    #[inline(always)]
    pub(super) fn read(&mut self, count: u32) -> usize {
        let value = top(self.at(self.position), count);
        self.position += count as usize;
        value
    }
}

/// The highest `count` bits, which may be none.
#[inline(always)]
pub(super) fn top(word: u64, count: u32) -> usize {
    (word >> 1 >> (63 - count)) as usize
}
