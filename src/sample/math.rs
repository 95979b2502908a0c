//! Elementary functions that give the same bits everywhere; `cuda/math.cuh` has them again, operation for operation.
//!
//! They have no branches, so that loops over them become SIMD. The polynomials are minimax fits.

use std::f32::consts::{LN_2, LOG2_E};

/// Adding it leaves a small number's nearest integer, ties to even, in the low bits.
pub(super) const ROUNDER: f32 = 12_582_912.0;
const HALF_ROOT_BITS: i32 = 0x3f35_04f3;

#[inline(always)]
fn polynomial<const N: usize>(x: f32, highest_first: [f32; N]) -> f32 {
    let mut sum = highest_first[0];
    for &coefficient in &highest_first[1..] {
        sum = sum.mul_add(x, coefficient);
    }
    sum
}

/// `2^x` for `x` up to 0. Below -64, and for NaN, it is `2^-64`.
#[inline(always)]
pub(super) fn exp2(x: f32) -> f32 {
    let x = if x > -64.0 { x } else { -64.0 };
    let rounded = x + ROUNDER;
    let terms = [0.000_153_533_65, 0.001_339_888_1, 0.009_618_438, 0.055_503_324, 0.240_226_48, LN_2, 1.0];
    f32::from_bits(polynomial(x - (rounded - ROUNDER), terms).to_bits().wrapping_add(rounded.to_bits() << 23))
}

/// `twos * ln 2 + ln((1 + s) / (1 - s))`, for `s` within ±0.172.
#[inline(always)]
fn logarithm(twos: f32, s: f32) -> f32 {
    twos.mul_add(LN_2, s * polynomial(s * s, [0.298_722_74, 0.399_775_24, 0.666_667_76, 2.0]))
}

/// For positive normal `x`.
#[inline(always)]
pub(super) fn ln(x: f32) -> f32 {
    let twos = (x.to_bits() as i32 - HALF_ROOT_BITS) >> 23;
    let rest = f32::from_bits((x.to_bits() as i32 - (twos << 23)) as u32);
    logarithm(twos as f32, (rest - 1.0) / (rest + 1.0))
}

/// `ln(1 + e^x)`.
#[inline(always)]
pub(super) fn softplus(x: f32) -> f32 {
    let small = exp2(-x.abs() * LOG2_E);
    let twos = if small > 0.414 { 1.0 } else { 0.0 };
    (if x < 0.0 { 0.0 } else { x }) + logarithm(twos, (small - twos) / (small + (2.0 + twos)))
}

/// `sin(πx)` for `x` from 0 to ½.
#[inline(always)]
fn sin_pi(x: f32) -> f32 {
    x * polynomial(x * x, [0.077_560_18, -0.598_242_04, 2.550_069_8, -5.167_71, std::f32::consts::PI])
}

/// Two standard normal numbers from two random words, after Box and Muller.
#[inline(always)]
pub(super) fn normal_pair(radius: u32, angle: u32) -> [f32; 2] {
    let radius = (-2.0 * ln((radius >> 1 | 1) as i32 as f32 * (1.0 / 2_147_483_648.0))).abs().sqrt();
    let turn = ((angle << 1 | 1) & 0x7f_ffff) as i32 as f32 * (1.0 / 16_777_216.0);
    [
        f32::from_bits((radius * sin_pi(turn)).to_bits() | angle & 0x8000_0000),
        f32::from_bits((radius * sin_pi(0.5 - turn)).to_bits() | angle << 1 & 0x8000_0000),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_close(ours: impl Fn(f32) -> f32, exact: impl Fn(f64) -> f64, from: f32, to: f32, bound: f64) {
        for x in (0..=100_000).map(|step| from + (to - from) * (step as f32 / 1e5)) {
            let (found, expected) = (f64::from(ours(x)), exact(x.into()));
            assert!((found - expected).abs() <= bound * expected.abs(), "at {x}: {found}, not {expected}");
        }
    }

    #[test]
    fn each_function_is_within_a_few_roundings() {
        assert_close(exp2, f64::exp2, -64.0, 0.0, 1.5e-7);
        assert_close(ln, f64::ln, 1e-9, 1.0, 3e-7);
        assert_close(sin_pi, |x| (std::f64::consts::PI * x).sin(), 0.0, 0.5, 3e-7);
        assert_close(softplus, |x| x.exp().ln_1p(), -15.0, 40.0, 2e-6);
        assert_eq!((exp2(0.0), exp2(-0.0), exp2(-3.0)), (1.0, 1.0, 0.125));
    }
}
