//! Kaldi's log-mel filterbank, and Whisper's, eight frames at a time.

mod fft;
mod mel;
mod samples;
mod standardize;
#[cfg(test)]
mod tests;
mod whisper;

use std::fmt;

use self::fft::Fft;
use self::mel::MelFilters;
use self::samples::{LOUDEST, check_samples, columns, stretch};
use self::standardize::standardize;
pub(crate) use self::whisper::WhisperMel;
use super::extent::check_rate;
use super::{StoredFeatures, owned};
use crate::error::{Error, Result};
use crate::simd::{F32x8, InstructionSet, Kernel, LANES, Lanes, splat};
use crate::tensor::{Buffer, DType, Tensor};

const PREEMPHASIS: f32 = 0.97;

/// Whose version of Kaldi's recipe is followed.
#[derive(Clone, Copy, PartialEq)]
enum Style {
    Fairseq2,
    /// Frames are centred on their shifts, so they pass the clip's ends; and the filters stop 400 Hz short.
    Lhotse,
    /// Differs from fairseq2's only in what it divides a nearly constant bin by.
    Transformers,
}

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
    style: Style,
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
        Self::in_style(options, Style::Fairseq2)
    }

    /// Lhotse's `Fbank`, for clips of one window or more.
    pub(crate) fn lhotse(sample_rate: u32, num_mel_bins: usize) -> Result<Self> {
        let options = FbankOptions { sample_rate, num_mel_bins, waveform_scale: 1.0, standardize: false };
        Self::in_style(&options, Style::Lhotse)
    }

    /// transformers' `SeamlessM4TFeatureExtractor` at 16 kHz, before it joins frames.
    pub(crate) fn w2v_bert(num_mel_bins: usize) -> Result<Self> {
        Self::in_style(&FbankOptions { num_mel_bins, ..Default::default() }, Style::Transformers)
    }

    fn in_style(options: &FbankOptions, style: Style) -> Result<Self> {
        let &FbankOptions { sample_rate, waveform_scale, .. } = options;
        check_rate(sample_rate).map_err(Error::invalid)?;
        if !waveform_scale.is_normal() {
            return Err(Error::mismatch("the waveform's scale", "a finite number other than 0", waveform_scale));
        }
        // Kaldi truncates in `f32`, and Lhotse in `f64`.
        let ([len, shift], margin) = match style {
            Style::Lhotse => ([0.025, 0.01].map(|seconds| (f64::from(sample_rate) * seconds) as usize), 400.0),
            _ => ([25.0, 10.0].map(|milliseconds| (sample_rate as f32 * 0.001 * milliseconds) as usize), 0.0),
        };
        let hann = |index: usize| 0.5 - 0.5 * (std::f64::consts::TAU * index as f64 / (len - 1) as f64).cos();
        Ok(Self {
            options: options.clone(),
            style,
            window: (0..len).map(|index| hann(index).powf(0.85) as f32 * waveform_scale).collect(),
            shift,
            fft: Fft::new(len.next_power_of_two()),
            mel: MelFilters::kaldi(options.num_mel_bins, sample_rate, len.next_power_of_two(), margin)?,
            instructions: InstructionSet::best(),
        })
    }

    pub(crate) fn options(&self) -> &FbankOptions {
        &self.options
    }

    /// How many frames so many samples give.
    pub fn frames(&self, samples: usize) -> usize {
        samples.checked_sub(self.window.len()).map_or(0, |rest| 1 + (rest + self.overhang()) / self.shift)
    }

    /// The fewest samples that give `frames`, which is at least 1.
    pub(crate) fn least_samples(&self, frames: u64) -> u64 {
        self.window.len() as u64 + ((frames - 1) * self.shift as u64).saturating_sub(self.overhang() as u64)
    }

    /// How far the first frame starts before the clip.
    fn lead(&self) -> usize {
        if self.style == Style::Lhotse { (self.window.len() - self.shift) / 2 } else { 0 }
    }

    /// How far the frames may pass the clip, at both ends together.
    fn overhang(&self) -> usize {
        if self.style == Style::Lhotse { self.window.len() - self.shift.div_ceil(2) } else { 0 }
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

    /// Does to features that were computed elsewhere what it does to its own, once it has their logarithms.
    pub(crate) fn finish_stored(&self, stored: &StoredFeatures, dtype: DType) -> Result<Tensor> {
        let (mut features, bins) = (owned(stored.values[..].into())?, self.mel.count());
        if stored.bins != bins {
            return Err(Error::mismatch("the bins of its features", bins, stored.bins));
        }
        self.standardize(&mut features);
        Tensor::from_f32(&features, dtype, vec![features.len() / bins, bins])
    }

    /// Where the options ask for that.
    #[inline(always)]
    fn standardize(&self, features: &mut [f32]) {
        if self.options.standardize && !features.is_empty() {
            let deviation: fn(f64) -> f64 = match self.style {
                Style::Transformers => |variance| (variance + 1e-7).sqrt(),
                _ => |variance| variance.sqrt().max(1e-5),
            };
            standardize(features, self.mel.count(), deviation);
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
            *block = columns(s, &rows, number * LANES);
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
        let mut spare = Vec::new();
        for (group, rows) in features.chunks_mut(LANES * bins).enumerate() {
            let (start, frames) = ((group * LANES * fbank.shift) as isize - fbank.lead() as isize, rows.len() / bins);
            let len = (frames - 1) * fbank.shift + fbank.window.len();
            fbank.load_frames(s, stretch(samples, start, len, mirrored, &mut spare), frames, signal);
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
        fbank.standardize(features);
        Ok(())
    }
}

/// The sample at an end is repeated. A clip with frames is a window long, so one reflection is enough.
fn mirrored(samples: &[f32], index: isize) -> f32 {
    samples[if index < 0 { -1 - index } else { 2 * samples.len() as isize - 1 - index } as usize]
}
