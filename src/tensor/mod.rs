//! Host tensors, and trees of values that hold them.

mod borrowed;
mod buffer;
mod collate;
mod dtype;
mod lent;
mod strided;
mod value;

use std::fmt;

use bytes::Bytes;
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use ndarray::ArrayViewD;

pub use self::borrowed::TensorRef;
pub(crate) use self::buffer::Buffer;
#[cfg(feature = "hdf5")]
pub(crate) use self::buffer::prefer_huge_pages;
pub use self::collate::{collate, length_to_mask};
pub(crate) use self::collate::{pad_and_stack, stack};
pub use self::dtype::{DType, Element};
pub use self::lent::TensorMut;
pub(crate) use self::strided::Strided;
pub use self::value::{Construction, Object, Value};
use crate::error::{Error, Result};

#[cfg(target_endian = "big")]
compile_error!("rankwise reads and writes little-endian files in place");

/// An immutable array in host memory, compact and in C order. A clone shares the bytes.
///
/// Two tensors are equal when their dtypes, shapes and bits are.
#[derive(Clone, PartialEq, Eq)]
pub struct Tensor {
    dtype: DType,
    shape: Vec<usize>,
    /// Aligned for `dtype`.
    bytes: Bytes,
}

struct Elements<T>(Vec<T>);

impl<T: Element> AsRef<[u8]> for Elements<T> {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

/// The bytes that a compact tensor takes, unless its extent overflows.
pub(crate) fn byte_len(dtype: DType, shape: &[usize]) -> Option<usize> {
    // Zeros are left out of the check, so that no part of a shape can overflow later.
    let extent = shape.iter().try_fold(dtype.size(), |bytes, &size| bytes.checked_mul(size.max(1)))?;
    (extent <= isize::MAX as usize).then_some(if shape.contains(&0) { 0 } else { extent })
}

impl Tensor {
    /// Takes `elements`, in C order, without copying them.
    pub fn from_vec<T: Element>(elements: Vec<T>, shape: &[usize]) -> Result<Self> {
        Self::from_shared(T::DTYPE, shape.into(), Bytes::from_owner(Elements(elements)))
    }

    /// Copies `bytes`, which are in C order.
    pub fn from_bytes(dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<Self> {
        Self::from_shared(dtype, shape.into(), Buffer::copy_of(bytes)?.freeze())
    }

    pub(crate) fn vector<T: Element>(elements: Vec<T>) -> Self {
        Self { dtype: T::DTYPE, shape: vec![elements.len()], bytes: Bytes::from_owner(Elements(elements)) }
    }

    /// Shares `bytes` where they are aligned, and copies them where they are not.
    pub(crate) fn from_shared(dtype: DType, shape: Vec<usize>, mut bytes: Bytes) -> Result<Self> {
        borrowed::check_len(dtype, &shape, &bytes)?;
        if !bytes.as_ptr().addr().is_multiple_of(dtype.size()) {
            bytes = Buffer::copy_of(&bytes)?.freeze();
        }
        Ok(Self { dtype, shape, bytes })
    }

    /// A new tensor, all of whose bytes `fill` has to write.
    pub(crate) fn build(dtype: DType, shape: Vec<usize>, fill: impl FnOnce(&mut Buffer)) -> Result<Self> {
        let len = byte_len(dtype, &shape).ok_or_else(|| Error::invalid(format!("the shape {shape:?} is too large")))?;
        let mut buffer = Buffer::for_overwrite(len)?;
        if len > 0 {
            fill(&mut buffer);
        }
        Ok(Self { dtype, shape, bytes: buffer.freeze() })
    }

    /// Rounds `values` to one of the dtypes that features come in.
    pub(crate) fn from_f32(values: &[f32], dtype: DType, shape: Vec<usize>) -> Result<Self> {
        match dtype {
            DType::F32 => Self::build(dtype, shape, |out| out.elements_mut().copy_from_slice(values)),
            DType::F16 => Self::build(dtype, shape, |out| out.elements_mut::<f16>().convert_from_f32_slice(values)),
            DType::BF16 => Self::build(dtype, shape, |out| out.elements_mut::<bf16>().convert_from_f32_slice(values)),
            _ => Err(Error::mismatch("the dtype of features", "float32, float16 or bfloat16", dtype)),
        }
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each dimension; empty for a scalar.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The elements' bytes, in C order.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(crate) fn shared_bytes(&self) -> Bytes {
        self.bytes.clone()
    }

    /// The elements, in C order. `T` has to be the tensor's dtype.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        if T::DTYPE != self.dtype {
            return Err(Error::mismatch("the tensor's dtype", T::DTYPE, self.dtype));
        }
        if self.bytes.is_empty() {
            return Ok(&[]);
        }
        bytemuck::checked::try_cast_slice(&self.bytes).map_err(|_| Error::invalid("a bool is neither 0 nor 1"))
    }

    /// The tensor as an `ndarray` view. `T` has to be the tensor's dtype.
    pub fn view<T: Element>(&self) -> Result<ArrayViewD<'_, T>> {
        ArrayViewD::from_shape(self.shape.as_slice(), self.as_slice()?).map_err(Error::invalid)
    }

    /// The elements of an `f32`, `f16` or `bf16` tensor, widened to `f32`.
    pub fn to_f32_vec(&self) -> Result<Vec<f32>> {
        match self.dtype {
            DType::F16 => Ok(self.as_slice::<f16>()?.to_f32_vec()),
            DType::BF16 => Ok(self.as_slice::<bf16>()?.to_f32_vec()),
            _ => self.as_slice().map(<[f32]>::to_vec),
        }
    }

    /// One position of the first dimension, sharing the bytes.
    pub fn row(&self, index: usize) -> Result<Self> {
        match self.shape.split_first() {
            Some((&rows, shape)) if index < rows => {
                let len = self.bytes.len() / rows;
                Ok(Self {
                    dtype: self.dtype,
                    shape: shape.into(),
                    bytes: self.bytes.slice(index * len..(index + 1) * len),
                })
            }
            _ => Err(Error::invalid(format!("a tensor of shape {:?} has no row {index}", self.shape))),
        }
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        TensorRef::from(self).fmt(formatter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shape_and_dtype_are_checked() {
        assert!(Tensor::from_vec(vec![1i32, 2, 3], &[2, 2]).is_err());
        assert!(Tensor::from_vec(Vec::<u8>::new(), &[0, usize::MAX, 2]).is_err());
        let tensor = Tensor::from_vec(vec![1i32, 2, 3, 4], &[2, 2]).unwrap();
        assert_eq!(tensor.view::<i32>().unwrap()[[1, 0]], 3);
        assert_eq!(tensor.row(1).unwrap().as_slice::<i32>().unwrap(), [3, 4]);
        assert!(tensor.row(2).is_err());
        assert_eq!(
            tensor.as_slice::<f32>().unwrap_err().to_string(),
            "the tensor's dtype: expected float32, found int32"
        );
        assert!(Tensor::from_bytes(DType::Bool, &[1], &[2]).unwrap().as_slice::<bool>().is_err());
    }

    #[test]
    fn misaligned_bytes_are_copied() {
        let bytes = Buffer::copy_of(&[9, 1, 0, 0, 0]).unwrap().freeze().slice(1..);
        assert_eq!(Tensor::from_shared(DType::I32, vec![], bytes).unwrap().as_slice::<i32>().unwrap(), [1]);
    }
}
