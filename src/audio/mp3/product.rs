//! Products of small matrices. With 32 subbands side by side, they beat the fast transforms and their shuffles.

use super::SUBBANDS;
use crate::simd::{F32x8, LANES, Lanes, splat};

/// A value for each subband.
pub(super) type Row = [F32x8; SUBBANDS / LANES];
pub(super) const ZEROS: Row = [F32x8([0.0; LANES]); _];

/// `out = left × right`, over as many of `left`'s columns as `right` has rows. Three rows' sums fill the registers.
#[inline(always)]
pub(super) fn multiply<const N: usize>(s: impl Lanes, left: &[[f32; N]], right: &[Row], out: &mut [Row]) {
    for (left, out) in left.as_chunks::<3>().0.iter().zip(out.as_chunks_mut().0) {
        let mut sums = [ZEROS; 3];
        for (column, row) in (0..N).zip(right) {
            let factors = [splat(left[0][column]), splat(left[1][column]), splat(left[2][column])];
            for part in 0..row.len() {
                for nth in 0..3 {
                    sums[nth][part] = s.mul_add(row[part], factors[nth], sums[nth][part]);
                }
            }
        }
        *out = sums;
    }
}

#[inline(always)]
pub(super) fn mul_add(s: impl Lanes, a: &Row, b: &Row, [c0, c1, c2, c3]: Row) -> Row {
    [s.mul_add(a[0], b[0], c0), s.mul_add(a[1], b[1], c1), s.mul_add(a[2], b[2], c2), s.mul_add(a[3], b[3], c3)]
}

pub(super) fn row_of(value: impl Fn(usize) -> f64) -> Row {
    std::array::from_fn(|part| F32x8(std::array::from_fn(|lane| value(part * LANES + lane) as f32)))
}
