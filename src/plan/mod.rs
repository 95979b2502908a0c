//! What each step holds: a pure function of row lengths, settings, seed and epoch.
//!
//! The planner does no I/O, knows nothing of speech, and never sees the real rank count. Version 1, which
//! SeamlessM4T's recipes follow, is here: it streams, so its memory is the shuffle windows and the open buckets.
//! Version 2 is in `band/`.

mod band;
mod batch;
mod mix;
mod order;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(crate) use self::band::{BAND_VERSION, BandPlan, BandSettings, Bands, Drawn, Size};
use self::batch::Batches;
pub(crate) use self::batch::Batching;
pub(crate) use self::mix::{Mixing, Quota, quotas};
use self::order::Shuffle;

/// Part of every fingerprint. Raise it with any change to which rows a step holds.
pub(crate) const VERSION: u32 = 1;

/// Rows are ordered by source, and then by place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct RowRef {
    pub(crate) source: u32,
    pub(crate) row: u32,
}

/// A row as a step holds it. The other fields tell apart the times that it comes, so that each has its own draws.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pick {
    pub(crate) row: RowRef,
    /// From 0.
    pub(crate) epoch: u64,
    /// How often a weighted corpus has been gone through.
    pub(crate) pass: u64,
    /// Which of the row's crops in that pass.
    pub(crate) window: u32,
    pub(crate) speed: f64,
}

impl From<RowRef> for Pick {
    fn from(row: RowRef) -> Self {
        Self { row, epoch: 0, pass: 0, window: 0, speed: 1.0 }
    }
}

/// All that the planner knows of the data.
pub(crate) trait Lengths: Send + Sync {
    /// The rows of each source, those left out included.
    fn rows(&self) -> Vec<u32>;

    /// The length that the row is batched by, or `None` if it is left out.
    fn length(&self, row: RowRef) -> Option<u32>;

    /// Says that these rows of `source` are about to be asked for.
    fn expect(&self, _source: u32, _rows: &[u32]) {}
}

#[derive(Clone, Debug)]
pub(crate) struct Planner {
    pub(crate) seed: u64,
    /// `None` keeps the order, and 0 shuffles whole sources.
    pub(crate) shuffle_window: Option<usize>,
    pub(crate) mixing: Mixing,
    pub(crate) batching: Batching,
}

/// The steps of an epoch, each a global batch.
pub(crate) type Steps = Box<dyn Iterator<Item = Vec<RowRef>> + Send + Sync>;

impl Planner {
    pub(crate) fn steps(&self, lengths: Arc<dyn Lengths>, epoch: u64, batch_ranks: usize) -> Steps {
        let rows = self.mixing.rows(lengths, Shuffle { seed: self.seed, window: self.shuffle_window }, epoch);
        Box::new(Batches::new(rows, self.batching, batch_ranks))
    }
}

/// Part `part` of `len` things in `parts` contiguous parts that differ by at most one; the first is never empty.
pub(crate) fn slice(len: usize, part: usize, parts: usize) -> Range<usize> {
    let edge = |part: usize| (len as u128 * part as u128).div_ceil(parts as u128) as usize;
    edge(part)..edge(part + 1)
}
