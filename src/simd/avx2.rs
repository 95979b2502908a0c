//! AVX2 with fused multiply-add, through pulp's safe intrinsics.

use std::arch::x86_64::__m256;

// The macro, since a debug build checks a pointer in each call of the function, which makes features crawl.
use pulp::cast;
use pulp::x86::V3;

use super::{F32x8, HALF_ROOT_BITS, LANES, Lanes, MANTISSA_BITS, SET_LANES};

macro_rules! forward {
    ($($name:ident($($argument:ident),*) => $set:ident.$intrinsic:ident,)*) => {$(
        #[inline(always)]
        fn $name(self, $($argument: F32x8),*) -> F32x8 {
            cast!(self.$set.$intrinsic($(cast!($argument)),*))
        }
    )*};
}

impl Lanes for V3 {
    forward! {
        add(a, b) => avx._mm256_add_ps,
        sub(a, b) => avx._mm256_sub_ps,
        mul(a, b) => avx._mm256_mul_ps,
        div(a, b) => avx._mm256_div_ps,
        max(a, b) => avx._mm256_max_ps,
        mul_add(a, b, c) => fma._mm256_fmadd_ps,
        neg_mul_add(a, b, c) => fma._mm256_fnmadd_ps,
    }

    #[inline(always)]
    fn split_exponent(self, x: F32x8) -> (F32x8, F32x8) {
        let above = self.avx2._mm256_sub_epi32(cast!(x), self.avx._mm256_set1_epi32(HALF_ROOT_BITS));
        let exponent = self.avx2._mm256_srai_epi32::<MANTISSA_BITS>(above);
        let scaled = self.avx2._mm256_sub_epi32(cast!(x), self.avx2._mm256_slli_epi32::<MANTISSA_BITS>(exponent));
        (cast!(scaled), cast!(self.avx._mm256_cvtepi32_ps(exponent)))
    }

    #[inline(always)]
    fn transpose(self, rows: [F32x8; LANES]) -> [F32x8; LANES] {
        let [top, bottom]: [[__m256; 4]; 2] = cast!(rows);
        let (top, bottom) = (transpose_halves(self, top), transpose_halves(self, bottom));
        let mut columns = [top[0]; LANES];
        for column in 0..4 {
            columns[column] = self.avx._mm256_permute2f128_ps::<0x20>(top[column], bottom[column]);
            columns[column + 4] = self.avx._mm256_permute2f128_ps::<0x31>(top[column], bottom[column]);
        }
        cast!(columns)
    }

    #[inline(always)]
    fn above(self, values: [i32; LANES], bound: i32) -> u8 {
        let above = self.avx2._mm256_cmpgt_epi32(cast!(values), self.avx._mm256_set1_epi32(bound));
        self.avx._mm256_movemask_ps(cast!(above)) as u8
    }

    #[inline(always)]
    fn pack(self, values: [i32; LANES], mask: u8) -> [i32; LANES] {
        let lanes = self.avx2._mm256_cvtepu8_epi32(cast!([SET_LANES[usize::from(mask)], [0; LANES]]));
        cast!(self.avx2._mm256_permutevar8x32_epi32(cast!(values), lanes))
    }
}

/// Transposes the left 4×4 block and the right one, each in its place.
#[inline(always)]
fn transpose_halves(V3 { avx, .. }: V3, [a, b, c, d]: [__m256; 4]) -> [__m256; 4] {
    let (ab_low, ab_high) = (avx._mm256_unpacklo_ps(a, b), avx._mm256_unpackhi_ps(a, b));
    let (cd_low, cd_high) = (avx._mm256_unpacklo_ps(c, d), avx._mm256_unpackhi_ps(c, d));
    [
        avx._mm256_shuffle_ps::<0x44>(ab_low, cd_low),
        avx._mm256_shuffle_ps::<0xee>(ab_low, cd_low),
        avx._mm256_shuffle_ps::<0x44>(ab_high, cd_high),
        avx._mm256_shuffle_ps::<0xee>(ab_high, cd_high),
    ]
}
