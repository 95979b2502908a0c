//! The `fbank` output: Kaldi's log-mel filterbank, as three families of models expect it.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::maker::{Context, Features, Frames, Maker};
use crate::audio::{Fbank, FbankOptions, StoredFeatures};
use crate::error::{Error, Result};
use crate::table::Cell;
use crate::tensor::{DType, Tensor, Value};
use crate::timing::{Stage, in_stage};

/// Log-mel filterbank features, from 25 ms windows every 10 ms.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct FbankOutput {
    /// Whose features these are: SeamlessM4T's.
    pub preset: FbankPreset,
    /// Features in a frame: 80.
    pub bins: usize,
    /// `F32`, `F16` or `BF16`: `F32`.
    #[serde(with = "super::maker::dtype")]
    pub dtype: DType,
}

impl Default for FbankOutput {
    fn default() -> Self {
        Self { preset: FbankPreset::default(), bins: 80, dtype: DType::F32 }
    }
}

/// The library whose features an [`FbankOutput`] gives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FbankPreset {
    /// fairseq2's, as SeamlessM4T is trained: `[rows, frames, bins]`, standardised over each clip, and padded with 0.
    #[default]
    Seamless,
    /// Lhotse's `Fbank`: `[rows, frames, bins]`, not standardised, and padded with ln 1e-10.
    Lhotse,
    /// transformers' `SeamlessM4TFeatureExtractor` as w2v-BERT sets it up: `[rows, frames / 2, 2 × bins]`, standardised
    /// over each clip, and padded with 1. For 16 kHz only.
    W2vBert,
}

impl FbankOutput {
    pub(super) fn maker(&self, context: &Context) -> Result<Box<dyn Maker>> {
        let (&Self { preset, bins, dtype }, sample_rate) = (self, context.sample_rate);
        if context.stereo {
            return Err(Error::mismatch("`channels` for fbank features", "mean or first", 2));
        }
        let (fbank, pad) = match preset {
            FbankPreset::Seamless => {
                (Fbank::new(&FbankOptions { sample_rate, num_mel_bins: bins, ..Default::default() })?, 0.0)
            }
            FbankPreset::Lhotse => (Fbank::lhotse(sample_rate, bins)?, 1e-10f64.ln() as f32),
            FbankPreset::W2vBert => (Fbank::w2v_bert(bins)?, 1.0),
        };
        if fbank.options().sample_rate != sample_rate {
            return Err(Error::mismatch(
                "`sample_rate` for this fbank preset",
                fbank.options().sample_rate,
                sample_rate,
            ));
        }
        FbankMaker::boxed(preset, fbank, pad, dtype)
    }
}

/// For SeamlessM4T's recipes, which set `fbank` up themselves. A row's value is its `[frames, bins]` tensor.
pub(crate) fn seamless(fbank: Fbank, pad: f32, dtype: DType) -> Result<Box<dyn Maker>> {
    FbankMaker::boxed(FbankPreset::Seamless, fbank, pad, dtype)
}

struct FbankMaker {
    preset: FbankPreset,
    fbank: Fbank,
    /// One frame of padding, in the features' dtype.
    padding: Tensor,
}

impl FbankMaker {
    fn boxed(preset: FbankPreset, fbank: Fbank, pad: f32, dtype: DType) -> Result<Box<dyn Maker>> {
        let bins = fbank.options().num_mel_bins;
        Ok(Box::new(Self { preset, fbank, padding: Tensor::from_f32(&vec![pad; bins], dtype, vec![bins])? }))
    }

    /// How many frames lie side by side in a batch.
    fn joined(&self) -> usize {
        if self.preset == FbankPreset::W2vBert { 2 } else { 1 }
    }

    fn tensor<'a>(&self, value: &'a Value) -> Result<&'a Tensor> {
        let (dtype, bins) = (self.padding.dtype(), self.fbank.options().num_mel_bins);
        let fits = |tensor: &&Tensor| {
            tensor.dtype() == dtype && matches!(*tensor.shape(), [frames, found] if frames > 0 && found == bins)
        };
        let refused = || Error::invalid(format!("a stored row is not fbank features of {bins} bins in {dtype}"));
        value.as_tensor().filter(fits).ok_or_else(refused)
    }
}

impl Maker for FbankMaker {
    fn identity(&self) -> String {
        let preset = match self.preset {
            FbankPreset::Seamless => "seamless",
            FbankPreset::Lhotse => "lhotse",
            FbankPreset::W2vBert => "w2v_bert",
        };
        let FbankOptions { num_mel_bins: bins, waveform_scale, standardize, .. } = self.fbank.options();
        let (scale, dtype) = (waveform_scale.to_bits(), self.padding.dtype());
        format!("fbank 1 preset={preset} bins={bins} scale={scale:08x} standardize={standardize} dtype={dtype}")
    }

    fn samples(&self) -> RangeInclusive<u64> {
        self.fbank.least_samples(self.joined() as u64)..=u64::MAX
    }

    fn make(&self, _: &[Cell], samples: &[f32]) -> Result<Value> {
        match self.fbank.frames(samples.len()) {
            0 => Err(Error::invalid("it is shorter than one frame")),
            frames if frames < self.joined() => Err(Error::invalid("it is shorter than two frames")),
            _ => in_stage(Stage::Features, || self.fbank.compute(samples, self.padding.dtype())).map(Value::Tensor),
        }
    }

    fn make_from_features(&self, _: &[Cell], features: &StoredFeatures) -> Option<Result<Value>> {
        (features.values.len() / features.bins >= self.joined())
            .then(|| self.fbank.finish_stored(features, self.padding.dtype()).map(Value::Tensor))
    }

    fn collate(&self, values: &[&Value]) -> Result<Vec<(&'static str, Value)>> {
        let rows: Vec<&Tensor> = values.iter().map(|value| self.tensor(value)).collect::<Result<_>>()?;
        let (joined, padding) = (self.joined(), self.padding.as_bytes());
        let longest = rows.iter().map(|row| row.shape()[0].div_ceil(joined)).max().unwrap_or(0);
        let shape = vec![rows.len(), longest, joined * self.fbank.options().num_mel_bins];
        let batch = Tensor::build(self.padding.dtype(), shape, |out| {
            for (row, slot) in rows.iter().zip(out.chunks_exact_mut(longest * joined * padding.len())) {
                let (frames, rest) = slot.split_at_mut(row.as_bytes().len());
                frames.copy_from_slice(row.as_bytes());
                rest.chunks_exact_mut(padding.len()).for_each(|frame| frame.copy_from_slice(padding));
            }
        })?;
        // A frame that is joined to padding is in the batch but is not counted, as in transformers' mask.
        let lengths = Tensor::vector(rows.iter().map(|row| (row.shape()[0] / joined) as i64).collect());
        Ok(vec![("", batch.into()), ("_lengths", lengths.into())])
    }

    fn features(&self) -> Option<&dyn Features> {
        Some(self)
    }
}

impl Features for FbankMaker {
    fn frames(&self, value: &Value) -> Result<Frames> {
        Ok(Frames { values: self.tensor(value)?.to_f32_vec()?, bins: self.fbank.options().num_mel_bins })
    }

    fn with_frames(&self, _: &Value, frames: Frames) -> Result<Value> {
        Tensor::from_f32(&frames.values, self.padding.dtype(), vec![frames.len(), frames.bins]).map(Value::Tensor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn maker(preset: FbankPreset, sample_rate: u32, stereo: bool) -> Result<Box<dyn Maker>> {
        FbankOutput { preset, bins: 4, dtype: DType::F32 }.maker(&Context { sample_rate, stereo })
    }

    fn row(frames: usize, bins: usize) -> Value {
        Tensor::from_vec(vec![7f32; frames * bins], &[frames, bins]).unwrap().into()
    }

    #[test]
    fn the_shortest_clip_that_is_kept_has_a_length() {
        for (preset, least) in [(FbankPreset::Seamless, 400), (FbankPreset::Lhotse, 400), (FbankPreset::W2vBert, 560)] {
            let maker = maker(preset, 16_000, false).unwrap();
            assert_eq!(*maker.samples().start(), least as u64);
            assert!(maker.make(&[], &vec![0.0; least - 1]).is_err());
            let batch = maker.collate(&[&maker.make(&[], &vec![0.0; least]).unwrap()]).unwrap();
            assert!(batch[1].1.as_tensor().unwrap().as_slice::<i64>().unwrap()[0] > 0);
        }
    }

    #[test]
    fn an_odd_frame_is_joined_to_padding_and_not_counted() {
        let batch = maker(FbankPreset::W2vBert, 16_000, false).unwrap().collate(&[&row(3, 4), &row(2, 4)]).unwrap();
        let frames = [7f32, 7.0, 7.0, 1.0, 7.0, 7.0, 1.0, 1.0].map(|value| [value; 4]).concat();
        let frames = Tensor::from_vec(frames, &[2, 2, 8]).unwrap();
        assert_eq!(batch, [("", frames.into()), ("_lengths", Tensor::vector(vec![1i64, 1]).into())]);
    }

    #[test]
    fn other_values_and_settings_are_refused() {
        let lhotse = maker(FbankPreset::Lhotse, 8_000, false).unwrap();
        let integers = Tensor::from_vec(vec![0i32; 4], &[1, 4]).unwrap().into();
        for value in [Value::None, row(1, 5), row(0, 4), integers, Tensor::vector(vec![0f32; 4]).into()] {
            assert!(lhotse.collate(&[&row(1, 4), &value]).is_err());
        }
        assert!(maker(FbankPreset::W2vBert, 8_000, false).is_err());
        assert!(maker(FbankPreset::Seamless, 16_000, true).is_err());
        assert!(seamless(Fbank::new(&Default::default()).unwrap(), 0.0, DType::I64).is_err());
    }

    #[test]
    fn the_identity_is_as_caches_hold_it() {
        assert_eq!(
            maker(FbankPreset::W2vBert, 16_000, false).unwrap().identity(),
            "fbank 1 preset=w2v_bert bins=4 scale=47000000 standardize=true dtype=float32"
        );
    }
}
