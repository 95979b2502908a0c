//! Where decoders put their samples, which are brought to one channel as they come.

use serde::{Deserialize, Serialize};
use symphonia::core::audio::GenericAudioBufferRef;

use super::{Extent, check_rate};
use crate::format::{Parsed, malformed};

/// 1 GiB of samples; 4.6 hours at 16 kHz.
const MOST_SAMPLES: usize = 1 << 28;

pub(super) fn check_len(samples: usize) -> Parsed<usize> {
    if samples > MOST_SAMPLES { malformed(format!("it has more than {MOST_SAMPLES} samples")) } else { Ok(samples) }
}

/// How a clip of several channels becomes one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Channels {
    /// The mean of all.
    #[default]
    Mean,
    /// The first alone.
    First,
}

#[derive(Default)]
pub(super) struct Mono {
    pub(super) samples: Vec<f32>,
    rate: u32,
    channels: Channels,
    most_seconds: Option<f64>,
    interleaved: Vec<f32>,
}

impl Mono {
    pub(super) fn start(&mut self, channels: Channels, most_seconds: Option<f64>) {
        self.samples.clear();
        (self.rate, self.channels, self.most_seconds) = (0, channels, most_seconds);
    }

    pub(super) fn extent(&self) -> Extent {
        Extent { rate: self.rate, samples: self.samples.len() as u64 }
    }

    /// Checks that `more` samples at `rate` may follow.
    pub(super) fn admit(&mut self, rate: u32, more: usize) -> Parsed<()> {
        check_rate(rate)?;
        if self.rate != 0 && self.rate != rate {
            return malformed(format!("its sample rate changes from {} to {rate} Hz", self.rate));
        }
        self.rate = rate;
        let len = check_len(self.samples.len().saturating_add(more))?;
        match self.most_seconds {
            Some(seconds) if len as f64 > seconds * f64::from(rate) => malformed(format!(
                "it is longer than the {seconds:.2} s that it was planned for; its stated duration is wrong, or it has \
                 changed since the index was built"
            )),
            _ => Ok(()),
        }
    }

    /// Appends interleaved samples that have been admitted.
    pub(super) fn extend<T: Copy>(&mut self, interleaved: &[T], channels: usize, convert: impl Fn(T) -> f32) {
        let frames = interleaved.chunks_exact(channels);
        match self.channels {
            _ if channels == 1 => self.samples.extend(interleaved.iter().map(|&sample| convert(sample))),
            Channels::First => self.samples.extend(frames.map(|frame| convert(frame[0]))),
            Channels::Mean => self
                .samples
                .extend(frames.map(|frame| frame.iter().map(|&sample| convert(sample)).sum::<f32>() / channels as f32)),
        }
    }

    pub(super) fn push_decoded(&mut self, decoded: &GenericAudioBufferRef) -> Parsed<()> {
        // A last packet's padding is cut afterwards, so each packet counts against the limit only when the next comes.
        self.admit(decoded.spec().rate(), 0)?;
        let mut interleaved = std::mem::take(&mut self.interleaved);
        decoded.copy_to_vec_interleaved(&mut interleaved);
        self.extend(&interleaved, decoded.num_planes().max(1), |sample| sample);
        self.interleaved = interleaved;
        Ok(())
    }
}
