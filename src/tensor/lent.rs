//! A tensor in someone else's memory, which may be written to.

use ndarray::{ArrayBase, DataMut, Dimension};

use super::{DType, Element, TensorRef};
use crate::error::{Error, Result};

/// A mutably borrowed array, compact and in C order.
pub struct TensorMut<'a> {
    pub(crate) dtype: DType,
    pub(crate) shape: Vec<usize>,
    /// Aligned for `dtype`, unless empty.
    pub(crate) bytes: &'a mut [u8],
}

impl<'a> TensorMut<'a> {
    /// Borrows `elements`, which are in C order.
    pub fn new<T: Element + bytemuck::Pod>(elements: &'a mut [T], shape: &[usize]) -> Result<Self> {
        Self::from_bytes(T::DTYPE, shape, bytemuck::cast_slice_mut(elements))
    }

    /// Borrows `bytes`, which are in C order and aligned for `dtype`.
    pub fn from_bytes(dtype: DType, shape: &[usize], bytes: &'a mut [u8]) -> Result<Self> {
        TensorRef::from_bytes(dtype, shape, bytes)?;
        Ok(Self { dtype, shape: shape.into(), bytes })
    }

    /// Borrows an `ndarray` that is in the standard layout.
    pub fn from_array<T, S>(array: &'a mut ArrayBase<S, impl Dimension>) -> Result<Self>
    where
        T: Element + bytemuck::Pod,
        S: DataMut<Elem = T>,
    {
        let shape = array.shape().to_vec();
        Self::new(
            array.as_slice_mut().ok_or_else(|| Error::invalid("the array is not compact and in C order"))?,
            &shape,
        )
    }
}

impl<'a> From<&'a TensorMut<'_>> for TensorRef<'a> {
    fn from(tensor: &'a TensorMut) -> Self {
        Self { dtype: tensor.dtype, shape: &tensor.shape, bytes: tensor.bytes }
    }
}

impl std::fmt::Debug for TensorMut<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        TensorRef::from(self).fmt(formatter)
    }
}
