//! Aligned bytes that are recycled: a fresh allocation costs a page fault for every 4 KiB, more than filling it.

use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};
use std::sync::Mutex;

use bytes::Bytes;

use crate::error::{Error, Result};

/// Aligned for every dtype.
type Word = u128;
const WORD: usize = size_of::<Word>();

/// The allocator reuses smaller blocks well by itself.
const SMALLEST_KEPT: usize = 32 << 10;
const MOST_KEPT: usize = 96 << 20;

struct Spares {
    /// Oldest first.
    blocks: VecDeque<Vec<Word>>,
    bytes: usize,
}

/// Only ever tried, never waited for: a forked child may inherit it locked.
static SPARES: Mutex<Spares> = Mutex::new(Spares { blocks: VecDeque::new(), bytes: 0 });

pub(crate) struct Buffer {
    words: Vec<Word>,
    len: usize,
}

impl Buffer {
    /// `len` bytes of unspecified content, for a caller that overwrites them all.
    pub(crate) fn for_overwrite(len: usize) -> Result<Self> {
        let refused = || Error::no_memory(len);
        let mut count = len.div_ceil(WORD);
        if (SMALLEST_KEPT..=MOST_KEPT).contains(&len) {
            // Four sizes to a doubling, so that batches of about one size share their buffers.
            count = count.next_multiple_of(1 << (count.ilog2() - 2));
            if let Some(words) = take_spare(count) {
                return Ok(Self { words, len });
            }
        }
        let mut buffer = Self { words: bytemuck::allocation::try_zeroed_vec(count).map_err(|()| refused())?, len };
        prefer_huge_pages(&mut buffer);
        Ok(buffer)
    }

    pub(crate) fn copy_of(bytes: &[u8]) -> Result<Self> {
        let mut buffer = Self::for_overwrite(bytes.len())?;
        buffer.copy_from_slice(bytes);
        Ok(buffer)
    }

    pub(crate) fn elements_mut<T: bytemuck::Pod>(&mut self) -> &mut [T] {
        &mut bytemuck::cast_slice_mut(&mut self.words)[..self.len / size_of::<T>()]
    }

    pub(crate) fn freeze(self) -> Bytes {
        Bytes::from_owner(self)
    }
}

/// Asks for one page fault every 2 MiB and not every 4 KiB, for large memory that is about to be filled.
pub(crate) fn prefer_huge_pages(bytes: &mut [u8]) {
    const HUGE_PAGE: usize = 2 << 20;
    let start = bytes.as_ptr().align_offset(HUGE_PAGE);
    let len = bytes.len().saturating_sub(start) / HUGE_PAGE * HUGE_PAGE;
    #[cfg(target_os = "linux")]
    if len > HUGE_PAGE {
        // SAFETY: the pages are within `bytes`, and the advice changes no content.
        let _ =
            unsafe { rustix::mm::madvise(bytes[start..].as_mut_ptr().cast(), len, rustix::mm::Advice::LinuxHugepage) };
    }
}

fn take_spare(count: usize) -> Option<Vec<Word>> {
    let mut spares = SPARES.try_lock().ok()?;
    let newest = spares.blocks.iter().rposition(|block| block.len() == count)?;
    spares.bytes -= count * WORD;
    spares.blocks.remove(newest)
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let bytes = self.words.len() * WORD;
        if (SMALLEST_KEPT..=MOST_KEPT).contains(&bytes)
            && let Ok(mut spares) = SPARES.try_lock()
        {
            spares.bytes += bytes;
            spares.blocks.push_back(std::mem::take(&mut self.words));
            while spares.bytes > MOST_KEPT
                && let Some(oldest) = spares.blocks.pop_front()
            {
                spares.bytes -= oldest.len() * WORD;
            }
        }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[..self.len]
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        self.elements_mut()
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}
