//! Kaldi's log-mel filterbank, eight frames at a time.

mod fft;
mod mel;
#[cfg(test)]
mod tests;

use std::fmt;

use self::fft::Fft;
use self::mel::MelFilters;
use super::check_rate;
use crate::error::{Error, Result};
use crate::simd::{F32x8, InstructionSet, Kernel, LANES, Lanes, splat};
use crate::tensor::{Buffer, DType, Tensor};

const PREEMPHASIS: f32 = 0.97;
/// Keeps silence and single frames finite when they are standardised.
const LEAST_DEVIATION: f64 = 1e-5;
/// Past this, a scaled sample could overflow the power spectrum.
const LOUDEST: f32 = 1e12;

/// How [`Fbank`] computes. The defaults are SeamlessM4T's.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct FbankOptions {
    /// The rate of the samples, in hertz: 16,000.
    pub sample_rate: u32,
    /// Features in a frame: 80.
    pub num_mel_bins: usize,
    /// What samples are multiplied by first: 32,768.
    pub waveform_scale: f32,
    /// Whether each bin is brought to mean 0 and deviation 1 over the clip: yes.
    pub standardize: bool,
}

impl Default for FbankOptions {
    fn default() -> Self {
        Self { sample_rate: 16_000, num_mel_bins: 80, waveform_scale: 32_768.0, standardize: true }
    }
}

/// Kaldi's log-mel filterbank as fairseq2 sets it up: 25 ms Povey windows every 10 ms, with no dither.
///
/// ```
/// use rankwise::{DType, speech::Fbank};
///
/// let one_second: Vec<f32> = (0..16_000).map(|sample| (sample as f32 * 0.1).sin()).collect();
/// let features = Fbank::new(&Default::default())?.compute(&one_second, DType::F16)?;
/// assert_eq!(features.shape(), [98, 80]);
/// # Ok::<(), rankwise::Error>(())
/// ```
#[derive(Clone)]
pub struct Fbank {
    options: FbankOptions,
    /// With the waveform's scale folded in.
    window: Vec<f32>,
    shift: usize,
    fft: Fft,
    mel: MelFilters,
    instructions: InstructionSet,
}

impl Fbank {
    /// Works out the window and the filters.
    pub fn new(options: &FbankOptions) -> Result<Self> {
        let &FbankOptions { sample_rate, waveform_scale, .. } = options;
        check_rate(sample_rate).map_err(Error::invalid)?;
        if !waveform_scale.is_normal() {
            return Err(Error::mismatch("the waveform's scale", "a finite number other than 0", waveform_scale));
        }
        // Truncated in `f32`, as Kaldi does.
        let [len, shift] = [25.0, 10.0].map(|milliseconds| (sample_rate as f32 * 0.001 * milliseconds) as usize);
        let hann = |index: usize| 0.5 - 0.5 * (std::f64::consts::TAU * index as f64 / (len - 1) as f64).cos();
        Ok(Self {
            options: options.clone(),
            window: (0..len).map(|index| hann(index).powf(0.85) as f32 * waveform_scale).collect(),
            shift,
            fft: Fft::new(len.next_power_of_two()),
            mel: MelFilters::new(options.num_mel_bins, sample_rate, len.next_power_of_two())?,
            instructions: InstructionSet::best(),
        })
    }

    /// How many frames so many samples give.
    pub fn frames(&self, samples: usize) -> usize {
        samples.checked_sub(self.window.len()).map_or(0, |rest| 1 + rest / self.shift)
    }

    /// The fewest samples that give `frames`, which is at least 1.
    pub(crate) fn least_samples(&self, frames: u64) -> u64 {
        self.window.len() as u64 + (frames - 1) * self.shift as u64
    }

    /// The `[frames, bins]` features of mono `samples`, whose full scale is 1, as `F32`, `F16` or `BF16`.
    pub fn compute(&self, samples: &[f32], dtype: DType) -> Result<Tensor> {
        let shape = vec![self.frames(samples.len()), self.mel.count()];
        let mut features = Buffer::for_overwrite(shape[0] * shape[1] * size_of::<f32>())?;
        self.instructions.run(Clip { fbank: self, samples, features: features.elements_mut() })?;
        match dtype {
            DType::F32 => Tensor::from_shared(dtype, shape, features.freeze()),
            _ => Tensor::from_f32(features.elements_mut(), dtype, shape),
        }
    }

    /// Fills `signal` with eight frames, ready for the transform. The last frame repeats where there are fewer.
    #[inline(always)]
    fn load_frames(&self, s: impl Lanes, samples: &[f32], frames: usize, signal: &mut [F32x8]) {
        let len = self.window.len();
        let mut rows = [samples; LANES];
        for (lane, row) in rows.iter_mut().enumerate() {
            *row = &samples[lane.min(frames - 1) * self.shift..][..len];
        }
        let (frame, padding) = signal.split_at_mut(len);
        let (blocks, rest) = frame.as_chunks_mut::<LANES>();
        let mut sums = [splat(0.0); 2];
        for (number, block) in blocks.iter_mut().enumerate() {
            let mut square = [splat(0.0); LANES];
            for lane in 0..LANES {
                square[lane].0.copy_from_slice(&rows[lane][number * LANES..][..LANES]);
            }
            *block = s.transpose(square);
            for (index, &column) in block.iter().enumerate() {
                sums[index % 2] = s.add(sums[index % 2], column);
            }
        }
        for (index, column) in (len - rest.len()..).zip(rest) {
            *column = F32x8(rows.map(|row| row[index]));
            sums[0] = s.add(sums[0], *column);
        }
        let mean = s.div(s.add(sums[0], sums[1]), splat(len as f32));
        let mut previous = s.sub(frame[0], mean);
        for (sample, &weight) in frame.iter_mut().zip(&self.window) {
            let centred = s.sub(*sample, mean);
            *sample = s.mul(s.neg_mul_add(splat(PREEMPHASIS), previous, centred), splat(weight));
            previous = centred;
        }
        padding.fill(splat(0.0));
    }
}

impl fmt::Debug for Fbank {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Fbank").field(&self.options).finish()
    }
}

struct Clip<'a> {
    fbank: &'a Fbank,
    samples: &'a [f32],
    features: &'a mut [f32],
}

impl Kernel for Clip<'_> {
    type Output = Result<()>;

    #[inline(always)]
    fn run(self, s: impl Lanes) -> Result<()> {
        let Self { fbank, samples, features } = self;
        check_samples(samples, LOUDEST / fbank.options.waveform_scale.abs().max(1.0))?;
        let (size, bins) = (fbank.window.len().next_power_of_two(), fbank.mel.count());
        let mut scratch = vec![splat(0.0); size + (size / 2 + 1) + bins.next_multiple_of(LANES)];
        let (signal, rest) = scratch.split_at_mut(size);
        let (power, energies) = rest.split_at_mut(size / 2 + 1);
        for (group, rows) in features.chunks_mut(LANES * bins).enumerate() {
            fbank.load_frames(s, &samples[group * LANES * fbank.shift..], rows.len() / bins, signal);
            fbank.fft.power(s, signal.as_chunks_mut().0, power);
            fbank.mel.log_energies(s, power, energies);
            for (block, &energies) in energies.as_chunks().0.iter().enumerate() {
                for (row, values) in rows.chunks_exact_mut(bins).zip(&s.transpose(energies)) {
                    let row = &mut row[block * LANES..];
                    match row.first_chunk_mut() {
                        Some(whole) => *whole = values.0,
                        None => row.copy_from_slice(&values.0[..bins % LANES]),
                    }
                }
            }
        }
        if fbank.options.standardize && !features.is_empty() {
            standardize(features, bins);
        }
        Ok(())
    }
}

#[inline(always)]
fn check_samples(samples: &[f32], limit: f32) -> Result<()> {
    // Magnitudes order as their bits do, with NaN above all; an integer maximum vectorises.
    let mut loudest = 0;
    for sample in samples {
        loudest = loudest.max(sample.abs().to_bits());
    }
    match f32::from_bits(loudest) {
        loudest if loudest <= limit => Ok(()),
        loudest => Err(Error::invalid(format!("a sample is not finite or far past full scale ({loudest:e})"))),
    }
}

/// Sums are taken about the first frame, so that a constant bin comes out as exactly zero.
#[inline(always)]
fn standardize(features: &mut [f32], bins: usize) {
    let frames = (features.len() / bins) as f64;
    let (mut sums, mut squares) = (vec![0f64; bins], vec![0f64; bins]);
    for row in features.chunks_exact(bins) {
        for bin in 0..bins {
            let offset = f64::from(row[bin] - features[..bins][bin]);
            sums[bin] += offset;
            squares[bin] += offset * offset;
        }
    }
    let (mut means, mut gains) = (vec![0f32; bins], vec![0f32; bins]);
    for bin in 0..bins {
        let variance = (squares[bin] - sums[bin] * sums[bin] / frames).max(0.0) / (frames - 1.0).max(1.0);
        means[bin] = (f64::from(features[bin]) + sums[bin] / frames) as f32;
        gains[bin] = variance.sqrt().max(LEAST_DEVIATION).recip() as f32;
    }
    for row in features.chunks_exact_mut(bins) {
        for bin in 0..bins {
            row[bin] = (row[bin] - means[bin]) * gains[bin];
        }
    }
}
