//! rankwise for a trainer written with [`tch`]: tensors, batches on a device, replicas, sampling and model state.
//!
//! Work on a GPU is queued on the default stream, which is the only one that tch uses.

mod batches;
mod convert;
mod device;
mod replica;
mod sampling;
mod state;

pub use self::batches::DeviceBatches;
pub use self::convert::{from_tch, share_from_tch, share_with_tch, to_tch};
pub use self::device::device_for;
pub use self::replica::Replica;
pub use self::sampling::{sample, vae_sample, with_rank_rng};
pub use self::state::{
    State, copy_state, load_state, model_hash, read_state, state_from_value, state_to_value, swap_state,
};
use crate::error::Error;

impl From<tch::TchError> for Error {
    fn from(error: tch::TchError) -> Self {
        // The rest is a C++ backtrace.
        Self::Torch { cause: error.to_string().split("\nException raised from").next().unwrap_or_default().into() }
    }
}
