//! A job's random transforms: the lengths that they give, and what each draws for a pick of a row.

use std::ops::RangeInclusive;

use super::noise::NoiseDraw;
use super::range::within;
use super::settings::{Augment, Crops};
use crate::audio::at_speed;
use crate::error::Result;
use crate::output::maker::Maker;
use crate::plan::Pick;
use crate::rng::Stream;
use crate::table::Corpus;
use crate::tensor::Value;

const VERSION: u32 = 1;

#[derive(Default)]
pub(crate) struct Transforms {
    pub(crate) seed: u64,
    /// In samples.
    pub(crate) crop: Option<u64>,
    pub(crate) crops: Crops,
    pub(crate) augment: Augment,
}

impl Transforms {
    fn stream(&self, name: &[u8; 8], pick: &Pick) -> Stream {
        let row = u64::from(pick.row.source) << 32 | u64::from(pick.row.row);
        let path = [u64::from_le_bytes(*name), pick.epoch, row, pick.pass, pick.window.into(), pick.speed.to_bits()];
        Stream::new(self.seed, &path)
    }

    /// The factor of each copy of the corpus.
    pub(crate) fn speeds(&self) -> &[f64] {
        if self.augment.speed.is_empty() { &[1.0] } else { &self.augment.speed }
    }

    /// What a clip of so many `samples` comes to.
    pub(crate) fn len(&self, samples: u64, speed: f64) -> u64 {
        let cropped = self.crop.map_or(samples, |crop| crop.min(samples));
        if speed == 1.0 { cropped } else { at_speed(cropped, speed) }
    }

    /// The lengths of the clips that come to one of `fitting`, at some speed.
    pub(crate) fn sources_of(&self, fitting: &RangeInclusive<u64>) -> RangeInclusive<u64> {
        let [slowest, fastest] = [f64::min, f64::max].map(|end| self.speeds().iter().copied().fold(f64::NAN, end));
        let most = (*fitting.end() as f64 * fastest) as u64;
        let most = if self.crop.is_some_and(|crop| crop <= most) { u64::MAX } else { most };
        (*fitting.start() as f64 * slowest).ceil() as u64..=most
    }

    /// The first sample and the length of the window, if a clip of so many `samples` is cropped.
    pub(crate) fn window(&self, samples: u64, pick: &Pick) -> Option<(u64, u64)> {
        let crop = self.crop.filter(|&crop| crop < samples)?;
        Some((self.stream(b"1: crop ", pick).below(samples - crop + 1), crop))
    }

    /// Masks do not.
    pub(crate) fn changes_samples(&self) -> bool {
        let Augment { noise, gain_db, .. } = &self.augment;
        self.crop.is_some() || self.speeds() != [1.0] || noise.is_some() || gain_db.is_some()
    }

    pub(crate) fn noise(&self, pick: &Pick) -> Option<NoiseDraw> {
        self.augment.noise.as_ref().and_then(|noise| noise.draw(self.stream(b"1: noise", pick)))
    }

    pub(crate) fn gain_db(&self, pick: &Pick) -> Option<f64> {
        self.augment.gain_db.map(|range| within(range, &mut self.stream(b"1: gain ", pick)))
    }

    /// Masks those of a row's `values` that are features.
    pub(crate) fn mask(&self, outputs: &[(String, Box<dyn Maker>)], values: &mut [Value], pick: &Pick) -> Result<()> {
        let Some(masks) = &self.augment.spec_augment else { return Ok(()) };
        let Some(key) = masks.draw(self.stream(b"1: masks", pick)) else { return Ok(()) };
        for ((_, maker), value) in outputs.iter().zip(values) {
            if let Some(layout) = maker.features() {
                let mut frames = layout.frames(value)?;
                masks.apply(&mut frames, key);
                *value = layout.with_frames(value, frames)?;
            }
        }
        Ok(())
    }

    /// The settings that are on, as a refused state names them; the masks are last.
    pub(crate) fn keys(&self, rate: u32) -> Vec<(&'static str, String)> {
        let Augment { speed, noise, gain_db, spec_augment } = &self.augment;
        let range = |[low, high]: [f64; 2]| format!("{low} to {high} dB");
        let factors = || speed.iter().map(f64::to_string).collect::<Vec<_>>().join(" ");
        let noise = noise.as_ref().map(|noise| {
            let weight = |corpus: &Corpus| corpus.stated_weight().map_or(" off".into(), |weight| format!(" {weight}"));
            let weights: String = noise.data.iter().map(weight).collect();
            format!("{}, probability {}, weights{weights}", range(noise.snr_db), noise.probability)
        });
        let keys = [
            ("crop_seconds", self.crop.map(|crop| (crop as f64 / f64::from(rate)).to_string())),
            ("crops", (self.crops == Crops::ByDuration).then(|| "by_duration".into())),
            ("augment.speed", (self.speeds() != [1.0]).then(factors)),
            ("augment.noise", noise),
            ("augment.gain_db", gain_db.map(range)),
            ("augment.spec_augment", spec_augment.as_ref().map(|masks| masks.identity())),
        ];
        keys.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
    }

    /// For fingerprints: what comes before a cache, and the masks, which come after. Each is empty where all is off.
    pub(crate) fn identity(&self, rate: u32) -> [String; 2] {
        let mut lines: Vec<_> =
            self.keys(rate).iter().map(|(key, value)| format!("\n{VERSION} {key} {value}")).collect();
        let masks = lines.pop_if(|_| self.augment.spec_augment.is_some());
        [lines.concat(), masks.unwrap_or_default()]
    }
}
