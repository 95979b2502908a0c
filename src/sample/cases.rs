//! Inputs on which every path must give the scalar rule's bits. The tests and `doctor --gpu` share them.

use super::randomness::Purpose;
use super::vae::{latent, noise_block};
use super::{PerRow, Randomness, Sampler, reference};
use crate::error::{Error, Result};
use crate::rng::Stream;
use crate::tensor::{DType, Tensor, TensorRef};

const DTYPES: [DType; 3] = [DType::F32, DType::F16, DType::BF16];
const VOCABULARIES: [usize; 11] = [1, 2, 7, 33, 256, 1_000, 2_048, 4_097, 8_193, 50_257, 262_145];
/// The kinds of row in each input; those after the first eight are refused, and only small inputs have them.
const KINDS: usize = 12;

/// One of the ways to sample.
pub(super) trait Path {
    /// Per-row parameters are on the host. A row that fails has its fault for tokens.
    fn tokens(&self, sampler: &Sampler, input: &Tensor, randomness: &Randomness) -> Result<Tensor>;

    fn latents_and_noise(&self, mean: &Tensor, scale: &Tensor, randomness: &Randomness) -> Result<(Tensor, Tensor)>;
}

/// The lowest `count` of the bits, as a number below 1.
fn uniform(bits: u64, count: u32) -> f32 {
    (bits % (1 << count)) as f32 / (1 << count) as f32
}

/// Random, tied, one-hot, flat, tiny, huge, masked and widely spread rows; then the four ways to be refused.
fn row(kind: usize, len: usize, dtype: DType, logits: bool, random: &mut Stream) -> Vec<f32> {
    let (tiniest, hugest) = match dtype {
        DType::F16 => (6e-8, 65_000.0),
        DType::BF16 => (1e-40, 3e38),
        _ => (1e-45, 3e38),
    };
    let (special, nothing) = (random.below(len as u64) as usize, if logits { f32::NEG_INFINITY } else { -0.0 });
    let value = |place: usize| {
        let bits = random.next_u64();
        let (draw, sign) = (uniform(bits, 24), if logits && bits >> 63 == 0 { -1.0 } else { 1.0 });
        let bell = 6.0 * (draw + uniform(bits >> 24, 19) + uniform(bits >> 43, 19)) - 9.0;
        match (kind, place == special) {
            (1, _) => sign * (4.0 * draw).floor(),
            (2, false) | (11, _) => nothing,
            (3, _) => 0.1,
            (4, _) => sign * tiniest * (1.0 + 900.0 * draw),
            (5, _) => sign * hugest * draw,
            (6, false) if draw < 0.9 => nothing,
            (7, _) => sign * f32::min(hugest, f32::from_bits(bits as u32 % 0x7f00_0000)),
            (8, true) => -f32::NAN,
            (9, true) => f32::INFINITY,
            (10, true) => -1.0,
            _ if logits => bell,
            _ => super::math::exp2(bell - 9.0),
        }
    };
    (0..len).map(value).collect()
}

pub(super) fn input(rows: usize, len: usize, dtype: DType, logits: bool, kinds: usize) -> Result<Tensor> {
    let mut random = Stream::new(0, &[len as u64]);
    let values: Vec<_> = (0..rows).map(|place| row(place % kinds, len, dtype, logits, &mut random)).collect();
    Tensor::from_f32(&values.concat(), dtype, vec![rows, len])
}

pub(super) fn tokens_by_rule(sampler: &Sampler, input: &Tensor, randomness: &Randomness) -> Result<Tensor> {
    let batch = sampler.batch(input.dtype(), input.shape())?;
    let (mut tokens, mut widened) = (vec![0; batch.rows * sampler.draws], Vec::new());
    for (row, tokens) in tokens.chunks_exact_mut(sampler.draws).enumerate() {
        let values = TensorRef::from(input).widened(row * batch.vocabulary..(row + 1) * batch.vocabulary, &mut widened);
        let random = randomness.of_row(Purpose::Tokens, row);
        let bits = |draw, attempt| random.bits(draw, attempt);
        if let Err(fault) = reference::sample_row(values, &sampler.settings(row), bits, tokens) {
            tokens.fill(fault as i64);
        }
    }
    Tensor::from_vec(tokens, &batch.tokens_shape)
}

fn latents_by_rule(mean: &Tensor, scale: &Tensor, randomness: &Randomness) -> Result<(Tensor, Tensor)> {
    let (means, scales, width) = (mean.to_f32_vec()?, scale.to_f32_vec()?, mean.shape()[1]);
    let noise_at = |index: usize| {
        let (random, place) = (randomness.of_row(Purpose::Noise, index / width), index % width);
        noise_block(random, place as u64 / 4)[place % 4]
    };
    let noise: Vec<f32> = (0..means.len()).map(noise_at).collect();
    let latents: Vec<f32> = (0..means.len()).map(|index| latent(means[index], scales[index], noise[index])).collect();
    Ok((Tensor::from_f32(&latents, mean.dtype(), mean.shape().into())?, Tensor::from_vec(noise, mean.shape())?))
}

/// Compares each of `paths` with the rule, and returns the number of cases. `alive` is called between them.
pub(super) fn compare(paths: &[(&str, &dyn Path)], alive: &dyn Fn() -> Result<()>) -> Result<u64> {
    let temperatures = [0.7, 0.0, 1.0, 1e-30, 1e-3, 1e30, 2.0, 50.0, 1.0, f32::NAN, 1.0, 1.0];
    let (ks, ps) = (
        [3, 1, 9, 2, 40, u32::MAX, 700, 5, 0, 1, 1, 1],
        [0.5, 0.0, 1.0, 0.3, 0.01, 0.9, 0.1, 0.99, 1.0, 1.0, 1.5, 1.0],
    );
    let ids: Vec<u64> = (0..KINDS as u64).map(|row| row.wrapping_mul(0x9e37_79b9_7f4a_7c15)).collect();
    let mut cases = 0;
    for (number, len) in VOCABULARIES.into_iter().enumerate() {
        let (rows, small) = if len < 10_000 { (KINDS, true) } else { (8, false) };
        let samplers = [
            Sampler::weights().draws(3, true),
            Sampler::weights().draws(len.min(if len <= 256 { 256 } else { 5 }), false),
            Sampler::weights().top_k(250),
            Sampler::weights().top_p(0.9),
            Sampler::weights().top_p(0.02),
            Sampler::weights().top_k(&ks[..rows]).top_p(&ps[..rows]).draws(2, true),
            Sampler::logits(1.0),
            Sampler::logits(0.8).top_k(50).top_p(0.95),
            Sampler::logits(PerRow::Each(&temperatures[..rows])).top_p(&ps[..rows]),
            Sampler::logits(4.0).top_k(400).top_p(0.05).draws(2, true),
        ];
        for (turn, dtype) in DTYPES.into_iter().enumerate() {
            let inputs = [input(rows, len, dtype, false, rows)?, input(rows, len, dtype, true, rows)?];
            // Large inputs take each sampler in one dtype.
            for (_, sampler) in samplers.iter().enumerate().filter(|(place, _)| small || (place + number) % 3 == turn) {
                cases += 1;
                let randomness = Randomness::new(u64::MAX - cases).step(cases << 31);
                let randomness = if cases % 2 == 0 {
                    randomness.row_ids(&ids[..rows]).step(&ids[..rows])
                } else {
                    randomness.first_row_id(u64::MAX)
                };
                let input = &inputs[usize::from(sampler.temperature.is_some())];
                let expected = tokens_by_rule(sampler, input, &randomness)?;
                for (name, path) in paths {
                    let found = alive().and_then(|()| path.tokens(sampler, input, &randomness))?;
                    let mut pairs = expected.as_slice::<i64>()?.iter().zip(found.as_slice::<i64>()?).enumerate();
                    if let Some((place, (expected, found))) = pairs.find(|(_, (expected, found))| expected != found) {
                        let what =
                            format!("{name}'s token in row {} of {input:?} with {sampler:?}", place / sampler.draws);
                        return Err(Error::mismatch(what, expected, found));
                    }
                }
            }
            if small {
                cases += 1;
                let ([mean, scale], randomness) =
                    (&inputs, Randomness::new(cases).row_ids(&ids[..rows]).step(&ids[..rows]));
                let expected = latents_by_rule(mean, scale, &randomness)?;
                for (name, path) in paths {
                    if path.latents_and_noise(mean, scale, &randomness)? != expected {
                        return Err(Error::invalid(format!("{name}'s vae_sample of {mean:?} differs from the rule's")));
                    }
                }
            }
        }
    }
    Ok(cases)
}

impl Path for crate::simd::InstructionSet {
    fn tokens(&self, sampler: &Sampler, input: &Tensor, randomness: &Randomness) -> Result<Tensor> {
        super::cpu::sample(sampler, input.into(), randomness, *self)
    }

    fn latents_and_noise(&self, mean: &Tensor, scale: &Tensor, randomness: &Randomness) -> Result<(Tensor, Tensor)> {
        super::vae::sample(mean.into(), scale.into(), randomness, *self)
    }
}
