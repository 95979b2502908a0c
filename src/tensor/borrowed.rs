//! A tensor in someone else's memory.

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use super::{DType, Element, Tensor, byte_len};
use crate::error::{Error, Result};

/// A borrowed array, compact and in C order. Calls that take one also take a `&`[`Tensor`].
#[derive(Clone, Copy)]
pub struct TensorRef<'a> {
    pub(crate) dtype: DType,
    pub(crate) shape: &'a [usize],
    /// Aligned for `dtype`, unless empty.
    pub(crate) bytes: &'a [u8],
}

impl<'a> TensorRef<'a> {
    /// Borrows `elements`, which are in C order.
    pub fn new<T: Element>(elements: &'a [T], shape: &'a [usize]) -> Result<Self> {
        Self::from_bytes(T::DTYPE, shape, bytemuck::cast_slice(elements))
    }

    /// Borrows `bytes`, which are in C order and aligned for `dtype`.
    pub fn from_bytes(dtype: DType, shape: &'a [usize], bytes: &'a [u8]) -> Result<Self> {
        check_len(dtype, shape, bytes)?;
        if !bytes.is_empty() && !bytes.as_ptr().addr().is_multiple_of(dtype.size().min(8)) {
            return Err(Error::invalid(format!("the bytes are not aligned for {dtype}")));
        }
        Ok(Self { dtype, shape, bytes })
    }

    /// Some elements of a tensor of `f32`, `f16` or `bf16`, widened into `scratch` where they have to be.
    pub(crate) fn widened<'s>(&self, range: std::ops::Range<usize>, scratch: &'s mut Vec<f32>) -> &'s [f32]
    where
        'a: 's,
    {
        let bytes = &self.bytes[range.start * self.dtype.size()..range.end * self.dtype.size()];
        if self.dtype == DType::F32 {
            return bytemuck::cast_slice(bytes);
        }
        scratch.resize(range.len(), 0.0);
        match self.dtype {
            DType::F16 => bytemuck::cast_slice::<_, f16>(bytes).convert_to_f32_slice(scratch),
            _ => scratch.iter_mut().zip(bytemuck::cast_slice::<_, bf16>(bytes)).for_each(|(wide, narrow)| {
                *wide = f32::from_bits(u32::from(narrow.to_bits()) << 16);
            }),
        }
        scratch
    }
}

pub(super) fn check_len(dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<()> {
    if byte_len(dtype, shape) == Some(bytes.len()) {
        return Ok(());
    }
    let count = bytes.len() as f64 / dtype.size() as f64;
    Err(Error::invalid(format!("{count} {dtype} elements do not make the shape {shape:?}")))
}

impl<'a> From<&'a Tensor> for TensorRef<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        Self { dtype: tensor.dtype, shape: &tensor.shape, bytes: &tensor.bytes }
    }
}

impl std::fmt::Debug for TensorRef<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}{:?}", self.dtype, self.shape)
    }
}
