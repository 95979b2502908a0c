//! The kernels' arguments, and how a row is laid over blocks.

use bytemuck::{Pod, Zeroable};

use crate::error::Result;
use crate::sample::Randomness;
use crate::sample::randomness::Purpose;
use crate::sample::sampler::Batch;
use crate::tensor::DType;

pub(super) const THREADS: usize = 256;
const WARPS: usize = THREADS / 32;
const SHARED_BYTES: usize = 2192;
/// With these, four blocks fit the shared memory of one multiprocessor from sm_80 on.
const MOST_KEYS_ON_CHIP: usize = 8192;
pub(super) const MOST_SHARED_BYTES: usize = SHARED_BYTES + 4 * MOST_KEYS_ON_CHIP;
/// One warp reads all parts' sums at once.
const MOST_PARTS: usize = 32;
/// A smaller part would spend longer waiting for the others than working.
const LEAST_PART: usize = 4096;
const ARRIVALS_BYTES: usize = 128;
const TABLES_BYTES: usize = 2 * THREADS * 8;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Ids {
    each: u64,
    all: u64,
    stride: u64,
    steps: u64,
    step: u64,
    seed: u64,
    purpose: u64,
}

impl Ids {
    pub(super) fn new(randomness: &Randomness, purpose: Purpose) -> Result<Self> {
        randomness.check_ids()?;
        let ((each, all), (steps, step)) =
            (randomness.ids.for_device("row_ids")?, randomness.steps.for_device("the step")?);
        Ok(Self {
            each,
            all,
            stride: randomness.id_stride,
            steps,
            step,
            seed: randomness.seed,
            purpose: purpose as u64,
        })
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct SampleJob {
    pub(super) ids: Ids,
    pub(super) input: u64,
    pub(super) tokens: u64,
    pub(super) arrivals: u64,
    pub(super) tables: u64,
    pub(super) taken: u64,
    pub(super) temperatures: u64,
    pub(super) top_ks: u64,
    pub(super) top_ps: u64,
    pub(super) temperature: f32,
    pub(super) top_k: u32,
    pub(super) top_p: f32,
    pub(super) vocabulary: u32,
    pub(super) draws: u32,
    pub(super) dtype: u32,
    pub(super) logits: u32,
    pub(super) parts: u32,
    pub(super) warp_span: u32,
    pub(super) keys_on_chip: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct VaeJob {
    pub(super) ids: Ids,
    pub(super) mean: u64,
    pub(super) scale: u64,
    pub(super) latents: u64,
    pub(super) noise: u64,
    pub(super) rows: u64,
    pub(super) width: u64,
    pub(super) dtype: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct ReadJob {
    pub(super) words: u64,
    pub(super) out: u64,
    pub(super) count: u64,
}

pub(super) fn dtype_code(dtype: DType) -> u32 {
    match dtype {
        DType::F16 => 1,
        DType::BF16 => 2,
        _ => 0,
    }
}

/// How one call uses blocks and its workspace, which holds counters, then tables, then marks.
pub(super) struct Layout {
    /// Blocks for each row.
    pub(super) parts: usize,
    pub(super) warp_span: usize,
    pub(super) keys_on_chip: bool,
    pub(super) tables_offset: usize,
    pub(super) taken_offset: usize,
    pub(super) workspace_bytes: usize,
}

impl Layout {
    /// Rows are split only while all their blocks can be `resident` at once.
    pub(super) fn new(&Batch { rows, vocabulary, .. }: &Batch, distinct: bool, resident: usize) -> Self {
        let wanted = if vocabulary > MOST_KEYS_ON_CHIP { vocabulary / LEAST_PART } else { 1 };
        let parts = wanted.min(resident / rows.max(1)).clamp(1, MOST_PARTS);
        let warp_span = vocabulary.div_ceil(parts * WARPS).next_multiple_of(32);
        let teams = if parts > 1 { rows } else { 0 };
        let tables_offset = teams * ARRIVALS_BYTES;
        let taken_offset = tables_offset + teams * parts * TABLES_BYTES;
        let workspace_bytes = taken_offset + if distinct { rows * vocabulary.div_ceil(32) * 4 } else { 0 };
        let keys_on_chip = WARPS * warp_span <= MOST_KEYS_ON_CHIP;
        Self { parts, warp_span, keys_on_chip, tables_offset, taken_offset, workspace_bytes }
    }

    /// Enough for this batch and every smaller one, which may be split further.
    pub(super) fn most_workspace_bytes(batch: &Batch, distinct: bool, resident: usize) -> usize {
        let blocks =
            if batch.vocabulary > MOST_KEYS_ON_CHIP { resident.min(batch.rows.saturating_mul(MOST_PARTS)) } else { 0 };
        blocks * (ARRIVALS_BYTES + TABLES_BYTES) + Self::new(batch, distinct, 0).workspace_bytes
    }

    pub(super) fn shared_bytes(&self) -> usize {
        SHARED_BYTES + if self.keys_on_chip { 4 * WARPS * self.warp_span } else { 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_a100_keeps_musicgens_rows_on_chip_and_splits_long_ones() {
        let layout = |rows, vocabulary| {
            let layout = Layout::new(&Batch { rows, vocabulary, tokens_shape: vec![] }, false, 4 * 108);
            (layout.parts, layout.keys_on_chip, layout.workspace_bytes > 0)
        };
        assert_eq!(layout(256, 2048), (1, true, false));
        assert_eq!(layout(1, 131_072), (32, true, true));
        assert_eq!(layout(32, 131_072), (13, false, true));
        assert_eq!(layout(512, 131_072), (1, false, false));
    }
}
