//! A draw from a VAE's posterior.

use super::Randomness;
use super::cpu::{PIECE, share_out, threads_for};
use super::math::{normal_pair, softplus};
use super::randomness::{Purpose, RowRandom};
use super::sampler::check_float;
use crate::error::{Error, Result};
use crate::rng::halves;
use crate::simd::{InstructionSet, Kernel, Lanes};
use crate::tensor::{Buffer, DType, Tensor, TensorRef};

const LEAST_DEVIATION: f32 = 1e-4;

/// `mean + noise * (softplus(scale) + 1e-4)`, with standard normal noise, in the inputs' dtype.
///
/// A row is one position of the first dimension, and gets the same noise in any batch.
pub fn vae_sample<'a>(
    mean: impl Into<TensorRef<'a>>,
    scale: impl Into<TensorRef<'a>>,
    randomness: &Randomness,
) -> Result<Tensor> {
    vae_sample_with_noise(mean, scale, randomness).map(|(latents, _)| latents)
}

/// [`vae_sample`], and its noise as `f32`. The result's gradient is 1 by `mean`, and `noise * sigmoid(scale)` by `scale`.
pub fn vae_sample_with_noise<'a>(
    mean: impl Into<TensorRef<'a>>,
    scale: impl Into<TensorRef<'a>>,
    randomness: &Randomness,
) -> Result<(Tensor, Tensor)> {
    sample(mean.into(), scale.into(), randomness, InstructionSet::best())
}

/// The rows, and the elements in each.
pub(super) fn rows_of(mean: (DType, &[usize]), scale: (DType, &[usize])) -> Result<(usize, usize)> {
    check_float(mean.0)?;
    if scale != mean {
        let [expected, found] = [mean, scale].map(|(dtype, shape)| format!("{dtype}{shape:?}"));
        return Err(Error::mismatch("the scale", format!("the mean's {expected}"), found));
    }
    Ok(mean.1.split_first().map_or((1, 1), |(&rows, rest)| (rows, rest.iter().product())))
}

/// The noise of a row's elements `4 * block..4 * block + 4`.
#[inline(always)]
pub(super) fn noise_block(random: RowRandom, block: u64) -> [f32; 4] {
    let words = random.words(halves(block));
    let ([a, b], [c, d]) = (normal_pair(words[0], words[1]), normal_pair(words[2], words[3]));
    [a, b, c, d]
}

#[inline(always)]
pub(super) fn latent(mean: f32, scale: f32, noise: f32) -> f32 {
    let latent = noise.mul_add(softplus(scale) + LEAST_DEVIATION, mean);
    // Processors differ in which NaN they make.
    if latent.is_nan() { f32::from_bits(0x7fc0_0000) } else { latent }
}

pub(super) fn sample(
    mean: TensorRef,
    scale: TensorRef,
    randomness: &Randomness,
    instructions: InstructionSet,
) -> Result<(Tensor, Tensor)> {
    let (rows, width) = rows_of((mean.dtype, mean.shape), (scale.dtype, scale.shape))?;
    randomness.check_on_host(rows)?;
    let bytes = rows * width * size_of::<f32>();
    let (mut latents, mut noise) = (Buffer::for_overwrite(bytes)?, Buffer::for_overwrite(bytes)?);
    let pieces = latents.elements_mut().chunks_mut(PIECE).zip(noise.elements_mut().chunks_mut(PIECE));
    share_out(threads_for(4 * rows * width, None), (0..).step_by(PIECE).zip(pieces), |(start, (latents, noise))| {
        let (range, [means, scales]) = (start..start + noise.len(), &mut [Vec::new(), Vec::new()]);
        let (means, scales) = (mean.widened(range.clone(), means), scale.widened(range, scales));
        instructions.run(Piece { randomness, width, start, means, scales, latents, noise });
    });
    let latents = match mean.dtype {
        DType::F32 => Tensor::from_shared(DType::F32, mean.shape.into(), latents.freeze())?,
        dtype => Tensor::from_f32(latents.elements_mut(), dtype, mean.shape.into())?,
    };
    Ok((latents, Tensor::from_shared(DType::F32, mean.shape.into(), noise.freeze())?))
}

/// The elements from the flat index `start` on, which may lie in several rows.
struct Piece<'a> {
    randomness: &'a Randomness<'a>,
    width: usize,
    start: usize,
    means: &'a [f32],
    scales: &'a [f32],
    latents: &'a mut [f32],
    noise: &'a mut [f32],
}

impl Kernel for Piece<'_> {
    type Output = ();

    #[inline(always)]
    fn run(self, _: impl Lanes) {
        let (mut done, mut blocks) = (0, [[0.0; 4]; 64]);
        while done < self.noise.len() {
            let (row, place) = ((self.start + done) / self.width, (self.start + done) % self.width);
            let len = (4 * blocks.len() - place % 4).min(self.width - place).min(self.noise.len() - done);
            let random = self.randomness.of_row(Purpose::Noise, row);
            for (number, block) in blocks[..(place % 4 + len).div_ceil(4)].iter_mut().enumerate() {
                *block = noise_block(random, (place / 4 + number) as u64);
            }
            self.noise[done..][..len].copy_from_slice(&blocks.as_flattened()[place % 4..][..len]);
            done += len;
        }
        for (((out, &mean), &scale), &noise) in
            self.latents.iter_mut().zip(self.means).zip(self.scales).zip(&*self.noise)
        {
            *out = latent(mean, scale, noise);
        }
    }
}
