//! Keeping replicas of a model in step, and saving them. It works on plain buffers, so any framework can use it.
//!
//! Gradients and metrics are **weighted**: each rank gives its mean and what that is a mean of, such as its rows or
//! tokens. So any number of ranks computes what one would, however unequal their slices.

mod checkpoint;
mod gradients;
mod metrics;
mod replicas;
mod scaling;

pub use self::checkpoint::{Checkpoint, load_checkpoint, save_checkpoint};
pub use self::gradients::{Gradient, GradientSync};
#[cfg(feature = "torch")]
pub(crate) use self::gradients::{check_gradient_dtype, check_weight, sum_weights};
pub use self::metrics::average_metrics;
pub use self::replicas::{broadcast_tensors, expect_same_tensors, model_hash};
#[cfg(feature = "torch")]
pub(crate) use self::replicas::{checksum, expect_same_list};
