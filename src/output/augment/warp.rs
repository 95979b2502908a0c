//! SpecAugment's warp of time.

use crate::output::maker::Frames;
use crate::rng::Stream;

/// The slope of torch's bicubic kernel.
const SLOPE: f32 = -0.75;

/// Moves one frame by up to `most` frames, and stretches what lies on each side of it to fit.
pub(super) fn warp(features: &mut Frames, most: usize, stream: &mut Stream) {
    let (frames, bins) = (features.len(), features.bins);
    if most == 0 || frames <= 2 * most + 1 {
        return;
    }
    let from = most + 1 + stream.below((frames - 2 * most - 1) as u64) as usize;
    let to = from - most + stream.below(2 * most as u64 + 1) as usize;
    if to != from {
        let ((before, after), mut warped) = (features.values.split_at(from * bins), Vec::with_capacity(frames * bins));
        stretch(before, bins, to, &mut warped);
        stretch(after, bins, frames - to, &mut warped);
        features.values = warped;
    }
}

/// Keys' cubic convolution kernel, up to a distance of 2.
fn kernel(distance: f32) -> f32 {
    match distance {
        ..=1.0 => ((SLOPE + 2.0) * distance - (SLOPE + 3.0)) * distance * distance + 1.0,
        _ => SLOPE * (((distance - 5.0) * distance + 8.0) * distance - 4.0),
    }
}

/// Appends `source`, brought to `frames` frames.
fn stretch(source: &[f32], bins: usize, frames: usize, out: &mut Vec<f32>) {
    let given = source.len() / bins;
    for frame in 0..frames {
        let place = (frame as f64 + 0.5) * given as f64 / frames as f64 - 0.5;
        let [(a, wa), (b, wb), (c, wc), (d, wd)] = [-1.0, 0.0, 1.0, 2.0].map(|step| {
            let neighbour = place.floor() + step;
            (&source[(neighbour as usize).min(given - 1) * bins..][..bins], kernel((neighbour - place).abs() as f32))
        });
        out.extend((0..bins).map(|bin| a[bin] * wa + b[bin] * wb + c[bin] * wc + d[bin] * wd));
    }
}
