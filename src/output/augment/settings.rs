//! The settings `crops` and `augment`.

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value as Json, json};

use super::masks::SpecAugment;
use super::noise::Noise;
use super::range::{check_decibels, decibels};
use crate::error::{Error, Result};
use crate::io::keys;

/// Kaldi's, and icefall's.
const USUAL_SPEEDS: [f64; 3] = [0.9, 1.0, 1.1];

/// How many windows of `crop_seconds` a clip gives in an epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Crops {
    /// One, however long it is.
    #[default]
    One,
    /// On average, its length divided by `crop_seconds`.
    ByDuration,
}

/// Random changes to each row, in the order of these fields. All are off by default. `docs/augmentation.md` has more.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a map of speed, noise, gain_db and spec_augment")]
#[non_exhaustive]
pub struct Augment {
    /// An epoch holds a copy of the corpus for each of these factors. Above 1, a clip plays faster and higher.
    #[serde(deserialize_with = "speed")]
    pub speed: Vec<f64>,
    /// Other recordings to mix in.
    #[serde(deserialize_with = "noise")]
    pub noise: Option<Noise>,
    /// The range that a change of level is drawn from, in decibels.
    #[serde(deserialize_with = "decibels")]
    pub gain_db: Option<[f64; 2]>,
    /// Masks over the outputs `fbank` and `whisper`.
    #[serde(deserialize_with = "spec_augment")]
    pub spec_augment: Option<SpecAugment>,
}

/// Null, and whatever spells true or false.
fn as_switch(given: &Json) -> Option<bool> {
    keys::switch(given).ok()
}

fn speed<'de, D: Deserializer<'de>>(value: D) -> Result<Vec<f64>, D::Error> {
    let given = Json::deserialize(value)?;
    let refused = |_| D::Error::custom(format!("speed is true, or factors such as {USUAL_SPEEDS:?}, not {given}"));
    match as_switch(&given) {
        Some(is_on) => Ok(if is_on { USUAL_SPEEDS.into() } else { Vec::new() }),
        None => Vec::deserialize(&given).map_err(refused),
    }
}

/// Its `data` may stand alone.
fn noise<'de, D: Deserializer<'de>>(value: D) -> Result<Option<Noise>, D::Error> {
    let given = Json::deserialize(value)?;
    let keys = match as_switch(&given) {
        Some(false) => return Ok(None),
        Some(true) => return Err(D::Error::custom("noise needs a corpus to draw from, as in `noise: musan`")),
        None if given.is_object() => given,
        None => json!({ "data": given }),
    };
    Option::deserialize(keys).map_err(|cause| D::Error::custom(format!("noise: {cause}")))
}

fn spec_augment<'de, D: Deserializer<'de>>(value: D) -> Result<Option<SpecAugment>, D::Error> {
    let given = Json::deserialize(value)?;
    match as_switch(&given) {
        Some(is_on) => Ok(is_on.then(SpecAugment::default)),
        None if given.is_object() => {
            Option::deserialize(given).map_err(|cause| D::Error::custom(format!("spec_augment: {cause}")))
        }
        None => Err(D::Error::custom(format!("spec_augment is true, or a map of its numbers, not {given}"))),
    }
}

impl Augment {
    pub(crate) fn validate(&self) -> Result<()> {
        for (place, factor) in self.speed.iter().enumerate() {
            if !(0.5..=2.0).contains(factor) {
                return Err(Error::mismatch("augment.speed", "factors from 0.5 to 2", factor));
            }
            if self.speed[..place].contains(factor) {
                return Err(Error::invalid(format!("augment.speed has the factor {factor} twice")));
            }
        }
        self.noise.as_ref().map_or(Ok(()), Noise::validate)?;
        self.gain_db.map_or(Ok(()), |range| check_decibels("augment.gain_db", range))?;
        self.spec_augment.as_ref().map_or(Ok(()), SpecAugment::validate)
    }
}
