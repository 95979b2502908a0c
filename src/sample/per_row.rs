//! A parameter that may differ from row to row.

use crate::error::{Error, Result};

/// A parameter's value for each row. A plain value or a slice converts into one.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum PerRow<'a, T> {
    /// One value for all rows.
    All(T),
    /// A value for each row, for sampling on the CPU.
    Each(&'a [T]),
    /// The device address of a value for each row, for sampling on a GPU.
    OnDevice(u64),
}

impl<'a, T: Copy> PerRow<'a, T> {
    pub(crate) fn check_on_host(&self, name: &str, rows: usize) -> Result<()> {
        match self {
            Self::Each(values) if values.len() != rows => {
                Err(Error::mismatch(name, format!("a value for each of {rows} rows"), values.len()))
            }
            Self::OnDevice(_) => Err(Error::invalid(format!("{name} is on a GPU, and the input is not"))),
            _ => Ok(()),
        }
    }

    /// After [`check_on_host`](Self::check_on_host).
    pub(super) fn of(&self, row: usize) -> T {
        match self {
            Self::All(value) => *value,
            Self::Each(values) => values[row],
            Self::OnDevice(_) => unreachable!("refused on the host"),
        }
    }

    /// The address of the rows' values, or else 0 and the value of all.
    #[cfg(feature = "cuda")]
    pub(super) fn for_device(&self, name: &str) -> Result<(u64, T)>
    where
        T: Default,
    {
        match *self {
            Self::All(value) => Ok((0, value)),
            Self::OnDevice(address @ 1..) if address.is_multiple_of(size_of::<T>() as u64) => {
                Ok((address, T::default()))
            }
            Self::OnDevice(_) => Err(Error::invalid(format!("the address of {name} is null or not aligned"))),
            Self::Each(_) => Err(Error::invalid(format!("{name} is on the host, and the input is on a GPU"))),
        }
    }
}

macro_rules! from_value {
    ($($type:ty),*) => {$(
        impl From<$type> for PerRow<'_, $type> {
            fn from(value: $type) -> Self {
                Self::All(value)
            }
        }
    )*};
}

from_value!(f32, u32, u64);

impl<'a, T> From<&'a [T]> for PerRow<'a, T> {
    fn from(values: &'a [T]) -> Self {
        Self::Each(values)
    }
}
