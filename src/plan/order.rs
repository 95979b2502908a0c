//! The order of one source's rows, pass after pass.

use super::Lengths;
use crate::rng::Stream;

/// Shuffled rows each miss the processor's caches, and so many misses can overlap.
const EXPECTED_AT_ONCE: usize = 64;

#[derive(Clone, Copy)]
pub(super) struct Shuffle {
    pub(super) seed: u64,
    pub(super) window: Option<usize>,
}

/// Goes through a source's rows for ever, shuffling each run of `window` rows anew on each pass.
pub(super) struct Order {
    shuffle: Shuffle,
    /// The epoch, the source and the pass: with the seed, they name the random numbers.
    path: [u64; 3],
    rows: u32,
    /// The first row that is not yet in the window.
    next: u32,
    window: Vec<u32>,
}

impl Order {
    pub(super) fn new(shuffle: Shuffle, epoch: u64, source: usize, first_pass: u64, rows: u32) -> Self {
        Self { shuffle, path: [epoch, source as u64, first_pass], rows, next: 0, window: Vec::new() }
    }

    /// The source must have rows.
    pub(super) fn next_row(&mut self, lengths: &dyn Lengths) -> u32 {
        loop {
            if let Some(run) = self.window.last_chunk::<EXPECTED_AT_ONCE>()
                && self.window.len().is_multiple_of(EXPECTED_AT_ONCE)
            {
                lengths.expect(self.path[1] as u32, run);
            }
            if let Some(row) = self.window.pop() {
                return row;
            }
            if self.next == self.rows {
                (self.next, self.path[2]) = (0, self.path[2].wrapping_add(1));
            }
            let (start, rest) = (self.next, (self.rows - self.next) as usize);
            self.next += match self.shuffle.window {
                None => 1,
                Some(0) => rest as u32,
                Some(window) => window.min(rest) as u32,
            };
            self.window.extend(start..self.next);
            if self.window.len() > 1 {
                let [epoch, source, pass] = self.path;
                Stream::new(self.shuffle.seed, &[epoch, source, pass, start.into()]).shuffle(&mut self.window);
            }
        }
    }
}
