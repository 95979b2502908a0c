//! The data plane of multi-rank training: manifests to batches, cached and replayed, on any rank count.
//!
//! **A step is a global batch, and a rank takes its slice.** What a step holds depends on the data, the settings and
//! the seed, never on how many ranks or threads run. So ranks take equal steps, and resume state and caches hold on
//! any rank count.
//!
//! - [`run`] and [`Group`]: ranks and collectives that fail together and never hang.
//! - [`Loader`]: batches from any corpus, for any audio model; and [`BatchSampler`], its plan for any dataset.
//! - [`speech`]: SeamlessM4T's recipes and manifests, as batches.
//! - [`cache`]: AudioCraft's batch and embedding caches.
//! - [`store`]: DensePose's record stores, with their gather; and Retro's blocks, with their merge.
//! - [`sample`] and [`rng`]: the same token on CPU and GPU; torch's generator, and rank scopes.
//! - [`train`]: weighted gradients and metrics, and checkpoints; with the feature `torch`, the same for tch.
//! - [`load`] and [`save`]: `torch.save` files, with no libtorch.
//!
//! The crates whose types a program has to name are re-exported, so that it need not guess their versions.

// Warming, inspecting and verifying are reached through the command alone.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]

mod audio;
#[doc(hidden)]
pub mod binding;
pub mod cache;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod comm;
#[cfg(feature = "cuda")]
mod device;
mod digest;
mod error;
mod format;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzzing;
mod host;
mod interrupt;
mod io;
pub mod loader;
mod output;
mod per_process;
mod plan;
mod progress;
pub mod rng;
pub mod sample;
pub mod sampler;
mod scope;
mod secrets;
mod simd;
pub mod speech;
pub mod store;
mod table;
mod tensor;
mod text;
mod timing;
#[cfg(feature = "torch")]
pub mod torch;
pub mod train;
mod verify;
mod workers;

#[cfg(feature = "mpi")]
pub use mpi;
#[cfg(feature = "torch")]
pub use tch;
pub use {anyhow, half, ndarray};

pub use self::comm::{Group, Number, Reduce, run, run_threads};
pub use self::error::{Error, Result};
pub use self::format::torch::{load, save};
pub use self::loader::Loader;
pub use self::sampler::BatchSampler;
pub use self::tensor::{
    Construction, DType, Element, Object, Tensor, TensorMut, TensorRef, Value, collate, length_to_mask,
};
pub use self::timing::Timings;
#[cfg(feature = "cuda")]
pub use self::{comm::GpuGroup, device::DeviceTensor};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/sampling.md")]
struct Manual;
