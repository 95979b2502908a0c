//! Ranges of decibels and probabilities, as settings and as draws.

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::Value as Json;

use crate::error::{Error, Result};
use crate::rng::Stream;

/// Far past any use, and within what keeps samples finite.
const MOST_DECIBELS: f64 = 120.0;

/// From 0 up to 1.
pub(super) fn unit(stream: &mut Stream) -> f64 {
    (stream.next_u64() >> 11) as f64 / (1u64 << 53) as f64
}

pub(super) fn within([low, high]: [f64; 2], stream: &mut Stream) -> f64 {
    low + (high - low) * unit(stream)
}

/// `[low, high]`, or one number for both.
pub(super) fn decibels<'de, D: Deserializer<'de>>(value: D) -> Result<Option<[f64; 2]>, D::Error> {
    let given = Json::deserialize(value)?;
    let refused = |_| D::Error::custom(format!("decibels are a number, or a range such as [10, 20], not {given}"));
    given.as_f64().map_or_else(|| Option::deserialize(&given).map_err(refused), |both| Ok(Some([both; 2])))
}

pub(super) fn check_decibels(key: &str, [low, high]: [f64; 2]) -> Result<()> {
    match -MOST_DECIBELS <= low && low <= high && high <= MOST_DECIBELS {
        true => Ok(()),
        false => {
            Err(Error::mismatch(key, format!("[low, high] within ±{MOST_DECIBELS} dB"), format!("[{low}, {high}]")))
        }
    }
}

pub(super) fn check_share(key: &str, share: f64) -> Result<()> {
    if (0.0..=1.0).contains(&share) { Ok(()) } else { Err(Error::mismatch(key, "a number from 0 to 1", share)) }
}
