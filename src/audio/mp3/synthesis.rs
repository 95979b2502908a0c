//! From subbands' samples to sound: the polyphase filter bank.
//!
//! The standard makes 64 values V of each slot, and sums 16 slots' under a window. Half of them mirror the others, so
//! a slot keeps V[0..16] as its *even* half, and V[48], V[33..48] as its *odd* half: those that count at an even age,
//! and at an odd one. Each half gives both the first 16 samples and the last 16, which come out as 16, 31, 30, … 17.

use std::array::from_fn;
use std::f64::consts::PI;

use super::product::{Row, ZEROS, mul_add, multiply, row_of};
use super::tables::SYNTHESIS_WINDOW;
use super::{GRANULE, SLOTS, SUBBANDS};
use crate::simd::Lanes;

const AGES: usize = 16;
const HALF: usize = SUBBANDS / 2;

/// The 15 slots before a granule, and its own.
pub(super) type History = [Row; AGES - 1 + SLOTS];

pub(super) struct Synthesis {
    /// What each subband adds to a slot's two halves.
    cosines: [Row; SUBBANDS],
    /// For each age, the weights of its half in the first samples and in the last.
    weights: [Row; AGES],
    /// Sample 0 also needs V[32] at odd ages, which is -V[0].
    first_weights: [f32; AGES / 2],
}

fn window(place: usize) -> f64 {
    let mirrored = place > 256;
    let value = f64::from(SYNTHESIS_WINDOW[if mirrored { 512 - place } else { place }]) / 65_536.0;
    if mirrored && !place.is_multiple_of(64) { -value } else { value }
}

fn weight(age: usize, column: usize) -> f64 {
    let (at, is_even) = (|sample| window(SUBBANDS * age + sample), age.is_multiple_of(2));
    match column {
        0 if !is_even => 0.0,
        HALF if is_even => 0.0,
        ..=HALF => at(column),
        _ => at(3 * HALF - column) * if is_even { -1.0 } else { 1.0 },
    }
}

impl Synthesis {
    pub(super) fn new() -> Self {
        let kept = |column| if column < HALF { column } else { HALF + if column == HALF { 32 } else { column } };
        let cosine = |subband, column| (PI / 64.0 * ((16 + kept(column)) * (2 * subband + 1)) as f64).cos();
        Self {
            cosines: from_fn(|subband| row_of(|column| cosine(subband, column))),
            weights: from_fn(|age| row_of(|column| weight(age, column))),
            first_weights: from_fn(|nth| -window(SUBBANDS * (2 * nth + 1)) as f32),
        }
    }

    /// Only the first `subbands` of `rows` hold more than zeros.
    #[inline(always)]
    pub(super) fn run(
        &self,
        s: impl Lanes,
        (rows, subbands): (&[Row; SLOTS], usize),
        history: &mut History,
        out: &mut [f32; GRANULE],
    ) {
        history.copy_within(SLOTS.., 0);
        let rows: &[[f32; SUBBANDS]] = bytemuck::cast_slice(rows);
        multiply(s, rows, &self.cosines[..subbands], &mut history[AGES - 1..]);
        // Two slots at a time, so that no sum waits for its own last term.
        for (nth, out) in out.as_chunks_mut::<{ 2 * SUBBANDS }>().0.iter_mut().enumerate() {
            let (slots, mut sums, mut firsts) = (&history[2 * nth..][..AGES + 1], [ZEROS; 2], [0.0; 2]);
            for (older, (weights, first)) in self.weights.as_chunks::<2>().0.iter().zip(self.first_weights).enumerate()
            {
                for slot in 0..2 {
                    let (even, odd) = (&slots[AGES - 1 + slot - 2 * older], &slots[AGES - 2 + slot - 2 * older]);
                    sums[slot] = mul_add(s, &[even[0], even[1], even[0], even[1]], &weights[0], sums[slot]);
                    sums[slot] = mul_add(s, &[odd[2], odd[3], odd[2], odd[3]], &weights[1], sums[slot]);
                    firsts[slot] += odd[0].0[0] * first;
                }
            }
            for ((out, sums), first) in out.as_chunks_mut::<SUBBANDS>().0.iter_mut().zip(sums).zip(firsts) {
                let sums: [f32; SUBBANDS] = pulp::cast!(sums);
                out[..=HALF].copy_from_slice(&sums[..=HALF]);
                out[0] += first;
                for column in HALF + 1..SUBBANDS {
                    out[3 * HALF - column] = sums[column];
                }
            }
        }
    }
}
