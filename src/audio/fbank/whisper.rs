//! Whisper's log-mel spectrogram of a clip that is padded with silence to 30 s.

use std::f32::consts::{LN_10, LOG10_E};
use std::f64::consts::TAU;

use super::fft::Fft;
use super::mel::MelFilters;
use super::samples::{LOUDEST, check_samples, columns, stretch};
use crate::error::{Error, Result};
use crate::simd::{F32x8, InstructionSet, Kernel, LANES, Lanes, splat};
use crate::tensor::{Buffer, DType, Tensor};

const WINDOW: usize = 400;
const SHIFT: usize = 160;
const LEAST_ENERGY: f32 = 1e-10;
/// What is further than this below the clip's peak is raised: eight powers of ten.
const DEPTH: f32 = 8.0 * LN_10;

pub(crate) struct WhisperMel {
    window: [f32; WINDOW],
    fft: Fft,
    mel: MelFilters,
    pub(super) instructions: InstructionSet,
}

impl WhisperMel {
    pub(crate) const SAMPLE_RATE: u32 = 16_000;
    pub(crate) const FRAMES: usize = 3000;
    pub(crate) const SAMPLES: usize = Self::FRAMES * SHIFT;

    pub(crate) fn new(bins: usize) -> Result<Self> {
        if !matches!(bins, 80 | 128) {
            return Err(Error::mismatch("Whisper's bins", "80 or 128", bins));
        }
        Ok(Self {
            window: std::array::from_fn(|index| (0.5 - 0.5 * (TAU * index as f64 / WINDOW as f64).cos()) as f32),
            fft: Fft::new(WINDOW),
            mel: MelFilters::slaney(bins, Self::SAMPLE_RATE, WINDOW, LEAST_ENERGY),
            instructions: InstructionSet::best(),
        })
    }

    /// How many frames are centred on one of so many samples.
    pub(crate) fn frames(samples: usize) -> usize {
        samples.div_ceil(SHIFT)
    }

    /// The start of the spectrogram, as `[bins, frames]`. Each frame that is left out equals the last that is given.
    pub(crate) fn compute(&self, samples: &[f32], dtype: DType) -> Result<Tensor> {
        if samples.len() > Self::SAMPLES {
            let expected = format!("at most {} (30 s)", Self::SAMPLES);
            return Err(Error::mismatch("the samples in a clip for Whisper", expected, samples.len()));
        }
        let touched = (samples.len() + WINDOW / 2).div_ceil(SHIFT);
        let shape = vec![self.mel.count(), (touched + 1).next_multiple_of(LANES).min(Self::FRAMES)];
        let mut features = Buffer::for_overwrite(shape[0] * shape[1] * size_of::<f32>())?;
        let groups = features.elements_mut::<f32>().as_chunks_mut().0;
        self.instructions.run(Clip { whisper: self, samples, features: groups })?;
        match dtype {
            DType::F32 => Tensor::from_shared(dtype, shape, features.freeze()),
            _ => Tensor::from_f32(features.elements_mut(), dtype, shape),
        }
    }

    /// Fills `signal` with the eight frames of `samples`, ready for the transform.
    #[inline(always)]
    fn load_frames(&self, s: impl Lanes, samples: &[f32], signal: &mut [F32x8]) {
        let mut rows = [samples; LANES];
        for (lane, row) in rows.iter_mut().enumerate() {
            *row = &samples[lane * SHIFT..][..WINDOW];
        }
        let blocks = signal.as_chunks_mut::<LANES>().0.iter_mut().zip(self.window.as_chunks::<LANES>().0);
        for (number, (block, weights)) in blocks.enumerate() {
            let columns = columns(s, &rows, number * LANES);
            for index in 0..LANES {
                block[index] = s.mul(columns[index], splat(weights[index]));
            }
        }
    }
}

/// Silence follows the clip up to 30 s, and all that is reflected about its first and last samples.
fn padding(samples: &[f32], index: isize) -> f32 {
    let index = index.unsigned_abs();
    samples.get(index.min(2 * (WhisperMel::SAMPLES - 1) - index)).copied().unwrap_or(0.0)
}

struct Clip<'a> {
    whisper: &'a WhisperMel,
    samples: &'a [f32],
    /// For each bin, its frames in groups. With a frame to a lane, that needs no transposing.
    features: &'a mut [[f32; LANES]],
}

impl Kernel for Clip<'_> {
    type Output = Result<()>;

    #[inline(always)]
    fn run(self, s: impl Lanes) -> Result<()> {
        let Self { whisper, samples, features } = self;
        check_samples(samples, LOUDEST)?;
        let (bins, groups) = (whisper.mel.count(), features.len() / whisper.mel.count());
        let mut scratch = vec![splat(0.0); WINDOW + (WINDOW / 2 + 1) + bins];
        let (signal, rest) = scratch.split_at_mut(WINDOW);
        let (power, energies) = rest.split_at_mut(WINDOW / 2 + 1);
        let (mut spare, mut peaks) = (Vec::new(), splat(f32::MIN));
        for group in 0..groups {
            let start = (group * LANES * SHIFT) as isize - (WINDOW / 2) as isize;
            whisper.load_frames(s, stretch(samples, start, (LANES - 1) * SHIFT + WINDOW, padding, &mut spare), signal);
            whisper.fft.power(s, signal.as_chunks_mut().0, power);
            whisper.mel.log_energies(s, power, energies);
            for (bin, &energy) in energies.iter().enumerate() {
                features[bin * groups + group] = energy.0;
                peaks = s.max(peaks, energy);
            }
        }
        let floor = splat(peaks.0.into_iter().fold(f32::MIN, f32::max) - DEPTH);
        for values in features {
            *values = s.mul_add(s.max(F32x8(*values), floor), splat(LOG10_E / 4.0), splat(1.0)).0;
        }
        Ok(())
    }
}
