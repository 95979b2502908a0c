//! `augment.spec_augment`.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::range::{check_share, unit};
use super::warp::warp;
use crate::error::{Error, Result};
use crate::io::keys::{self, null_as_default_of};
use crate::output::maker::Frames;
use crate::output::waveform::mean_of;
use crate::rng::Stream;

const MOST_MASKS: u32 = 1_000;

/// Warps features in time, and covers bands and stretches of them with their mean. Names and defaults are Lhotse's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct SpecAugment {
    /// The most frames that the warp moves one by: 80. With 0 there is no warp.
    #[serde(deserialize_with = "off_if_null")]
    pub time_warp_factor: u32,
    /// The masks of bins: 2.
    #[serde(deserialize_with = "num_feature_masks")]
    pub num_feature_masks: u32,
    /// Each is narrower than so many bins: 27.
    #[serde(deserialize_with = "features_mask_size")]
    pub features_mask_size: u32,
    /// The most masks of frames: 10.
    #[serde(deserialize_with = "num_frame_masks")]
    pub num_frame_masks: u32,
    /// Each is shorter than so many frames: 100.
    #[serde(deserialize_with = "frames_mask_size")]
    pub frames_mask_size: u32,
    /// Together they cover less than this share of a row's frames: 0.15.
    #[serde(deserialize_with = "max_frames_mask_fraction")]
    pub max_frames_mask_fraction: f64,
    /// The share of rows that are changed: 0.9.
    #[serde(alias = "p", deserialize_with = "probability")]
    pub probability: f64,
}

null_as_default_of!(SpecAugment:
    num_feature_masks: u32 = keys::count,
    features_mask_size: u32 = keys::count,
    num_frame_masks: u32 = keys::count,
    frames_mask_size: u32 = keys::count,
    max_frames_mask_fraction: f64 = Option::deserialize,
    probability: f64 = Option::deserialize,
);

/// As in Lhotse.
fn off_if_null<'de, D: serde::Deserializer<'de>>(value: D) -> Result<u32, D::Error> {
    keys::count(value).map(Option::unwrap_or_default)
}

impl Default for SpecAugment {
    fn default() -> Self {
        Self {
            time_warp_factor: 80,
            num_feature_masks: 2,
            features_mask_size: 27,
            num_frame_masks: 10,
            frames_mask_size: 100,
            max_frames_mask_fraction: 0.15,
            probability: 0.9,
        }
    }
}

/// Of a width under `size`, somewhere in `len`.
fn mask(size: usize, len: usize, stream: &mut Stream) -> Range<usize> {
    let width = (stream.below(size as u64) as usize).min(len);
    let start = stream.below((len - width) as u64) as usize;
    start..start + width
}

impl SpecAugment {
    pub(super) fn validate(&self) -> Result<()> {
        let most = self.num_feature_masks.max(self.num_frame_masks);
        if most > MOST_MASKS {
            return Err(Error::mismatch("augment.spec_augment", format!("at most {MOST_MASKS} masks"), most));
        }
        check_share("augment.spec_augment.max_frames_mask_fraction", self.max_frames_mask_fraction)?;
        check_share("augment.spec_augment.probability", self.probability)
    }

    pub(super) fn identity(&self) -> String {
        let Self { time_warp_factor, num_feature_masks, features_mask_size, num_frame_masks, frames_mask_size, .. } =
            self;
        format!(
            "warp {time_warp_factor}, {num_feature_masks} of {features_mask_size} bins, {num_frame_masks} of \
             {frames_mask_size} frames within {}, probability {}",
            self.max_frames_mask_fraction, self.probability
        )
    }

    /// `None` if the row is left as it is. Otherwise the key of its draws, for [`apply`](Self::apply).
    pub(super) fn draw(&self, mut stream: Stream) -> Option<u64> {
        (unit(&mut stream) < self.probability).then(|| stream.next_u64())
    }

    pub(super) fn apply(&self, features: &mut Frames, key: u64) {
        let [mut of_warp, mut of_bins, mut of_frames] = [0, 1, 2].map(|part| Stream::new(key, &[part]));
        warp(features, self.time_warp_factor as usize, &mut of_warp);
        let (frames, bins, mean) = (features.len(), features.bins, mean_of(&features.values, |value| value) as f32);
        for _ in 0..self.num_feature_masks {
            let band = mask(self.features_mask_size as usize, bins, &mut of_bins);
            features.values.chunks_exact_mut(bins).for_each(|frame| frame[band.clone()].fill(mean));
        }
        let budget = self.max_frames_mask_fraction * frames as f64;
        let count = self.num_frame_masks.min((budget / f64::from(self.frames_mask_size)).ceil() as u32);
        for _ in 0..count {
            let size = self.frames_mask_size.min((budget / f64::from(count)) as u32);
            let stretch = mask(size as usize, frames, &mut of_frames);
            features.values[stretch.start * bins..stretch.end * bins].fill(mean);
        }
    }
}
