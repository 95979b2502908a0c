//! Fourier transforms in lanes, of lengths that also have factors of 3, 7 and 11, as the ratios of rates and speeds do.

use crate::audio::fft::{Complex, Transform, add, place, root, rotate, scale, scale_add, sub, with_quarter_turns};
use crate::simd::Lanes;

/// So many stay in the first cache through all the passes that are left.
const CACHED_POINTS: usize = 128;

struct Pass {
    radix: usize,
    /// For each butterfly, those of all its outputs but the first.
    twiddles: Vec<[f32; 2]>,
    /// The radix's own roots.
    roots: Vec<[f32; 2]>,
}

pub(super) struct MixedFft {
    passes: Vec<Pass>,
    rest: Transform,
    rest_points: usize,
    /// Where each bin is left.
    pub(super) places: Vec<u32>,
}

impl MixedFft {
    /// `points` is a multiple of 4. `None` if it has a prime factor above 11.
    pub(super) fn new(points: usize) -> Option<Self> {
        let (mut span, mut passes) = (points, Vec::new());
        while let Some(radix) = [11, 7, 3].into_iter().find(|&radix| span.is_multiple_of(radix)) {
            let twiddles = (0..span / radix).flat_map(|step| (1..radix).map(move |nth| root(step * nth, span)));
            let roots = (0..radix).map(|step| root(step, radix)).collect();
            passes.push(Pass { radix, twiddles: twiddles.collect(), roots });
            span /= radix;
        }
        let odd = span >> span.trailing_zeros();
        if odd != 5usize.pow(odd.ilog(5)) {
            return None;
        }
        let place_of = |mut bin: usize| {
            let (mut start, mut span) = (0, points);
            for Pass { radix, .. } in &passes {
                span /= radix;
                (start, bin) = (start + bin % radix * span, bin / radix);
            }
            (start + place(bin, span)) as u32
        };
        Some(Self {
            places: (0..points).map(place_of).collect(),
            passes,
            rest: Transform::new(span),
            rest_points: span,
        })
    }

    #[inline(always)]
    pub(super) fn run(&self, s: impl Lanes, signal: &mut [Complex]) {
        for pass in &self.passes {
            match pass.radix {
                3 => pass.run::<3, 1>(s, signal),
                7 => pass.run::<7, 3>(s, signal),
                _ => pass.run::<11, 5>(s, signal),
            }
        }
        for part in signal.chunks_mut(CACHED_POINTS.next_multiple_of(self.rest_points)) {
            self.rest.run(s, part);
        }
    }
}

impl Pass {
    /// Bins `k` and `RADIX - k` share their sums of cosines and of sines.
    #[inline(always)]
    fn run<const RADIX: usize, const HALF: usize>(&self, s: impl Lanes, signal: &mut [Complex]) {
        let (stride, roots) = (self.twiddles.len() / (RADIX - 1), &self.roots[..RADIX]);
        for block in signal.chunks_exact_mut(RADIX * stride) {
            for (step, twiddles) in self.twiddles.chunks_exact(RADIX - 1).enumerate() {
                let first = block[step];
                let (mut sums, mut gaps, mut total) = ([first; HALF], [first; HALF], first);
                for nth in 0..HALF {
                    let (a, b) = (block[step + (nth + 1) * stride], block[step + (RADIX - 1 - nth) * stride]);
                    (sums[nth], gaps[nth]) = (add(s, a, b), sub(s, a, b));
                    total = add(s, total, sums[nth]);
                }
                block[step] = total;
                for bin in 1..HALF + 1 {
                    let mut cosines = scale_add(s, sums[0], roots[bin][0], first);
                    let mut sines = scale(s, gaps[0], roots[bin][1]);
                    for nth in 1..HALF {
                        let [cos, sin] = roots[bin * (nth + 1) % RADIX];
                        (cosines, sines) = (scale_add(s, sums[nth], cos, cosines), scale_add(s, gaps[nth], sin, sines));
                    }
                    let [mirror, own] = with_quarter_turns(s, cosines, sines);
                    block[step + bin * stride] = rotate(s, own, twiddles[bin - 1]);
                    block[step + (RADIX - bin) * stride] = rotate(s, mirror, twiddles[RADIX - bin - 1]);
                }
            }
        }
    }
}
