//! Where a loader stands, in a form that holds on any rank count.

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::io::check_version;
use crate::loader::{Place, Saved};
use crate::tensor::Value;

const FORMAT_VERSION: u32 = 1;
const NUMBERS: [&str; 4] = ["format_version", "epoch", "step", "batch_ranks"];

/// A [`SpeechLoader`](super::SpeechLoader)'s cursor and fingerprint. It is the same on every rank; store it with
/// any serde format.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LoaderState {
    format_version: u32,
    /// The epoch, from 1.
    pub epoch: u64,
    /// The steps of it that have been delivered.
    pub step: u64,
    /// The rank count that its batch sizes are stated for.
    pub batch_ranks: usize,
    fingerprint: String,
    /// The keys and the manifests in words, for an error to name what has changed. A state need not have it.
    #[serde(default)]
    saved_with: String,
}

impl PartialEq for LoaderState {
    fn eq(&self, other: &Self) -> bool {
        let numbers = |state: &Self| (state.format_version, state.epoch, state.step, state.batch_ranks);
        numbers(self) == numbers(other) && self.fingerprint == other.fingerprint
    }
}

impl Eq for LoaderState {}

impl LoaderState {
    pub(super) fn new(epoch: u64, step: u64, batch_ranks: usize, fingerprint: &str, saved_with: &str) -> Self {
        let (fingerprint, saved_with) = (fingerprint.into(), saved_with.into());
        Self { format_version: FORMAT_VERSION, epoch, step, batch_ranks, fingerprint, saved_with }
    }

    /// As a dict, such as for a second loader in a checkpoint.
    pub fn to_value(&self) -> Value {
        let Self { format_version, epoch, step, batch_ranks, ref fingerprint, ref saved_with } = *self;
        // An epoch past 2^63 wraps here, and wraps back in `from_value`.
        let numbers = NUMBERS.into_iter().zip([format_version.into(), epoch, step, batch_ranks as u64]);
        let numbers = numbers.map(|(name, number)| (name, Value::Int(number as i64)));
        Value::dict(
            numbers.chain([("fingerprint", fingerprint.as_str().into()), ("saved_with", saved_with.as_str().into())]),
        )
    }

    /// From [`to_value`](Self::to_value).
    pub fn from_value(value: &Value) -> Result<Self> {
        let lacks = |name: &str| Error::invalid(format!("the loader's state has no {name}"));
        let [version, epoch, step, ranks] = NUMBERS
            .map(|name| value.get(name).and_then(Value::as_int).map(|int| int as u64).ok_or_else(|| lacks(name)));
        let fingerprint = value.get("fingerprint").and_then(Value::as_str).ok_or_else(|| lacks("fingerprint"))?;
        let format_version = version?.try_into().unwrap_or(u32::MAX);
        let saved_with = value.get("saved_with").and_then(Value::as_str).unwrap_or_default();
        Ok(Self { format_version, ..Self::new(epoch?, step?, ranks? as usize, fingerprint, saved_with) })
    }

    pub(super) fn saved(&self) -> Result<Saved<'_>> {
        check_version(self.format_version.into(), FORMAT_VERSION)
            .map_err(|cause| Error::invalid(format!("the loader's state: {cause}")))?;
        if self.epoch == 0 || self.batch_ranks == 0 {
            return Err(Error::invalid("the loader's state is damaged: its epoch or batch_ranks is 0"));
        }
        let (Self { epoch, step, batch_ranks, .. }, summary) = (self, &self.saved_with);
        let place = Place { step: *step, micro_batch: 0 };
        Ok(Saved { epoch: *epoch, place, batch_ranks: *batch_ranks, fingerprint: &self.fingerprint, summary })
    }
}
