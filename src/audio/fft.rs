//! The Fourier transforms of eight complex signals at once, one in each lane.
//!
//! With a signal to a lane, no butterfly needs a shuffle. They are transformed in place, by radix 5 while that divides
//! their length and then by radix 2², and are left in digit-reversed order.

use std::f64::consts::TAU;

use crate::simd::{F32x8, Lanes, splat};

/// Real and imaginary parts.
pub(super) type Complex = [F32x8; 2];

#[derive(Clone)]
pub(super) struct Transform {
    /// For each pass of radix 5, the four twiddles of each butterfly.
    fives: Vec<Vec<[[f32; 2]; 4]>>,
    /// For each pass of radix 2², the three twiddles of each butterfly.
    passes: Vec<Vec<[[f32; 2]; 3]>>,
}

pub(super) fn root(step: usize, of: usize) -> [f32; 2] {
    let (sin, cos) = (-TAU * step as f64 / of as f64).sin_cos();
    [cos as f32, sin as f32]
}

/// For a pass of radix `N + 1` over blocks of `span` points.
fn twiddles<const N: usize>(span: usize) -> Vec<[[f32; 2]; N]> {
    (0..span / (N + 1)).map(|step| std::array::from_fn(|index| root(step * (index + 1), span))).collect()
}

/// Where a transform of so many points leaves a bin.
pub(super) fn place(bin: usize, points: usize) -> usize {
    match points.is_multiple_of(5) {
        true => bin % 5 * (points / 5) + place(bin / 5, points / 5),
        false => bin.reverse_bits() >> (usize::BITS - points.ilog2()),
    }
}

impl Transform {
    /// `points` is a power of two from 4 up, times any power of five.
    pub(super) fn new(points: usize) -> Self {
        let (mut span, mut fives) = (points, Vec::new());
        while span.is_multiple_of(5) {
            fives.push(twiddles(span));
            span /= 5;
        }
        let spans = std::iter::successors(Some(span), |span| Some(span / 4)).take_while(|&span| span >= 4);
        Self { fives, passes: spans.map(twiddles).collect() }
    }

    /// `signal` may hold several, one after another.
    #[inline(always)]
    pub(super) fn run(&self, s: impl Lanes, signal: &mut [Complex]) {
        for twiddles in &self.fives {
            pass_of_five(s, signal, twiddles);
        }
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

#[inline(always)]
fn pass_of_five(s: impl Lanes, signal: &mut [Complex], twiddles: &[[[f32; 2]; 4]]) {
    let fifth = twiddles.len();
    for block in signal.chunks_exact_mut(5 * fifth) {
        let (a, rest) = block.split_at_mut(fifth);
        let (front, back) = rest.split_at_mut(2 * fifth);
        let ((b, c), (d, e)) = (front.split_at_mut(fifth), back.split_at_mut(fifth));
        for (((((a, b), c), d), e), turns) in a.iter_mut().zip(b).zip(c).zip(d).zip(e).zip(twiddles) {
            let out = five_points(s, [*a, *b, *c, *d, *e]);
            *a = out[0];
            (*b, *c) = (rotate(s, out[1], turns[0]), rotate(s, out[2], turns[1]));
            (*d, *e) = (rotate(s, out[3], turns[2]), rotate(s, out[4], turns[3]));
        }
    }
}

/// The five-point transform, in order. Bins `k` and `5 - k` share their sums of cosines and of sines.
#[inline(always)]
fn five_points(s: impl Lanes, [a, b, c, d, e]: [Complex; 5]) -> [Complex; 5] {
    // Of one fifth and of two fifths of a turn.
    const COS: [f32; 2] = [0.309_017, -0.809_017];
    const SIN: [f32; 2] = [0.951_056_54, 0.587_785_24];
    let (outer, inner) = (add(s, b, e), add(s, c, d));
    let (outer_gap, inner_gap) = (sub(s, b, e), sub(s, c, d));
    let [first, fourth] = with_quarter_turns(
        s,
        scale_add(s, outer, COS[0], scale_add(s, inner, COS[1], a)),
        scale_add(s, outer_gap, SIN[0], scale(s, inner_gap, SIN[1])),
    );
    let [second, third] = with_quarter_turns(
        s,
        scale_add(s, outer, COS[1], scale_add(s, inner, COS[0], a)),
        scale_add(s, outer_gap, SIN[1], scale(s, inner_gap, -SIN[0])),
    );
    [add(s, a, add(s, outer, inner)), first, second, third, fourth]
}

/// The four-point transform, in the order 0, 2, 1, 3.
#[inline(always)]
fn butterfly(s: impl Lanes, [a, b, c, d]: [Complex; 4]) -> [Complex; 4] {
    let (even, odd) = (add(s, a, c), add(s, b, d));
    let [first, third] = with_quarter_turns(s, sub(s, a, c), sub(s, b, d));
    [add(s, even, odd), sub(s, even, odd), first, third]
}

/// `p - iq` and `p + iq`.
#[inline(always)]
pub(super) fn with_quarter_turns(s: impl Lanes, [p_re, p_im]: Complex, [q_re, q_im]: Complex) -> [Complex; 2] {
    [[s.add(p_re, q_im), s.sub(p_im, q_re)], [s.sub(p_re, q_im), s.add(p_im, q_re)]]
}

#[inline(always)]
pub(super) fn add(s: impl Lanes, a: Complex, b: Complex) -> Complex {
    [s.add(a[0], b[0]), s.add(a[1], b[1])]
}

#[inline(always)]
pub(super) fn sub(s: impl Lanes, a: Complex, b: Complex) -> Complex {
    [s.sub(a[0], b[0]), s.sub(a[1], b[1])]
}

#[inline(always)]
pub(super) fn scale(s: impl Lanes, a: Complex, by: f32) -> Complex {
    [s.mul(a[0], splat(by)), s.mul(a[1], splat(by))]
}

#[inline(always)]
pub(super) fn scale_add(s: impl Lanes, a: Complex, by: f32, b: Complex) -> Complex {
    [s.mul_add(a[0], splat(by), b[0]), s.mul_add(a[1], splat(by), b[1])]
}

#[inline(always)]
pub(super) fn rotate(s: impl Lanes, [re, im]: Complex, [cos, sin]: [f32; 2]) -> Complex {
    let (cos, sin) = (splat(cos), splat(sin));
    [s.neg_mul_add(im, sin, s.mul(re, cos)), s.mul_add(re, sin, s.mul(im, cos))]
}
