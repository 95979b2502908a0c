//! Drawing tokens. The same input bits give the same token, whatever the batch size, slot, thread count or device.
//!
//! `docs/sampling-rule.md` gives the rule to the bit. Inputs are `f32`, `f16` or `bf16`, with the vocabulary last and any
//! leading dimensions; they are never changed. Tokens are `i64`, with the draws last.
//!
//! ```
//! use rankwise::TensorRef;
//! use rankwise::sample::{Randomness, Sampler};
//!
//! let logits = TensorRef::new(&[0.0f32, 9.0, 1.0, 9.0, 0.0, 1.0], &[2, 3])?;
//! let tokens = Sampler::logits(0.8).top_k(2).top_p(0.9).sample(logits, &Randomness::new(7).step(12))?;
//! assert_eq!(tokens.as_slice::<i64>()?, [1, 0]);
//! # Ok::<(), rankwise::Error>(())
//! ```

#[cfg(any(test, feature = "cuda"))]
mod cases;
mod cpu;
#[cfg(feature = "cuda")]
pub(crate) mod cuda;
mod fault;
mod math;
mod per_row;
mod randomness;
#[cfg(any(test, feature = "cuda"))]
mod reference;
mod rule;
mod sampler;
#[cfg(test)]
mod tests;
mod vae;

#[cfg(feature = "cuda")]
pub use self::cuda::GpuSampler;
#[cfg(feature = "cuda")]
pub(crate) use self::cuda::check_gpu;
pub use self::fault::check_tokens;
pub use self::per_row::PerRow;
pub use self::randomness::Randomness;
pub use self::sampler::Sampler;
pub use self::vae::{vae_sample, vae_sample_with_noise};
use crate::error::Result;
use crate::tensor::{Tensor, TensorRef};

/// `draws` tokens from each row of `weights`, which may have any scale.
pub fn multinomial<'a>(
    weights: impl Into<TensorRef<'a>>,
    draws: usize,
    replacement: bool,
    randomness: &Randomness,
) -> Result<Tensor> {
    Sampler::weights().draws(draws, replacement).sample(weights, randomness)
}

/// A token from the `k` greatest of each row of `weights`, ties included.
pub fn sample_top_k<'a>(weights: impl Into<TensorRef<'a>>, k: u32, randomness: &Randomness) -> Result<Tensor> {
    Sampler::weights().top_k(k).sample(weights, randomness)
}

/// A token from those of each row of `weights` that have at most the share `p` of the mass ahead of them.
pub fn sample_top_p<'a>(weights: impl Into<TensorRef<'a>>, p: f32, randomness: &Randomness) -> Result<Tensor> {
    Sampler::weights().top_p(p).sample(weights, randomness)
}
