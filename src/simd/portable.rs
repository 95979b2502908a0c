//! Plain loops, which the compiler turns into SSE2 or NEON.

use std::array::from_fn;

use super::{F32x8, HALF_ROOT_BITS, LANES, Lanes, MANTISSA_BITS, SET_LANES};

#[derive(Clone, Copy)]
pub(super) struct Portable;

#[inline(always)]
fn zip(a: F32x8, b: F32x8, each: impl Fn(f32, f32) -> f32) -> F32x8 {
    F32x8(from_fn(|lane| each(a.0[lane], b.0[lane])))
}

impl Lanes for Portable {
    #[inline(always)]
    fn add(self, a: F32x8, b: F32x8) -> F32x8 {
        zip(a, b, |a, b| a + b)
    }

    #[inline(always)]
    fn sub(self, a: F32x8, b: F32x8) -> F32x8 {
        zip(a, b, |a, b| a - b)
    }

    #[inline(always)]
    fn mul(self, a: F32x8, b: F32x8) -> F32x8 {
        zip(a, b, |a, b| a * b)
    }

    #[inline(always)]
    fn mul_add(self, a: F32x8, b: F32x8, c: F32x8) -> F32x8 {
        self.add(self.mul(a, b), c)
    }

    #[inline(always)]
    fn neg_mul_add(self, a: F32x8, b: F32x8, c: F32x8) -> F32x8 {
        self.sub(c, self.mul(a, b))
    }

    #[inline(always)]
    fn div(self, a: F32x8, b: F32x8) -> F32x8 {
        zip(a, b, |a, b| a / b)
    }

    #[inline(always)]
    fn max(self, a: F32x8, b: F32x8) -> F32x8 {
        zip(a, b, |a, b| if a > b { a } else { b })
    }

    #[inline(always)]
    fn split_exponent(self, x: F32x8) -> (F32x8, F32x8) {
        let exponents = x.0.map(|x| (x.to_bits() as i32).wrapping_sub(HALF_ROOT_BITS) >> MANTISSA_BITS);
        let scaled = |lane: usize| x.0[lane].to_bits().wrapping_sub((exponents[lane] << MANTISSA_BITS) as u32);
        (F32x8(from_fn(|lane| f32::from_bits(scaled(lane)))), F32x8(exponents.map(|exponent| exponent as f32)))
    }

    #[inline(always)]
    fn transpose(self, rows: [F32x8; LANES]) -> [F32x8; LANES] {
        from_fn(|column| F32x8(from_fn(|row| rows[row].0[column])))
    }

    #[inline(always)]
    fn above(self, values: [i32; LANES], bound: i32) -> u8 {
        (0..LANES).fold(0, |mask, lane| mask | u8::from(values[lane] > bound) << lane)
    }

    #[inline(always)]
    fn pack(self, values: [i32; LANES], mask: u8) -> [i32; LANES] {
        SET_LANES[usize::from(mask)].map(|lane| values[usize::from(lane) % LANES])
    }
}
