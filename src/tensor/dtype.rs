//! Element types.

use std::fmt;

use half::{bf16, f16};

macro_rules! dtypes {
    ($($variant:ident $name:literal $size:literal,)*) => {
        /// The type of a tensor's elements. It prints as torch names it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum DType {
            $(#[doc = concat!("`torch.", $name, "`")] $variant,)*
        }

        impl DType {
            /// Bytes in one element.
            pub const fn size(self) -> usize {
                match self {
                    $(Self::$variant => $size,)*
                }
            }

            pub(crate) const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            pub(crate) fn from_name(name: &str) -> Option<Self> {
                match name {
                    $($name => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }
    };
}

dtypes! {
    Bool "bool" 1,
    U8 "uint8" 1,
    U16 "uint16" 2,
    U32 "uint32" 4,
    U64 "uint64" 8,
    I8 "int8" 1,
    I16 "int16" 2,
    I32 "int32" 4,
    I64 "int64" 8,
    F8E4M3 "float8_e4m3fn" 1,
    F8E5M2 "float8_e5m2" 1,
    F16 "float16" 2,
    BF16 "bfloat16" 2,
    F32 "float32" 4,
    F64 "float64" 8,
    Complex32 "complex32" 4,
    Complex64 "complex64" 8,
    Complex128 "complex128" 16,
}

impl std::str::FromStr for DType {
    type Err = crate::Error;

    /// From torch's name for it, such as `float32`.
    fn from_str(name: &str) -> crate::Result<Self> {
        Self::from_name(name).ok_or_else(|| crate::Error::invalid(format!("there is no dtype {name:?}")))
    }
}

impl fmt::Display for DType {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

mod sealed {
    pub trait Sealed: bytemuck::NoUninit + bytemuck::CheckedBitPattern + Send + Sync {}
}

/// A Rust type that a tensor can hold: `bool`, the integers, and the floats, `half`'s included.
pub trait Element: sealed::Sealed {
    /// The matching [`DType`].
    const DTYPE: DType;
}

macro_rules! elements {
    ($($type:ty => $dtype:ident),*) => {$(
        impl sealed::Sealed for $type {}
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}

elements!(bool => Bool, u8 => U8, u16 => U16, u32 => U32, u64 => U64, i8 => I8, i16 => I16, i32 => I32, i64 => I64);
elements!(f16 => F16, bf16 => BF16, f32 => F32, f64 => F64);
