//! Sampling on the CPU: SIMD within a row, and threads over the rows.

mod helpers;
mod masses;
mod passes;
mod row;

use std::cell::RefCell;

pub(super) use self::helpers::share_out;
pub(super) use self::row::{Row, Scratch};
use super::randomness::Purpose;
use super::{Randomness, Sampler, check_tokens};
use crate::comm::own_cores;
use crate::error::Result;
use crate::simd::InstructionSet;
use crate::tensor::{DType, Tensor, TensorRef};

/// Values in one piece of work: some tens of microseconds.
pub(super) const PIECE: usize = 1 << 14;
/// Less work than this does not pay for waking a thread.
const LEAST_PER_THREAD: usize = 1 << 16;

thread_local! {
    static SCRATCH: RefCell<(Vec<f32>, Scratch)> = RefCell::default();
}

pub(super) fn threads_for(values: usize, most: Option<usize>) -> usize {
    most.unwrap_or_else(own_cores).min(values / LEAST_PER_THREAD)
}

impl<'a> Sampler<'a> {
    /// Samples on the CPU. A row with NaN, +inf, a negative weight or no mass is an [`Error::Row`](crate::Error::Row).
    pub fn sample<'b>(&self, input: impl Into<TensorRef<'b>>, randomness: &Randomness) -> Result<Tensor> {
        let tokens = sample(self, input.into(), randomness, InstructionSet::best())?;
        check_tokens(tokens.as_slice()?, self.draws).map(|()| tokens)
    }
}

/// A row that fails has its fault for tokens.
pub(super) fn sample(
    sampler: &Sampler,
    input: TensorRef,
    randomness: &Randomness,
    instructions: InstructionSet,
) -> Result<Tensor> {
    let batch = sampler.batch(input.dtype, input.shape)?;
    sampler.check_on_host(batch.rows).and(randomness.check_on_host(batch.rows))?;
    let (vocabulary, draws) = (batch.vocabulary, sampler.draws);
    let row_work = vocabulary + 64 * draws;
    let (threads, together) =
        (threads_for(batch.rows.saturating_mul(row_work), sampler.threads), PIECE.div_ceil(row_work));
    Tensor::build(DType::I64, batch.tokens_shape, |tokens| {
        let pieces = (0..).step_by(together).zip(tokens.elements_mut::<i64>().chunks_mut(together * draws));
        share_out(threads.min(batch.rows), pieces, |(first, tokens)| {
            SCRATCH.with_borrow_mut(|(widened, scratch)| {
                for (row, tokens) in (first..).zip(tokens.chunks_exact_mut(draws)) {
                    let values = input.widened(row * vocabulary..(row + 1) * vocabulary, widened);
                    let (settings, random) = (sampler.settings(row), randomness.of_row(Purpose::Tokens, row));
                    let bits = &|draw, attempt| random.bits(draw, attempt);
                    if let Err(fault) = instructions.run(Row { values, settings, bits, scratch, tokens }) {
                        tokens.fill(fault as i64);
                    }
                }
            });
        });
    })
}
