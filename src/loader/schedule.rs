//! A plan of either version, as the engine sees it.

use std::ops::Range;

use crate::error::Result;
use crate::plan::{Pick, RowRef};

/// A global batch. A row's `source` is its table.
pub(crate) trait Step: Send + Sync {
    fn len(&self) -> usize;

    fn picks(&self, places: Range<usize>) -> Vec<Pick>;
}

impl Step for Vec<RowRef> {
    fn len(&self) -> usize {
        Vec::len(self)
    }

    fn picks(&self, places: Range<usize>) -> Vec<Pick> {
        self[places].iter().map(|&row| row.into()).collect()
    }
}

pub(crate) type Steps = Box<dyn Iterator<Item = Box<dyn Step>> + Send + Sync>;

/// Which batch of a step.
#[derive(Clone, Copy)]
pub(crate) struct Share {
    pub(crate) rank: usize,
    pub(crate) ranks: usize,
    pub(crate) micro_batch: usize,
    pub(crate) micro_batches: usize,
}

/// Epochs count from 1.
pub(crate) trait Schedule: Send + Sync {
    /// What the steps depend on, beside the index. Saved states hold its digest, so it never changes.
    fn settings(&self) -> String;

    fn count(&self, epoch: u64, batch_ranks: usize) -> Result<u64>;

    /// The epoch's steps from step `first` on. It is an error if there are fewer before it.
    fn steps(&self, epoch: u64, batch_ranks: usize, first: u64) -> Result<Steps>;

    /// The places that one batch takes in a step of `len` rows.
    fn places(&self, len: usize, share: Share) -> Range<usize>;

    /// About how many rows an epoch draws from each source.
    fn draws(&self) -> Vec<u64>;

    /// The copies at another speed that are left out, since an output does not take their length.
    fn unfit_copies(&self) -> u64 {
        0
    }
}
