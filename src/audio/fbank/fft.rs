//! The power spectra of eight real signals at once, one in each lane.
//!
//! With a signal to a lane, no butterfly needs a shuffle. Even and odd samples are packed as one complex signal of
//! half the length, which is transformed in place by radix 2², and unpacked from bit-reversed order.

use std::f64::consts::TAU;

use crate::simd::{F32x8, Lanes, splat};

/// Real and imaginary parts.
pub(super) type Complex = [F32x8; 2];

/// The power that [`Fft::power`] gives is this many times too large; the mel weights take it out for nothing.
pub(super) const POWER_GAIN: f32 = 4.0;

#[derive(Clone)]
pub(super) struct Fft {
    /// For each pass, the three twiddles of each butterfly.
    passes: Vec<Vec<[[f32; 2]; 3]>>,
    /// For bins `k` up to a quarter of the size: where `k` and its mirror are, and the twiddle that parts them.
    unpacking: Vec<([u32; 2], [f32; 2])>,
}

fn root(step: usize, of: usize) -> [f32; 2] {
    let (sin, cos) = (-TAU * step as f64 / of as f64).sin_cos();
    [cos as f32, sin as f32]
}

impl Fft {
    /// For real signals of `size` samples, a power of two from 8 up.
    pub(super) fn new(size: usize) -> Self {
        let points = size / 2;
        let spans = std::iter::successors(Some(points), |span| Some(span / 4)).take_while(|&span| span >= 4);
        let pass = |span: usize| (0..span / 4).map(|step| [1, 2, 3].map(|power| root(step * power, span))).collect();
        let place = |bin: usize| ((bin % points) as u32).reverse_bits() >> (u32::BITS - points.ilog2());
        let unpacking = (0..=points / 2).map(|bin| ([place(bin), place(points - bin)], root(bin, size))).collect();
        Self { passes: spans.map(pass).collect(), unpacking }
    }

    /// Destroys `signal`, and fills `power`, which has one element more, with the bins from 0 to Nyquist.
    #[inline(always)]
    pub(super) fn power(&self, s: impl Lanes, signal: &mut [Complex], power: &mut [F32x8]) {
        self.transform(s, signal);
        let points = signal.len();
        for (bin, &([place, mirror], twiddle)) in self.unpacking.iter().enumerate() {
            let ([a_re, a_im], [b_re, b_im]) = (signal[place as usize], signal[mirror as usize]);
            let even = [s.add(a_re, b_re), s.sub(a_im, b_im)];
            let odd = rotate(s, [s.add(a_im, b_im), s.sub(b_re, a_re)], twiddle);
            power[bin] = norm(s, add(s, even, odd));
            power[points - bin] = norm(s, sub(s, even, odd));
        }
    }

    #[inline(always)]
    fn transform(&self, s: impl Lanes, signal: &mut [Complex]) {
        for twiddles in &self.passes {
            let quarter = twiddles.len();
            if quarter == 1 {
                for block in signal.as_chunks_mut().0 {
                    *block = butterfly(s, *block);
                }
                return;
            }
            for block in signal.chunks_exact_mut(4 * quarter) {
                let (front, back) = block.split_at_mut(2 * quarter);
                let ((a, b), (c, d)) = (front.split_at_mut(quarter), back.split_at_mut(quarter));
                for ((((a, b), c), d), &[once, twice, thrice]) in a.iter_mut().zip(b).zip(c).zip(d).zip(twiddles) {
                    let out = butterfly(s, [*a, *b, *c, *d]);
                    (*a, *b) = (out[0], rotate(s, out[1], twice));
                    (*c, *d) = (rotate(s, out[2], once), rotate(s, out[3], thrice));
                }
            }
        }
        // An odd power of two leaves one pass of radix 2.
        for [a, b] in signal.as_chunks_mut().0 {
            (*a, *b) = (add(s, *a, *b), sub(s, *a, *b));
        }
    }
}

/// The four-point transform, in the order 0, 2, 1, 3.
#[inline(always)]
fn butterfly(s: impl Lanes, [a, b, c, d]: [Complex; 4]) -> [Complex; 4] {
    let (even, odd) = (add(s, a, c), add(s, b, d));
    let ([p_re, p_im], [q_re, q_im]) = (sub(s, a, c), sub(s, b, d));
    [
        add(s, even, odd),
        sub(s, even, odd),
        [s.add(p_re, q_im), s.sub(p_im, q_re)],
        [s.sub(p_re, q_im), s.add(p_im, q_re)],
    ]
}

#[inline(always)]
fn add(s: impl Lanes, a: Complex, b: Complex) -> Complex {
    [s.add(a[0], b[0]), s.add(a[1], b[1])]
}

#[inline(always)]
fn sub(s: impl Lanes, a: Complex, b: Complex) -> Complex {
    [s.sub(a[0], b[0]), s.sub(a[1], b[1])]
}

#[inline(always)]
fn rotate(s: impl Lanes, [re, im]: Complex, [cos, sin]: [f32; 2]) -> Complex {
    let (cos, sin) = (splat(cos), splat(sin));
    [s.neg_mul_add(im, sin, s.mul(re, cos)), s.mul_add(re, sin, s.mul(im, cos))]
}

#[inline(always)]
fn norm(s: impl Lanes, [re, im]: Complex) -> F32x8 {
    s.mul_add(re, re, s.mul(im, im))
}
