//! From a stream of rows to global batches.

use std::cmp::Reverse;
use std::iter::Fuse;

use super::RowRef;
use super::mix::Rows;

/// How many rows one rank's batch holds.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Batching {
    Fixed(usize),
    /// As many as fit the budget at their bucket's width. Widths go up in eights, as upstream's do.
    Linear {
        budget: usize,
    },
    /// The same, with each width a tenth over the last, which bounds the share of padding at any length.
    Geometric {
        budget: usize,
    },
}

const LINEAR_STEP: u32 = 8;

pub(super) struct Batches {
    rows: Fuse<Rows>,
    batching: Batching,
    batch_ranks: usize,
    geometric_widths: Vec<u64>,
    buckets: Vec<Vec<(RowRef, u32)>>,
    /// What the buckets held when the rows ended, longest first.
    leftovers: Option<std::vec::IntoIter<(RowRef, u32)>>,
}

impl Batches {
    pub(super) fn new(rows: Rows, batching: Batching, batch_ranks: usize) -> Self {
        let wider = |&width: &u64| (width < u32::MAX.into()).then_some(width + (width / 10).max(1));
        let geometric_widths = std::iter::successors(Some(1), wider).collect();
        Self { rows: rows.fuse(), batching, batch_ranks, geometric_widths, buckets: Vec::new(), leftovers: None }
    }

    /// The bucket for a row of `length`, and the rows in a step from it.
    fn bucket(&self, length: u32) -> (usize, usize) {
        let (bucket, per_rank) = match self.batching {
            Batching::Fixed(rows) => (0, rows),
            Batching::Linear { budget } => {
                let bucket = length.div_ceil(LINEAR_STEP).max(1) as usize;
                (bucket, budget / (bucket * LINEAR_STEP as usize))
            }
            Batching::Geometric { budget } => {
                let bucket = self.geometric_widths.partition_point(|&width| width < length.into());
                (bucket, budget / self.geometric_widths[bucket] as usize)
            }
        };
        (bucket, per_rank.max(1).saturating_mul(self.batch_ranks))
    }
}

impl Iterator for Batches {
    type Item = Vec<RowRef>;

    fn next(&mut self) -> Option<Vec<RowRef>> {
        while let Some((row, length)) = self.rows.next() {
            let (bucket, size) = self.bucket(length);
            if bucket >= self.buckets.len() {
                self.buckets.resize_with(bucket + 1, Vec::new);
            }
            let bucket = &mut self.buckets[bucket];
            bucket.push((row, length));
            if bucket.len() == size {
                return Some(bucket.drain(..).map(|(row, _)| row).collect());
            }
        }
        let leftovers = self.leftovers.get_or_insert_with(|| {
            let mut rows = std::mem::take(&mut self.buckets).concat();
            if !matches!(self.batching, Batching::Fixed(_)) {
                rows.sort_by_key(|&(_, length)| Reverse(length));
            }
            rows.into_iter()
        });
        // Shorter rows top up a longer one's step, which keeps within its budget.
        let &(_, longest) = leftovers.as_slice().first()?;
        let (_, size) = self.bucket(longest);
        Some(self.leftovers.as_mut()?.take(size).map(|(row, _)| row).collect())
    }
}
