//! Reductions, and the numbers that they work on.

use crate::tensor::{DType, Element};

/// What a rank passes on in one step of a large all-reduce. A few such fit a core's own cache.
pub(crate) const RING_CHUNK: usize = 256 << 10;

/// How [`Group::all_reduce`](super::Group::all_reduce) combines the ranks' numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reduce {
    /// The sum. Integers wrap around.
    Sum,
    /// The least. With a NaN among the numbers, the result depends on the transport.
    Min,
    /// The greatest. With a NaN among the numbers, the result depends on the transport.
    Max,
}

/// A number that ranks can reduce: `f32`, `f64`, and the integers of 32 and 64 bits.
pub trait Number: Element + bytemuck::Pod {}

macro_rules! numbers {
    ($($type:ty: $dtype:ident, $add:path;)*) => {
        $(impl Number for $type {})*

        /// Folds `other` into `total`, which is aligned for `dtype`.
        pub(super) fn fold(total: &mut [u8], other: &[u8], dtype: DType, reduce: Reduce) {
            match dtype {
                $(DType::$dtype => match reduce {
                    Reduce::Sum => fold_with::<$type>(total, other, $add),
                    Reduce::Min => fold_with::<$type>(total, other, <$type>::min),
                    Reduce::Max => fold_with::<$type>(total, other, <$type>::max),
                },)*
                _ => unreachable!("{dtype} is not a Number"),
            }
        }
    };
}

numbers! {
    f32: F32, std::ops::Add::add;
    f64: F64, std::ops::Add::add;
    i32: I32, i32::wrapping_add;
    i64: I64, i64::wrapping_add;
    u32: U32, u32::wrapping_add;
    u64: U64, u64::wrapping_add;
}

fn fold_with<T: Number>(total: &mut [u8], other: &[u8], combine: impl Fn(T, T) -> T) {
    for (total, other) in bytemuck::cast_slice_mut::<u8, T>(total).iter_mut().zip(other.chunks_exact(size_of::<T>())) {
        *total = combine(*total, bytemuck::pod_read_unaligned(other));
    }
}
