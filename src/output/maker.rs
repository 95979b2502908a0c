//! What every output does.

use std::ops::RangeInclusive;

use crate::audio::StoredFeatures;
use crate::error::{Error, Result};
use crate::table::Cell;
use crate::tensor::{Tensor, Value};

/// The samples that outputs are given.
pub(crate) struct Context {
    pub(crate) sample_rate: u32,
    /// The left channel comes whole, and then the right.
    pub(crate) stereo: bool,
}

pub(crate) trait Maker: Send + Sync {
    /// All that its values depend on but the [`Context`]. Caches' fingerprints hold it, so it never changes.
    fn identity(&self) -> String;

    /// Clips of other lengths are left out, and counted.
    fn samples(&self) -> RangeInclusive<u64> {
        1..=u64::MAX
    }

    /// What [`count_tokens`](Self::count_tokens) depends on, where it does anything.
    fn counting_identity(&self) -> Option<String> {
        None
    }

    /// For the index: the row's tokens, or `u32::MAX` if they are too many. An error makes a bad row.
    fn count_tokens(&self, _cells: &[Cell]) -> Result<Option<u32>> {
        Ok(None)
    }

    fn needs_audio(&self) -> bool {
        true
    }

    /// [`make`](Self::make) for a row that has features in place of audio. `None` if it cannot use them.
    fn make_from_features(&self, cells: &[Cell], _features: &StoredFeatures) -> Option<Result<Value>> {
        (!self.needs_audio()).then(|| self.make(cells, &[]))
    }

    /// One row's value, which a cache stores. An error makes a bad row.
    fn make(&self, cells: &[Cell], samples: &[f32]) -> Result<Value>;

    /// Whether its value is the mono samples as they are, once they pass [`check`](Self::check).
    fn is_plain_waveform(&self) -> bool {
        false
    }

    /// Fails for samples that [`make`](Self::make) would refuse, where it is a plain waveform.
    fn check(&self, _samples: &[f32]) -> Result<()> {
        Ok(())
    }

    /// The batch's entries, each with what its name adds to the output's. `values` may come from a damaged cache.
    fn collate(&self, values: &[&Value]) -> Result<Vec<(&'static str, Value)>>;

    /// The text that a row's ids spell, if its values are text tokens.
    fn decode(&self, _ids: &[i64]) -> Option<Result<String>> {
        None
    }

    /// `Some` if its values are frames of features.
    fn features(&self) -> Option<&dyn Features> {
        None
    }
}

/// One row's features, frame after frame, with no padding.
pub(crate) struct Frames {
    pub(crate) values: Vec<f32>,
    pub(crate) bins: usize,
}

impl Frames {
    pub(crate) fn len(&self) -> usize {
        self.values.len() / self.bins
    }
}

/// How an output keeps its features in a row's value.
pub(crate) trait Features {
    /// `value` may come from a damaged cache.
    fn frames(&self, value: &Value) -> Result<Frames>;

    /// `value`, with others of the same shape in place of its frames.
    fn with_frames(&self, value: &Value, frames: Frames) -> Result<Value>;
}

/// The names of the cells that outputs read, in the order in which a row gives them.
#[derive(Default)]
pub(crate) struct WantedCells(pub(crate) Vec<String>);

impl WantedCells {
    pub(crate) fn place_of(&mut self, name: &str) -> usize {
        self.0.iter().position(|known| known == name).unwrap_or_else(|| {
            self.0.push(name.into());
            self.0.len() - 1
        })
    }
}

/// The values, each of which has to be a tensor of so many `dimensions`.
pub(crate) fn tensors_of<'a>(values: &[&'a Value], dimensions: usize) -> Result<Vec<&'a Tensor>> {
    let tensor = |value: &&'a Value| value.as_tensor().filter(|tensor| tensor.shape().len() == dimensions);
    let wrong = || Error::invalid(format!("an item is no tensor of {dimensions} dimensions"));
    values.iter().map(|value| tensor(value).ok_or_else(wrong)).collect()
}

/// An output's `dtype` option.
pub(crate) mod dtype {
    use serde::de::Error as _;
    use serde::{Deserialize, Deserializer, Serializer};

    use crate::tensor::DType;

    pub(crate) fn serialize<S: Serializer>(dtype: &DType, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(dtype)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<DType, D::Error> {
        match Option::<String>::deserialize(deserializer)?.as_deref().map(|name| name.trim_start_matches("torch.")) {
            None | Some("f32" | "float32") => Ok(DType::F32),
            Some("f16" | "float16") => Ok(DType::F16),
            Some("bf16" | "bfloat16") => Ok(DType::BF16),
            Some(other) => Err(D::Error::custom(format!("the dtype is float32, float16 or bfloat16, not {other:?}"))),
        }
    }
}
