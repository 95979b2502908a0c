//! Lengths and rates, and their limits.

use std::borrow::Cow;

use crate::error::{Error, Result};
use crate::io::{Parsed, malformed};

/// 1 GiB of samples; 4.6 hours at 16 kHz.
pub(super) const MOST_SAMPLES: usize = 1 << 28;

/// A clip's length at its own rate.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    pub(super) rate: u32,
    pub(super) samples: u64,
}

impl Extent {
    pub(super) fn at(self, rate: u32) -> Parsed<u64> {
        check_rate(self.rate)?;
        Ok(self.samples.saturating_mul(rate.into()).div_ceil(self.rate.into()))
    }
}

pub(super) fn check_rate(rate: u32) -> Parsed<()> {
    match rate {
        1_000..=768_000 => Ok(()),
        _ => malformed(format!("a sample rate of {rate} Hz is outside 1,000 to 768,000")),
    }
}

pub(super) fn check_len(samples: usize) -> Parsed<usize> {
    if samples > MOST_SAMPLES { malformed(format!("it has more than {MOST_SAMPLES} samples")) } else { Ok(samples) }
}

/// Room for `more` samples, or an error where a plain push would end the process.
pub(super) fn reserve(samples: &mut Vec<f32>, more: usize) -> Result<()> {
    samples.try_reserve(more).map_err(|_| Error::no_memory(size_of::<f32>().saturating_mul(samples.len() + more)))
}

/// A copy that cannot end the process.
pub(crate) fn owned(samples: Cow<[f32]>) -> Result<Vec<f32>> {
    let Cow::Borrowed(samples) = samples else { return Ok(samples.into_owned()) };
    let mut copy = Vec::new();
    reserve(&mut copy, samples.len())?;
    copy.extend_from_slice(samples);
    Ok(copy)
}

pub(super) fn longer_than_planned<T>(seconds: f64) -> Parsed<T> {
    malformed(format!(
        "it is longer than the {seconds:.2} s that it was planned for; its stated duration is wrong, it is several \
         files that were joined, or it has changed since the index was built"
    ))
}
