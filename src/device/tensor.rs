//! A tensor in a GPU's memory, which someone else owns.

use crate::error::{Error, Result};
use crate::tensor::{DType, byte_len};

/// Describes an array in a GPU's memory, compact and in C order. It owns nothing.
#[derive(Clone, Copy, Debug)]
pub struct DeviceTensor<'a> {
    pub(crate) address: u64,
    pub(crate) dtype: DType,
    pub(crate) shape: &'a [usize],
}

impl<'a> DeviceTensor<'a> {
    /// The array at `address`, such as a torch tensor's `data_ptr`.
    pub fn new(address: u64, dtype: DType, shape: &'a [usize]) -> Result<Self> {
        match byte_len(dtype, shape).filter(|&len| address.checked_add(len as u64).is_some()) {
            None => Err(Error::invalid(format!("the shape {shape:?} is too large"))),
            Some(1..) if address == 0 || !address.is_multiple_of(dtype.size() as u64) => {
                Err(Error::invalid(format!("the device address {address:#x} is null or not aligned for {dtype}")))
            }
            Some(_) => Ok(Self { address, dtype, shape }),
        }
    }

    pub(crate) fn byte_len(&self) -> usize {
        self.shape.iter().product::<usize>() * self.dtype.size()
    }

    /// Such as `12 float32`.
    pub(crate) fn size(&self) -> String {
        format!("{} {}", self.shape.iter().product::<usize>(), self.dtype)
    }

    pub(crate) fn expect(&self, what: &str, dtype: DType, shape: &[usize]) -> Result<()> {
        if (self.dtype, self.shape) == (dtype, shape) {
            return Ok(());
        }
        Err(Error::mismatch(what, format!("{dtype}{shape:?}"), format!("{}{:?}", self.dtype, self.shape)))
    }
}
