//! From a granule's frequency lines to its subbands' samples: alias butterflies, and the inverse MDCT.

use std::array::from_fn;
use std::f64::consts::PI;

use super::product::{Row, ZEROS, mul_add, multiply};
use super::side_info::Block;
use super::tables::ALIAS_TANGENTS;
use super::{SLOTS, SUBBANDS};
use crate::simd::{F32x8, Lanes, splat};

pub(super) struct Hybrid {
    /// What each line of a long block adds to samples 9 to 26, which the others mirror.
    long: [[f32; SLOTS]; SLOTS],
    /// For each kind of long block, its window, with the signs of the mirror images.
    windows: [[f32; 2 * SLOTS]; 4],
    /// What each line of three short blocks adds to samples 6 to 29, windowed.
    short: [[f32; SLOTS]; 24],
    /// Cosines and sines.
    butterflies: [[f32; 2]; 8],
}

/// The inverse MDCT of so many lines.
fn wave(lines: usize, sample: usize, line: usize) -> f64 {
    (PI / (4 * lines) as f64 * ((2 * sample + 1 + lines) * (2 * line + 1)) as f64).cos()
}

fn sine_window(lines: usize, sample: usize) -> f64 {
    (PI / (4 * lines) as f64 * (2 * sample + 1) as f64).sin()
}

fn long_window(block: Block, sample: usize) -> f64 {
    match (block, if block == Block::Stop { 2 * SLOTS - 1 - sample } else { sample }) {
        (Block::Long, _) | (_, ..18) => sine_window(SLOTS, sample),
        (_, ..24) => 1.0,
        (_, from_start @ ..30) => sine_window(6, from_start - 18),
        _ => 0.0,
    }
}

fn short_weight(sample: usize, line: usize) -> f64 {
    match sample.checked_sub(line / 6 * 6) {
        Some(sample @ ..12) => wave(6, sample, line % 6) * sine_window(6, sample),
        _ => 0.0,
    }
}

impl Hybrid {
    pub(super) fn new() -> Self {
        let window = |block| from_fn(|sample| long_window(block, sample) as f32 * if sample < 9 { -1.0 } else { 1.0 });
        Self {
            long: from_fn(|sample| from_fn(|line| wave(SLOTS, 9 + sample, line) as f32)),
            windows: [Block::Long, Block::Start, Block::Short, Block::Stop].map(window),
            short: from_fn(|sample| from_fn(|line| short_weight(sample, line) as f32)),
            butterflies: ALIAS_TANGENTS.map(|tangent| [tangent.atan().cos() as f32, tangent.atan().sin() as f32]),
        }
    }

    /// Turns `rows` from lines into samples. `overlap` is the half of a block that the next one adds to.
    #[inline(always)]
    pub(super) fn run(&self, s: impl Lanes, block: Block, rows: &mut [Row; SLOTS], overlap: &mut [Row; SLOTS]) {
        if block == Block::Short {
            let mut samples = [ZEROS; 2 * SLOTS];
            multiply(s, &self.short, rows, &mut samples[6..30]);
            for slot in 0..SLOTS {
                rows[slot] = overlapped(s, slot, (&samples[slot], 1.0), &overlap[slot]);
            }
            return overlap.copy_from_slice(&samples[SLOTS..]);
        }
        let (low, high) = bytemuck::cast_slice_mut::<_, [f32; SUBBANDS]>(rows).split_at_mut(SLOTS / 2);
        for ((above, below), &[cos, sin]) in low.iter_mut().zip(high.iter_mut().rev()).zip(&self.butterflies) {
            for (above, below) in above[1..].iter_mut().zip(below) {
                (*above, *below) = (*above * cos + *below * sin, *below * cos - *above * sin);
            }
        }
        let (mut middle, window) = ([ZEROS; SLOTS], &self.windows[block as usize]);
        multiply(s, &self.long, rows, &mut middle);
        for slot in 0..SLOTS {
            let from_middle = slot.max(SLOTS - 1 - slot) - 9;
            rows[slot] = overlapped(s, slot, (&middle[from_middle], window[slot]), &overlap[slot]);
            overlap[slot] = mul_add(s, &middle[SLOTS - 1 - from_middle], &[splat(window[SLOTS + slot]); _], ZEROS);
        }
    }
}

/// Odd subbands have their frequencies upside down, so every other sample of theirs changes its sign.
#[inline(always)]
fn overlapped(s: impl Lanes, slot: usize, (samples, weight): (&Row, f32), overlap: &Row) -> Row {
    let odd = if slot.is_multiple_of(2) { 1.0 } else { -1.0 };
    let signs = F32x8([1.0, odd, 1.0, odd, 1.0, odd, 1.0, odd]);
    mul_add(s, &mul_add(s, samples, &[splat(weight); _], *overlap), &[signs; _], ZEROS)
}
