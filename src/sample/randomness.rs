//! Which random numbers a call uses.

use super::PerRow;
use crate::error::{Error, Result};
use crate::rng::{halves, philox, with_generator};

/// Names the random numbers of one call. A row's depend on the seed, the step and the row's id, and on nothing else;
/// so give each call another step or seed.
#[derive(Clone, Copy, Debug)]
pub struct Randomness<'a> {
    pub(crate) seed: u64,
    pub(crate) steps: PerRow<'a, u64>,
    pub(crate) ids: PerRow<'a, u64>,
    /// 1 where each row adds its index to its id, and else 0.
    pub(crate) id_stride: u64,
}

#[derive(Clone, Copy)]
pub(super) enum Purpose {
    Tokens = 1,
    Noise = 2,
}

impl<'a> Randomness<'a> {
    /// Step 0 of `seed`, in which each row's id is its flat index.
    pub fn new(seed: u64) -> Self {
        Self { seed, steps: PerRow::All(0), ids: PerRow::All(0), id_stride: 1 }
    }

    /// Draws a seed from [this thread's generator](crate::rng::with_generator), so that a rank scope governs it.
    pub fn from_generator() -> Self {
        Self::new(with_generator(|generator| generator.next_u64()))
    }

    /// Sets the step, such as the position that is being decoded. A captured CUDA graph needs it
    /// [on the device](PerRow::OnDevice), or each replay draws the same numbers.
    pub fn step(self, step: impl Into<PerRow<'a, u64>>) -> Self {
        Self { steps: step.into(), ..self }
    }

    /// Gives each row an id of its own, so that it draws the same token in any batch.
    pub fn row_ids(self, ids: impl Into<PerRow<'a, u64>>) -> Self {
        Self { ids: ids.into(), id_stride: 0, ..self }
    }

    /// Numbers the rows from `first`, as for a rank's slice of a global batch. Tokens have a row for each position
    /// of all leading dimensions: a slice of `[B, 4, V]` that starts at item `b` starts at row `4 * b`.
    pub fn first_row_id(self, first: u64) -> Self {
        Self { ids: PerRow::All(first), id_stride: 1, ..self }
    }

    pub(super) fn check_ids(&self) -> Result<()> {
        match (self.ids, self.id_stride) {
            (PerRow::All(_), 0) => Err(Error::invalid("row_ids needs an id for each row; or use first_row_id")),
            _ => Ok(()),
        }
    }

    pub(super) fn check_on_host(&self, rows: usize) -> Result<()> {
        self.check_ids().and(self.ids.check_on_host("row_ids", rows)).and(self.steps.check_on_host("the step", rows))
    }

    pub(super) fn of_row(&self, purpose: Purpose, row: usize) -> RowRandom {
        let [low, high] = halves(self.steps.of(row));
        let [first, second, ..] = philox([low, high, purpose as u32, 0], halves(self.seed));
        RowRandom { key: [first, second], id: halves(self.ids.of(row).wrapping_add(self.id_stride * row as u64)) }
    }
}

/// One row's random numbers.
#[derive(Clone, Copy)]
pub(super) struct RowRandom {
    key: [u32; 2],
    id: [u32; 2],
}

impl RowRandom {
    #[inline(always)]
    pub(super) fn words(self, [third, fourth]: [u32; 2]) -> [u32; 4] {
        philox([self.id[0], self.id[1], third, fourth], self.key)
    }

    pub(super) fn bits(self, draw: usize, attempt: u32) -> u64 {
        let [low, high, ..] = self.words([draw as u32, attempt]);
        u64::from(high) << 32 | u64::from(low)
    }
}
