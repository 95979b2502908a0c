//! Bringing each bin to mean 0 and deviation 1 over a clip.

/// `deviation` is given a bin's unbiased variance, and keeps silence and single frames finite.
///
/// Sums are taken about the first frame, so that a constant bin comes out as exactly zero.
#[inline(always)]
pub(super) fn standardize(features: &mut [f32], bins: usize, deviation: fn(f64) -> f64) {
    let frames = (features.len() / bins) as f64;
    let (mut sums, mut squares) = (vec![0f64; bins], vec![0f64; bins]);
    for row in features.chunks_exact(bins) {
        for bin in 0..bins {
            let offset = f64::from(row[bin] - features[..bins][bin]);
            sums[bin] += offset;
            squares[bin] += offset * offset;
        }
    }
    let (mut means, mut gains) = (vec![0f32; bins], vec![0f32; bins]);
    for bin in 0..bins {
        let variance = (squares[bin] - sums[bin] * sums[bin] / frames).max(0.0) / (frames - 1.0).max(1.0);
        means[bin] = (f64::from(features[bin]) + sums[bin] / frames) as f32;
        gains[bin] = deviation(variance).recip() as f32;
    }
    for row in features.chunks_exact_mut(bins) {
        for bin in 0..bins {
            row[bin] = (row[bin] - means[bin]) * gains[bin];
        }
    }
}
