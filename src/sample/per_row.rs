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
    /// The device address of the first row's value, and the elements from each value to the next. With a stride of 0
    /// all rows share one value, such as the step that a CUDA graph advances.
    StridedOnDevice(u64, usize),
}

impl<'a, T: Copy> PerRow<'a, T> {
    pub(crate) fn check_on_host(&self, name: &str, rows: usize) -> Result<()> {
        match self {
            Self::Each(values) if values.len() != rows => {
                Err(Error::mismatch(name, format!("a value for each of {rows} rows"), values.len()))
            }
            Self::OnDevice(_) | Self::StridedOnDevice(..) => {
                Err(Error::invalid(format!("{name} is on a GPU, and the input is not")))
            }
            _ => Ok(()),
        }
    }

    /// After [`check_on_host`](Self::check_on_host).
    pub(super) fn of(&self, row: usize) -> T {
        match self {
            Self::All(value) => *value,
            Self::Each(values) => values[row],
            Self::OnDevice(_) | Self::StridedOnDevice(..) => unreachable!("refused on the host"),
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
