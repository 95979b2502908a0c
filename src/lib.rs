//! The data plane of multi-rank training.

mod comm;
mod error;
mod format;
mod host;
mod rng;
mod tensor;
mod workers;

pub use self::comm::{Group, Number, Reduce, run, run_threads};
pub use self::error::{Error, Result};
pub use self::format::torch::{load, save};
pub use self::tensor::{Construction, DType, Element, Object, Tensor, Value, collate, length_to_mask};
