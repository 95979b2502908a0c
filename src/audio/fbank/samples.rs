//! From a clip's samples to eight frames, one in each lane.

use crate::error::{Error, Result};
use crate::simd::{F32x8, LANES, Lanes, loudest, splat};

/// Past this, a scaled sample could overflow the power spectrum.
pub(super) const LOUDEST: f32 = 1e12;

pub(super) fn check_samples(samples: &[f32], limit: f32) -> Result<()> {
    match loudest(samples) {
        loudest if loudest <= limit => Ok(()),
        loudest => Err(Error::invalid(format!("a sample is not finite or far past full scale ({loudest:e})"))),
    }
}

/// The `len` samples from `start`. Where they pass an end of the clip, they are put together in `spare`, and those that
/// are outside come from `beyond`.
#[inline(always)]
pub(super) fn stretch<'a>(
    samples: &'a [f32],
    start: isize,
    len: usize,
    beyond: fn(&[f32], isize) -> f32,
    spare: &'a mut Vec<f32>,
) -> &'a [f32] {
    if let Some(inside) = samples.get(start as usize..).and_then(|rest| rest.get(..len)) {
        return inside;
    }
    let sample = |index: isize| samples.get(index as usize).copied().unwrap_or_else(|| beyond(samples, index));
    spare.clear();
    spare.extend((start..start + len as isize).map(sample));
    spare
}

/// The eight samples from `start` of each row, with a row to a lane.
#[inline(always)]
pub(super) fn columns(s: impl Lanes, rows: &[&[f32]; LANES], start: usize) -> [F32x8; LANES] {
    let mut square = [splat(0.0); LANES];
    for lane in 0..LANES {
        square[lane].0.copy_from_slice(&rows[lane][start..][..LANES]);
    }
    s.transpose(square)
}
