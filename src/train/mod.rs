//! Keeping replicas of a model in step, and saving them. It works on plain buffers, so any framework can use it.
//!
//! Gradients and metrics are **weighted**: each rank gives its mean and what that is a mean of, such as its rows or
//! tokens. So any number of ranks computes what one would, however unequal their slices.

pub(crate) mod buckets;
mod checkpoint;
mod forecast;
mod gradient;
mod gradients;
mod lane;
mod metrics;
pub(crate) mod replicas;
mod scaling;
pub(crate) mod schedule;
pub(crate) mod weights;

pub use self::checkpoint::{Checkpoint, load_checkpoint, save_checkpoint};
pub use self::gradient::Gradient;
pub use self::gradients::{GradientStep, GradientSync};
pub use self::metrics::average_metrics;
pub use self::replicas::{broadcast_tensors, expect_same_tensors, model_hash};
#[cfg(feature = "torch")]
pub(crate) use self::replicas::{checksum, expect_same_list};
