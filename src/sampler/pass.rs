//! One iteration over an epoch, apart from its sampler.

use serde::{Deserialize, Serialize};

use crate::plan::{BandPlan, slice};

/// One rank's part of a step.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Batch {
    /// Places in the lengths that the sampler was given; never empty.
    pub indices: Vec<usize>,
    /// The step had no row for this rank, so the one index is another rank's. Leave it out of losses and metrics.
    pub is_filler: bool,
}

/// All of a sampler that changes, which Python pickles.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Cursor {
    pub(super) rank: usize,
    pub(super) world_size: usize,
    /// The settings' or a restored state's.
    pub(super) fixed_ranks: Option<usize>,
    pub(super) epoch: u64,
    pub(super) step: u64,
    /// No batch has been taken since a state was restored.
    pub(super) just_restored: bool,
    /// Just one has, which may have been a peek.
    pub(super) just_peeked: bool,
}

impl Cursor {
    pub(super) fn batch_ranks(&self) -> usize {
        self.fixed_ranks.unwrap_or(self.world_size)
    }
}

/// The rest of an epoch. Python may have several under way, such as a `DataLoader`'s, which runs ahead of the trainer.
#[doc(hidden)]
#[derive(Clone)]
pub struct Pass {
    pub(super) plan: BandPlan,
    pub(super) cursor: Cursor,
    pub(super) has_ended: bool,
}

impl Iterator for Pass {
    type Item = Batch;

    fn next(&mut self) -> Option<Batch> {
        let Cursor { rank, world_size, epoch, step, .. } = self.cursor;
        let len = self.plan.step_len(step);
        if self.has_ended || len == 0 {
            return None;
        }
        let own = slice(len, rank, world_size);
        let is_filler = own.is_empty();
        // A step's last row is among its shortest.
        let rows = self.plan.rows(step, if is_filler { len - 1..len } else { own });
        self.has_ended = step + 1 == self.plan.steps();
        let (epoch, step) = if self.has_ended { (epoch.wrapping_add(1), 0) } else { (epoch, step + 1) };
        let just_peeked = self.cursor.just_restored && !self.has_ended;
        self.cursor = Cursor { epoch, step, just_restored: false, just_peeked, ..self.cursor };
        Some(Batch { indices: rows.into_iter().map(|row| row as usize).collect(), is_filler })
    }
}
