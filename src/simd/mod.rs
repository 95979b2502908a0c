//! Eight lanes at a time, on the best instruction set that the processor has.
//!
//! A kernel is written once against [`Lanes`]. Everything that it calls must be `#[inline(always)]`, or that part
//! is compiled without the instruction set, and crawls.

#[cfg(target_arch = "x86_64")]
mod avx2;
mod portable;

use std::sync::OnceLock;

const PORTABLE_VARIABLE: &str = "RANKWISE_PORTABLE";

pub(crate) const LANES: usize = 8;

#[derive(Clone, Copy, Debug, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(32))]
pub(crate) struct F32x8(pub(crate) [f32; LANES]);

#[inline(always)]
pub(crate) fn splat(value: f32) -> F32x8 {
    F32x8([value; LANES])
}

/// Proof that an instruction set is there, and its operations.
pub(crate) trait Lanes: Copy {
    fn add(self, a: F32x8, b: F32x8) -> F32x8;
    fn sub(self, a: F32x8, b: F32x8) -> F32x8;
    fn mul(self, a: F32x8, b: F32x8) -> F32x8;
    /// `a * b + c`, fused where that is fast.
    fn mul_add(self, a: F32x8, b: F32x8, c: F32x8) -> F32x8;
    /// `c - a * b`, fused where that is fast.
    fn neg_mul_add(self, a: F32x8, b: F32x8, c: F32x8) -> F32x8;
    fn div(self, a: F32x8, b: F32x8) -> F32x8;
    fn max(self, a: F32x8, b: F32x8) -> F32x8;
    /// For positive normal `x`, the `(m, e)` with `x = m * 2^e` and `m` in `[1/√2, √2)`.
    fn split_exponent(self, x: F32x8) -> (F32x8, F32x8);
    fn transpose(self, rows: [F32x8; LANES]) -> [F32x8; LANES];
    /// A bit for each lane that is above `bound`.
    fn above(self, values: [i32; LANES], bound: i32) -> u8;
    /// Moves the lanes of `mask` to the front, in order. The others are unspecified.
    fn pack(self, values: [i32; LANES], mask: u8) -> [i32; LANES];
}

/// Work that can run on any [`Lanes`].
pub(crate) trait Kernel {
    type Output;

    fn run(self, lanes: impl Lanes) -> Self::Output;
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum InstructionSet {
    #[cfg(target_arch = "x86_64")]
    Avx2(pulp::x86::V3),
    Portable,
}

impl InstructionSet {
    pub(crate) fn best() -> Self {
        static BEST: OnceLock<InstructionSet> = OnceLock::new();
        *BEST.get_or_init(|| match std::env::var(PORTABLE_VARIABLE).as_deref() {
            Ok("1") => Self::Portable,
            _ => Self::available()[0],
        })
    }

    /// Best first.
    pub(crate) fn available() -> Vec<Self> {
        #[cfg(target_arch = "x86_64")]
        if let Some(avx2) = pulp::x86::V3::try_new() {
            return vec![Self::Avx2(avx2), Self::Portable];
        }
        vec![Self::Portable]
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_) => "avx2",
            Self::Portable => "portable",
        }
    }

    pub(crate) fn run<K: Kernel>(self, kernel: K) -> K::Output {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(avx2) => avx2.vectorize(
                #[inline(always)]
                || kernel.run(avx2),
            ),
            Self::Portable => kernel.run(portable::Portable),
        }
    }
}

/// Runs a plain loop, which the compiler widens to the best instruction set. `work` has to be `#[inline(always)]`.
pub(crate) fn widely<T>(work: impl FnOnce() -> T) -> T {
    struct Plain<F>(F);

    impl<T, F: FnOnce() -> T> Kernel for Plain<F> {
        type Output = T;

        #[inline(always)]
        fn run(self, _: impl Lanes) -> T {
            self.0()
        }
    }

    InstructionSet::best().run(Plain(work))
}

/// The greatest magnitude, or NaN if there is one.
pub(crate) fn loudest(samples: &[f32]) -> f32 {
    widely(
        #[inline(always)]
        || {
            // Magnitudes order as their bits do, with NaN above all; an integer maximum vectorises.
            let mut most = 0;
            for sample in samples {
                most = most.max(sample.abs().to_bits());
            }
            f32::from_bits(most)
        },
    )
}

/// The bits of 1/√2.
const HALF_ROOT_BITS: i32 = 0x3f35_04f3;
const MANTISSA_BITS: i32 = 23;

/// For each mask, the lanes that it has.
static SET_LANES: [[u8; LANES]; 256] = {
    let (mut table, mut mask) = ([[0; LANES]; 256], 0);
    while mask < 256 {
        let (mut rest, mut count) = (mask as u32, 0);
        while rest != 0 {
            table[mask][count] = rest.trailing_zeros() as u8;
            (rest, count) = (rest & (rest - 1), count + 1);
        }
        mask += 1;
    }
    table
};

/// Asks for the memory that lies `ahead` values past `values`, which need not be ours.
#[inline(always)]
pub(crate) fn prefetch(values: &[f32], ahead: usize) {
    #[cfg(target_arch = "x86_64")]
    for line in values.chunks(16) {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        // SAFETY: a prefetch never faults, and every x86-64 has it.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(line.as_ptr().wrapping_add(ahead).cast()) };
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = (values, ahead);
}
