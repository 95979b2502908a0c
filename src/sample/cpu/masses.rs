//! Exact sums of masses in 32-bit lanes, and drawing from them.

use crate::sample::math::ROUNDER;
use crate::sample::rule::{mass, pick};
use crate::simd::prefetch;

/// Weights to a stored sum. A draw searches those sums, and then one block.
const BLOCK: usize = 128;
/// So many limbs of 20 bits add up within 31.
const MOST_UNWIDENED: usize = 1024;
/// Below this exponent the scale is no `f32`, or subnormal weights have mass.
pub(super) const LEAST_TOP: i32 = 42;
/// The exponent at which a weight is its own mass.
pub(super) const UNIT_TOP: i32 = 166;
const LIMB: f32 = (1 << 20) as f32;

/// Sums masses as two limbs each. Every operation is exact but the two that round to an integer.
#[derive(Clone, Copy)]
struct Limbs {
    high_scale: f32,
    low_scale: f32,
    high: u32,
    low: u32,
}

impl Limbs {
    #[inline(always)]
    fn new(top: i32) -> Self {
        let low_scale = f32::from_bits(((UNIT_TOP - top + 127) as u32) << 23);
        Self { high_scale: low_scale / LIMB, low_scale, high: 0, low: 0 }
    }

    #[inline(always)]
    fn add(&mut self, weight_bits: i32) {
        // Subnormal weights have no mass here, and some processors multiply them very slowly.
        let weight = f32::from_bits(weight_bits.max(f32::MIN_POSITIVE.to_bits() as i32) as u32);
        let high = weight * self.high_scale + ROUNDER;
        let low = weight * self.low_scale + ((ROUNDER + ROUNDER / LIMB) - high) * LIMB;
        (self.high, self.low) = (self.high.wrapping_add(high.to_bits()), self.low.wrapping_add(low.to_bits()));
    }

    #[inline(always)]
    fn total(self, count: usize) -> u64 {
        let rounders = ROUNDER.to_bits().wrapping_mul(count as u32);
        let (high, low) = (self.high.wrapping_sub(rounders), self.low.wrapping_sub(rounders) as i32);
        (u64::from(high) << 20).wrapping_add_signed(low.into())
    }
}

#[inline(always)]
fn sum(weights: &[f32], top: i32) -> u64 {
    let mut limbs = Limbs::new(top);
    for weight in weights {
        limbs.add(weight.to_bits() as i32);
    }
    limbs.total(weights.len())
}

/// The mass of the tokens whose keys are above `bound`.
#[inline(always)]
pub(super) fn sum_above(keys: &[i32], weights: &[f32], top: i32, bound: i32) -> u64 {
    let mut total = 0;
    for (keys, weights) in keys.chunks(MOST_UNWIDENED).zip(weights.chunks(MOST_UNWIDENED)) {
        let mut limbs = Limbs::new(top);
        for (&key, weight) in keys.iter().zip(weights) {
            limbs.add(weight.to_bits() as i32 & -i32::from(key > bound));
        }
        total += limbs.total(keys.len());
    }
    total
}

/// Whether the mass ahead of the token `drawn` is at most `limit`. A sum of floats is several times faster than the
/// exact one, and nearly always leaves no doubt.
#[inline(always)]
pub(super) fn is_within(keys: &[i32], weights: &[f32], top: i32, drawn: usize, limit: u64) -> bool {
    let sum = rough_sum_above(&keys[..drawn], weights, keys[drawn] - 1)
        + rough_sum_above(&keys[drawn..], &weights[drawn..], keys[drawn]);
    let rough = sum * f64::from(Limbs::new(top).low_scale);
    // A weight passes through at most 64 additions of 2^-24 each, and a mass is rounded by at most a half.
    let doubt = rough / 65_536.0 + keys.len() as f64;
    // An overflow fails this test too.
    if (rough - limit as f64).abs() > doubt {
        return rough < limit as f64;
    }
    let earlier = sum_above(&keys[..drawn], weights, top, keys[drawn] - 1);
    earlier + sum_above(&keys[drawn..], &weights[drawn..], top, keys[drawn]) <= limit
}

#[inline(always)]
fn rough_sum_above(keys: &[i32], weights: &[f32], bound: i32) -> f64 {
    const WIDTH: usize = 32;
    let kept = |key: i32, weight: f32| f32::from_bits(weight.to_bits() & u32::from(key > bound).wrapping_neg());
    let mut total = 0.0;
    for (keys, weights) in keys.chunks(WIDTH * 32).zip(weights.chunks(WIDTH * 32)) {
        let ((runs, rest), mut sums) = (keys.as_chunks::<WIDTH>(), [0.0; WIDTH]);
        for (keys, weights) in runs.iter().zip(weights.as_chunks::<WIDTH>().0) {
            for lane in 0..WIDTH {
                sums[lane] += kept(keys[lane], weights[lane]);
            }
        }
        for ((sum, &key), &weight) in sums.iter_mut().zip(rest).zip(&weights[runs.len() * WIDTH..]) {
            *sum += kept(key, weight);
        }
        for half in [16, 8, 4, 2, 1] {
            for lane in 0..half {
                sums[lane] += sums[lane + half];
            }
        }
        total += f64::from(sums[0]);
    }
    total
}

/// The mass up to the end of each block of weights.
#[derive(Default)]
pub(super) struct PrefixSums {
    ends: Vec<u64>,
    top: i32,
}

impl PrefixSums {
    /// `top` is at least [`LEAST_TOP`].
    #[inline(always)]
    pub(super) fn fill(&mut self, weights: &[f32], top: i32) {
        let ((blocks, rest), mut total) = (weights.as_chunks::<BLOCK>(), 0);
        self.ends.resize(blocks.len() + 1, 0);
        for (end, block) in self.ends.iter_mut().zip(blocks) {
            prefetch(block, weights.len()); // the next row, where these are the input itself
            total += sum(block, top);
            *end = total;
        }
        (self.ends[blocks.len()], self.top) = (total + sum(rest, top), top);
    }

    pub(super) fn total(&self) -> u64 {
        self.ends[self.ends.len() - 1]
    }

    #[inline(always)]
    pub(super) fn draw(&self, weights: &[f32], bits: u64) -> usize {
        let target = pick(bits, self.total());
        let block = self.ends.partition_point(|&end| end <= target);
        let (mut place, mut left) = (block * BLOCK, target - block.checked_sub(1).map_or(0, |last| self.ends[last]));
        while let Some(run) = weights[place..].first_chunk::<16>()
            && let Some(after) = left.checked_sub(sum(run, self.top))
        {
            (place, left) = (place + run.len(), after);
        }
        while let Some(after) = left.checked_sub(mass(weights[place], self.top)) {
            (place, left) = (place + 1, after);
        }
        place
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, weights: &mut [f32], place: usize) {
        let removed = mass(std::mem::take(&mut weights[place]), self.top);
        for end in &mut self.ends[place / BLOCK..] {
            *end -= removed;
        }
    }
}
