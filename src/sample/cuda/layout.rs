//! How a call lays its rows over blocks, shared memory and the workspace.

use crate::device::Grid;
use crate::sample::sampler::Batch;

pub(super) const THREADS: usize = 256;
const WARPS: usize = THREADS / 32;
/// The positions that a lane reads at once, and a warp.
const GROUP: usize = 8;
const STRIPE: usize = 32 * GROUP;
const SHARED_BYTES: usize = 4800;
/// For the tokens that top-k gathers, or top-p's census.
const SPARE_BYTES: usize = 20 << 10;
/// With these, shared memory does not limit the blocks on a multiprocessor from sm_80 on.
const MOST_KEYS_ON_CHIP: usize = 8192;
pub(super) const MOST_SHARED_BYTES: usize = SHARED_BYTES + 4 * MOST_KEYS_ON_CHIP;
/// One warp reads all parts' sums at once.
const MOST_PARTS: usize = 32;
/// A smaller part would spend longer waiting for the others than working.
const LEAST_PART: usize = 4096;
const TEAM_BYTES: usize = 8448;
const TABLES_BYTES: usize = 2 * THREADS * 8;

/// The workspace holds each team's memory, then each block's tables, then the marks of tokens that are taken.
pub(super) struct Layout {
    /// The most that a row has, counted from the 16-byte boundary before it.
    positions: usize,
    /// Blocks for each row.
    pub(super) parts: usize,
    pub(super) warp_span: usize,
    pub(super) keys_on_chip: bool,
    pub(super) tables_offset: usize,
    pub(super) taken_offset: usize,
    pub(super) workspace_bytes: usize,
}

impl Layout {
    /// Rows are split only while all their blocks can be `resident` at once. They are `aligned` if each starts at a
    /// multiple of 16 bytes.
    pub(super) fn new(&Batch { rows, vocabulary, .. }: &Batch, distinct: bool, aligned: bool, resident: usize) -> Self {
        let unaligned = vocabulary + GROUP - 1;
        let positions = if aligned { vocabulary } else { unaligned };
        let wanted = if vocabulary > MOST_KEYS_ON_CHIP { vocabulary / LEAST_PART } else { 1 };
        let allowed = wanted.min(resident / rows.max(1)).clamp(1, MOST_PARTS);
        let warp_span = positions.div_ceil(allowed * WARPS).next_multiple_of(STRIPE);
        let parts = positions.div_ceil(WARPS * warp_span);
        let teams = if parts > 1 { rows } else { 0 };
        let tables_offset = teams * TEAM_BYTES;
        let taken_offset = tables_offset + teams * parts * TABLES_BYTES;
        let taken_bytes = if distinct { rows * (unaligned.next_multiple_of(STRIPE) / GROUP) } else { 0 };
        let keys_on_chip = WARPS * warp_span <= MOST_KEYS_ON_CHIP;
        Self {
            positions,
            parts,
            warp_span,
            keys_on_chip,
            tables_offset,
            taken_offset,
            workspace_bytes: taken_offset + taken_bytes,
        }
    }

    /// Enough for this batch and every smaller one, which may be split further.
    pub(super) fn most_workspace_bytes(batch: &Batch, distinct: bool, resident: usize) -> usize {
        let blocks =
            if batch.vocabulary > MOST_KEYS_ON_CHIP { resident.min(batch.rows.saturating_mul(MOST_PARTS)) } else { 0 };
        let teams = batch.rows.min(blocks / 2);
        teams * TEAM_BYTES + blocks * TABLES_BYTES + Self::new(batch, distinct, false, 0).workspace_bytes
    }

    /// Whether one block keeps a whole row on chip.
    pub(super) fn is_short(&self) -> bool {
        self.parts == 1 && self.keys_on_chip
    }

    pub(super) fn grid(&self, rows: usize) -> Grid {
        let keys = if self.keys_on_chip { 4 * WARPS * self.warp_span } else { 0 };
        let rest = if self.is_short() { keys } else { keys.max(SPARE_BYTES) };
        Grid { blocks: rows * self.parts, threads: THREADS, shared_bytes: SHARED_BYTES + rest }
    }

    /// For `draw_short`, which has a thread for each group.
    pub(super) fn short_grid(&self, rows: usize) -> Grid {
        let positions = self.positions.next_multiple_of(STRIPE);
        Grid { blocks: rows, threads: positions / GROUP, shared_bytes: SHARED_BYTES + 4 * positions }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ON_AN_H100: usize = 3 * 132;

    #[test]
    fn an_h100_keeps_musicgens_rows_on_chip_and_splits_long_ones() {
        let layout = |rows, vocabulary| {
            let layout = Layout::new(&Batch { rows, vocabulary, tokens_shape: vec![] }, false, true, ON_AN_H100);
            (layout.parts, layout.keys_on_chip, layout.workspace_bytes > 0)
        };
        assert_eq!(layout(256, 2048), (1, true, false));
        assert_eq!(layout(1, 131_072), (32, true, true));
        assert_eq!(layout(32, 131_072), (11, false, true));
        assert_eq!(layout(256, 131_072), (1, false, false));
    }

    #[test]
    fn a_workspace_serves_every_smaller_batch() {
        for (vocabulary, distinct, aligned) in [(8192, true, false), (8193, false, false), (262_144, true, true)] {
            let batch = |rows| Batch { rows, vocabulary, tokens_shape: vec![] };
            let mut needed = 0;
            for rows in 1..500 {
                needed = needed.max(Layout::new(&batch(rows), distinct, aligned, ON_AN_H100).workspace_bytes);
                assert!(Layout::most_workspace_bytes(&batch(rows), distinct, ON_AN_H100) >= needed);
            }
        }
    }
}
