//! The `whisper` output. A row holds little more than the frames that its audio touches, and a batch has all 3000.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::maker::{Context, Features, Frames, Maker};
use crate::audio::WhisperMel;
use crate::error::{Error, Result};
use crate::table::Cell;
use crate::tensor::{DType, Tensor, Value};
use crate::timing::{Stage, in_stage};

const FRAMES: usize = WhisperMel::FRAMES;

/// Whisper's log-mel spectrogram, as `[rows, bins, 3000]`. For 16 kHz only; a clip over 30 s is left out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct WhisperOutput {
    /// 80, or 128 for the models that take so many: 80.
    pub bins: usize,
    /// `F32`, `F16` or `BF16`: `F32`.
    #[serde(with = "super::maker::dtype")]
    pub dtype: DType,
}

impl Default for WhisperOutput {
    fn default() -> Self {
        Self { bins: 80, dtype: DType::F32 }
    }
}

impl WhisperOutput {
    pub(super) fn maker(&self, context: &Context) -> Result<Box<dyn Maker>> {
        let &Self { bins, dtype } = self;
        if context.stereo {
            return Err(Error::mismatch("`channels` for Whisper", "mean or first", 2));
        }
        if context.sample_rate != WhisperMel::SAMPLE_RATE {
            return Err(Error::mismatch("`sample_rate` for Whisper", WhisperMel::SAMPLE_RATE, context.sample_rate));
        }
        // A wrong dtype is refused here, or it would make every row bad.
        Tensor::from_f32(&[], dtype, vec![0])?;
        Ok(Box::new(WhisperMaker { mel: WhisperMel::new(bins)?, bins, dtype }))
    }
}

struct WhisperMaker {
    mel: WhisperMel,
    bins: usize,
    dtype: DType,
}

impl WhisperMaker {
    /// A row's `[bins, frames]` start, and its length.
    fn parts<'a>(&self, value: &'a Value) -> Option<(&'a Tensor, i64)> {
        let (start, length) = (value.get("features")?.as_tensor()?, value.get("length")?.as_int()?);
        let &[bins, frames @ 1..=FRAMES] = start.shape() else { return None };
        let fits = (bins, start.dtype()) == (self.bins, self.dtype) && (0..=frames as i64).contains(&length);
        fits.then_some((start, length))
    }

    fn checked_parts<'a>(&self, value: &'a Value) -> Result<(&'a Tensor, i64)> {
        let &Self { bins, dtype, .. } = self;
        let refused = || Error::invalid(format!("a stored row is not Whisper's features of {bins} bins in {dtype}"));
        self.parts(value).ok_or_else(refused)
    }
}

impl Maker for WhisperMaker {
    fn identity(&self) -> String {
        format!("whisper 1 bins={} dtype={}", self.bins, self.dtype)
    }

    fn samples(&self) -> RangeInclusive<u64> {
        1..=WhisperMel::SAMPLES as u64
    }

    fn make(&self, _: &[Cell], samples: &[f32]) -> Result<Value> {
        let start = in_stage(Stage::Features, || self.mel.compute(samples, self.dtype))?;
        let length = WhisperMel::frames(samples.len()) as i64;
        Ok(Value::dict([("features", start.into()), ("length", length.into())]))
    }

    fn collate(&self, values: &[&Value]) -> Result<Vec<(&'static str, Value)>> {
        let &Self { bins, dtype, .. } = self;
        let (starts, lengths): (Vec<&Tensor>, Vec<i64>) =
            values.iter().map(|value| self.checked_parts(value)).collect::<Result<_>>()?;
        let batch = Tensor::build(dtype, vec![starts.len(), bins, FRAMES], |out| match dtype {
            DType::F32 => extend::<u32>(&starts, out.elements_mut()),
            _ => extend::<u16>(&starts, out.elements_mut()),
        })?;
        Ok(vec![("", batch.into()), ("_lengths", Tensor::vector(lengths).into())])
    }

    fn features(&self) -> Option<&dyn Features> {
        Some(self)
    }
}

impl Features for WhisperMaker {
    fn frames(&self, value: &Value) -> Result<Frames> {
        let (start, length) = self.checked_parts(value)?;
        let (by_bin, stored) = (start.to_f32_vec()?, start.shape()[1]);
        let values = (0..length as usize).flat_map(|frame| by_bin[frame..].iter().step_by(stored).copied());
        Ok(Frames { values: values.collect(), bins: self.bins })
    }

    fn with_frames(&self, value: &Value, frames: Frames) -> Result<Value> {
        let (start, length) = self.checked_parts(value)?;
        let mut by_bin = start.to_f32_vec()?;
        for (bin, stored) in by_bin.chunks_exact_mut(start.shape()[1]).enumerate() {
            stored.iter_mut().zip(frames.values.chunks_exact(self.bins)).for_each(|(old, frame)| *old = frame[bin]);
        }
        let start = Tensor::from_f32(&by_bin, self.dtype, start.shape().into())?;
        Ok(Value::dict([("features", start.into()), ("length", length.into())]))
    }
}

/// Copies each bin of each row, and repeats its last frame to the end. `T` is as wide as an element.
fn extend<T: bytemuck::Pod>(starts: &[&Tensor], out: &mut [T]) {
    let bins = starts.iter().flat_map(|start| bytemuck::cast_slice::<_, T>(start.as_bytes()).chunks(start.shape()[1]));
    for (bin, out) in bins.zip(out.chunks_exact_mut(FRAMES)) {
        let (given, rest) = out.split_at_mut(bin.len());
        given.copy_from_slice(bin);
        rest.fill(bin[bin.len() - 1]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MONO: Context = Context { sample_rate: 16_000, stereo: false };

    #[test]
    fn a_small_row_fills_thirty_seconds() {
        for dtype in [DType::F32, DType::F16, DType::BF16] {
            let maker = WhisperOutput { bins: 80, dtype }.maker(&MONO).unwrap();
            let rows = [vec![0.0; 161], vec![0.5; 16_000]].map(|samples| maker.make(&[], &samples).unwrap());
            assert_eq!(rows[1].get("features").unwrap().as_tensor().unwrap().shape(), [80, 104]);
            let batch = maker.collate(&[&rows[0], &rows[1]]).unwrap();
            assert_eq!(batch[1], ("_lengths", Tensor::vector(vec![2i64, 100]).into()));
            let features = batch[0].1.as_tensor().unwrap();
            assert_eq!((features.dtype(), features.shape()), (dtype, &[2, 80, 3000][..]));
            let [silent, loud] = [0, 1].map(|row| features.row(row).unwrap().to_f32_vec().unwrap());
            assert!(silent.iter().all(|value| (value + 1.5).abs() < 1e-6));
            let floor = loud.iter().copied().fold(f32::MIN, f32::max) - 2.0;
            assert!(loud.chunks(3000).flat_map(|bin| &bin[102..]).all(|value| (value - floor).abs() < 1e-2));
        }
    }

    #[test]
    fn other_values_and_settings_are_refused() {
        let maker = WhisperOutput::default().maker(&MONO).unwrap();
        assert_eq!(maker.identity(), "whisper 1 bins=80 dtype=float32");
        let row = |bins: usize, frames: usize, dtype, length: i64| {
            let start = Tensor::from_f32(&vec![0.0; bins * frames], dtype, vec![bins, frames]).unwrap();
            Value::dict([("features", start.into()), ("length", length.into())])
        };
        assert!(maker.collate(&[&row(80, 8, DType::F32, 8)]).is_ok());
        for (bins, frames, length) in [(81, 8, 1), (80, 0, 0), (80, 3001, 1), (80, 8, 9), (80, 8, -1)] {
            assert!(maker.collate(&[&row(bins, frames, DType::F32, length)]).is_err());
        }
        assert!(maker.collate(&[&row(80, 8, DType::F16, 1)]).is_err() && maker.collate(&[&Value::None]).is_err());
        assert!(WhisperOutput { bins: 80, dtype: DType::I16 }.maker(&MONO).is_err());
        for context in [Context { stereo: true, ..MONO }, Context { sample_rate: 8_000, ..MONO }] {
            assert!(WhisperOutput::default().maker(&context).is_err());
        }
    }
}
