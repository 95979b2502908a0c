//! The output `waveform`.

use serde::{Deserialize, Serialize};

use super::maker::{Context, Maker, dtype, tensors_of};
use crate::error::{Error, Result};
use crate::io::keys;
use crate::simd::loudest;
use crate::table::Cell;
use crate::tensor::{DType, Tensor, Value, pad_and_stack};
use crate::timing::{Stage, in_stage};

/// wav2vec2's, which keeps silence finite.
const LEAST_VARIANCE: f64 = 1e-7;
/// Sums that do not wait for each other.
const SUMS: usize = 8;

/// `[rows, samples]`, or `[rows, 2, samples]`, with a full scale of 1 and padded with 0.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct WaveformOutput {
    /// Whether each clip is brought to mean 0 and variance 1, as wav2vec2 wants it: no.
    #[serde(deserialize_with = "keys::switch")]
    pub normalize: bool,
    /// `F32`; or `F16` or `BF16`.
    #[serde(with = "dtype")]
    pub dtype: DType,
}

impl Default for WaveformOutput {
    fn default() -> Self {
        Self { normalize: false, dtype: DType::F32 }
    }
}

struct Waveform {
    options: WaveformOutput,
    stereo: bool,
}

impl WaveformOutput {
    pub(super) fn maker(&self, context: &Context) -> Result<Box<dyn Maker>> {
        Tensor::from_f32(&[0.0], self.dtype, vec![])?;
        Ok(Box::new(Waveform { options: self.clone(), stereo: context.stereo }))
    }
}

pub(super) fn mean_of(samples: &[f32], term: impl Fn(f64) -> f64) -> f64 {
    let ((runs, rest), mut sums) = (samples.as_chunks::<SUMS>(), [0.0; SUMS]);
    let mut add = |run: &[f32]| sums.iter_mut().zip(run).for_each(|(sum, &sample)| *sum += term(sample.into()));
    runs.iter().for_each(|run| add(run));
    add(rest);
    sums.iter().sum::<f64>() / samples.len() as f64
}

fn normalized(samples: &[f32]) -> Vec<f32> {
    let mean = mean_of(samples, |sample| sample);
    let deviation = (mean_of(samples, |sample| (sample - mean) * (sample - mean)) + LEAST_VARIANCE).sqrt();
    let (mean, scale) = (mean as f32, deviation.recip() as f32);
    samples.iter().map(|sample| (sample - mean) * scale).collect()
}

impl Maker for Waveform {
    fn identity(&self) -> String {
        format!("waveform 1 normalize={} {}", self.options.normalize, self.options.dtype)
    }

    fn is_plain_waveform(&self) -> bool {
        !self.stereo && self.options == WaveformOutput::default()
    }

    fn check(&self, samples: &[f32]) -> Result<()> {
        let limit = if self.options.dtype == DType::F16 { half::f16::MAX.to_f32() } else { 1e30 };
        match loudest(samples) <= limit {
            true => Ok(()),
            false => Err(Error::invalid("a sample is not finite, or is far past full scale")),
        }
    }

    fn make(&self, _: &[Cell], samples: &[f32]) -> Result<Value> {
        let WaveformOutput { normalize, dtype } = self.options;
        self.check(samples)?;
        let shape = if self.stereo { vec![2, samples.len() / 2] } else { vec![samples.len()] };
        let made = in_stage(Stage::Features, || match normalize {
            true => Tensor::from_f32(&normalized(samples), dtype, shape),
            false => Tensor::from_f32(samples, dtype, shape),
        });
        made.map(Value::Tensor)
    }

    fn collate(&self, values: &[&Value]) -> Result<Vec<(&'static str, Value)>> {
        let time = usize::from(self.stereo);
        let (padded, lengths) = pad_and_stack(&tensors_of(values, time + 1)?, time, &[0])?;
        Ok(vec![("", padded.into()), ("_lengths", lengths.into())])
    }
}
