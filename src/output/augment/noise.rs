//! `augment.noise`.

use serde::{Deserialize, Serialize};

use super::range::{check_decibels, check_share, decibels, unit, within};
use crate::error::{Error, Result};
use crate::io::keys::null_as_default_of;
use crate::output::waveform::mean_of;
use crate::rng::Stream;
use crate::table::{Corpus, one_or_several};

/// A mean square under this, which is 200 dB below full scale, is silence.
const SILENCE: f64 = 1e-20;

/// Mixes other recordings into clips.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Noise {
    /// The corpora of noise. A recording is drawn in proportion to its length, and is cropped or looped to fit.
    #[serde(deserialize_with = "one_or_several")]
    pub data: Vec<Corpus>,
    /// The range that the ratio of signal to noise is drawn from: 10 to 20 dB.
    #[serde(deserialize_with = "snr_db")]
    pub snr_db: [f64; 2],
    /// The share of rows that get noise: 0.5.
    #[serde(deserialize_with = "probability")]
    pub probability: f64,
}

null_as_default_of!(Noise: snr_db: [f64; 2] = decibels, probability: f64 = Option::deserialize);

impl Default for Noise {
    fn default() -> Self {
        Self { data: Vec::new(), snr_db: [10.0, 20.0], probability: 0.5 }
    }
}

/// What one row gets.
pub(crate) struct NoiseDraw {
    pub(crate) snr_db: f64,
    /// For choosing the recording, and the place in it.
    pub(crate) stream: Stream,
}

impl Noise {
    /// icefall's numbers, with this corpus.
    pub fn new(corpus: Corpus) -> Self {
        Self { data: vec![corpus], ..Self::default() }
    }

    pub(super) fn validate(&self) -> Result<()> {
        if self.data.is_empty() {
            return Err(Error::invalid("augment.noise: `data` names no corpus"));
        }
        check_decibels("augment.noise.snr_db", self.snr_db)?;
        check_share("augment.noise.probability", self.probability)
    }

    pub(super) fn draw(&self, mut stream: Stream) -> Option<NoiseDraw> {
        (unit(&mut stream) < self.probability).then(|| NoiseDraw { snr_db: within(self.snr_db, &mut stream), stream })
    }
}

/// Adds `noise`, which is as long as `samples`, so that their energies differ by `snr_db`. If either is silent, no level
/// would give that ratio, and it returns false.
pub(crate) fn mix(samples: &mut [f32], noise: &[f32], snr_db: f64) -> bool {
    let [signal, other] = [&*samples, noise].map(|samples| mean_of(samples, |sample| sample * sample));
    if signal < SILENCE || other < SILENCE {
        return false;
    }
    let level = (signal / other / 10f64.powf(snr_db / 10.0)).sqrt() as f32;
    samples.iter_mut().zip(noise).for_each(|(sample, noise)| *sample += level * noise);
    true
}
