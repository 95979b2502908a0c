//! Where decoders put their samples, which are brought to one channel, or two, as they come.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use symphonia::core::audio::GenericAudioBufferRef;

use super::extent::{Extent, check_len, check_rate, longer_than_planned, reserve};
use crate::io::{Parsed, malformed};
use crate::simd::widely;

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

/// What becomes of a clip's channels.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Downmix {
    #[default]
    Mean,
    First,
    /// The first two, or the only one twice.
    Stereo,
}

impl Downmix {
    pub(crate) fn channels(self) -> usize {
        if self == Self::Stereo { 2 } else { 1 }
    }
}

impl From<Channels> for Downmix {
    fn from(channels: Channels) -> Self {
        match channels {
            Channels::Mean => Self::Mean,
            Channels::First => Self::First,
        }
    }
}

/// The only channel, or the left and the right.
pub(super) type Planes<'a> = (&'a [f32], Option<&'a [f32]>);

#[derive(Default)]
pub(super) struct Sink {
    /// The only channel, or the left.
    pub(super) samples: Vec<f32>,
    /// Empty unless in stereo.
    pub(super) right: Vec<f32>,
    /// The positions that `place` keeps, counted from the recording's first sample.
    pub(super) wanted: Range<i64>,
    /// Where the decoder puts each of the file's channels, if it moves them.
    pub(super) order: &'static [usize],
    /// The rate that Opus is decoded at, where that loses nothing.
    pub(super) opus_rate: u32,
    /// Decoding got past something that the first release refused.
    pub(super) is_new: bool,
    /// The file has more audio than could be decoded.
    pub(super) goes_on: bool,
    /// Decoding stops with an error past this length.
    pub(super) most_seconds: Option<f64>,
    rate: u32,
    chosen: Vec<u16>,
    downmix: Downmix,
    interleaved: Vec<f32>,
    converted: Vec<f32>,
}

impl Sink {
    pub(super) fn start(&mut self, chosen: &[u16], downmix: Downmix, most_seconds: Option<f64>) {
        self.keep(0..0);
        chosen.clone_into(&mut self.chosen);
        (self.rate, self.order, self.downmix, self.most_seconds) = (0, &[], downmix, most_seconds);
        (self.is_new, self.goes_on) = (false, false);
    }

    pub(super) fn extent(&self) -> Extent {
        Extent { rate: self.rate, samples: self.samples.len() as u64 }
    }

    pub(super) fn channels_mut(&mut self) -> impl Iterator<Item = &mut Vec<f32>> {
        [&mut self.samples, &mut self.right].into_iter().take(self.downmix.channels())
    }

    /// Drops the samples outside `range`.
    pub(super) fn keep(&mut self, range: Range<usize>) {
        for channel in [&mut self.samples, &mut self.right] {
            channel.truncate(range.end);
            channel.drain(..range.start.min(channel.len()));
        }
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
            Some(seconds) if len as f64 > seconds * f64::from(rate) => longer_than_planned(seconds),
            _ => Ok(()),
        }
    }

    fn reserve(&mut self, more: usize) -> Parsed<()> {
        Ok(self.channels_mut().try_for_each(|channel| reserve(channel, more))?)
    }

    /// Appends interleaved samples that have been admitted.
    pub(super) fn extend<T: Copy>(
        &mut self,
        interleaved: &[T],
        channels: usize,
        convert: impl Fn(T) -> f32,
    ) -> Parsed<()> {
        let frames = interleaved.chunks_exact(channels);
        self.reserve(frames.len())?;
        let takes_all = self.chosen.is_empty() || (channels == 1 && self.chosen == [0]);
        if !takes_all || self.downmix == Downmix::Stereo {
            for part in interleaved.chunks(1024 * channels) {
                self.converted.clear();
                self.converted.extend(part.iter().map(|&sample| convert(sample)));
                self.choose(channels)?;
            }
        } else if channels == 1 {
            widely(
                #[inline(always)]
                || self.samples.extend(interleaved.iter().map(|&sample| convert(sample))),
            );
        } else if self.downmix == Downmix::First {
            self.samples.extend(frames.map(|frame| convert(frame[0])));
        } else {
            let mean = |frame: &[T]| frame.iter().map(|&sample| convert(sample)).sum::<f32>() / channels as f32;
            self.samples.extend(frames.map(mean));
        }
        Ok(())
    }

    /// Appends the chosen channels of `converted`.
    fn choose(&mut self, channels: usize) -> Parsed<()> {
        let Self { samples, right, order, chosen, downmix, converted, .. } = self;
        if let Some(missing) = chosen.iter().find(|&&channel| usize::from(channel) >= channels) {
            return malformed(format!("it has no channel {missing}; it has {channels}, and the first is 0"));
        }
        let place = |nth: usize| {
            let channel = chosen.get(nth).or(chosen.last()).map_or(nth.min(channels - 1), |&channel| channel.into());
            order.get(channel).copied().unwrap_or(channel)
        };
        let (frames, first, second) = (converted.chunks_exact(channels), place(0), place(1));
        if *downmix == Downmix::Stereo {
            right.extend(frames.clone().map(|frame| frame[second]));
        }
        match (downmix, chosen.len()) {
            (Downmix::Mean, count @ 2..) => {
                samples.extend(frames.map(|frame| (0..count).map(|nth| frame[place(nth)]).sum::<f32>() / count as f32));
            }
            _ => samples.extend(frames.map(|frame| frame[first])),
        }
        Ok(())
    }

    /// What is wanted of `len` samples that start at `position`. It must follow what is here.
    fn wanted_of(&self, position: i64, len: usize) -> Parsed<Range<usize>> {
        let [start, end] = [self.wanted.start, self.wanted.end]
            .map(|edge| edge.saturating_sub(position).clamp(0, len as i64) as usize);
        let next = self.wanted.start + self.samples.len() as i64;
        if start < end && position + start as i64 != next {
            return malformed(format!("it is damaged at sample {next}"));
        }
        check_len(self.samples.len() + (end.max(start) - start))?;
        Ok(start..end.max(start))
    }

    /// Appends what is wanted of interleaved samples that start at `position`.
    pub(super) fn place(&mut self, position: i64, interleaved: &[f32], channels: usize, gain: f32) -> Parsed<()> {
        let Range { start, end } = self.wanted_of(position, interleaved.len() / channels)?;
        self.extend(&interleaved[start * channels..end * channels], channels, |sample| sample * gain)
    }

    /// [`Self::push_decoded`] for channels that lie apart, and have not been moved.
    pub(super) fn push_channels(&mut self, rate: u32, (left, right): Planes, position: Option<i64>) -> Parsed<()> {
        self.admit(rate, 0)?;
        let wanted = position.map_or(Ok(0..left.len()), |position| self.wanted_of(position, left.len()))?;
        let (left, right) = (&left[wanted.clone()], right.map(|right| &right[wanted]));
        self.reserve(left.len())?;
        match (self.chosen.is_empty(), self.downmix, right) {
            (true, Downmix::Stereo, _) => {
                self.samples.extend_from_slice(left);
                self.right.extend_from_slice(right.unwrap_or(left));
            }
            (true, Downmix::Mean, Some(right)) => {
                self.samples.extend(left.iter().zip(right).map(|(a, b)| (a + b) / 2.0))
            }
            (true, ..) => self.samples.extend_from_slice(left),
            (false, _, None) => self.extend(left, 1, |sample| sample)?,
            (false, _, Some(right)) => {
                let interleaved: Vec<_> = left.iter().zip(right).map(|(&a, &b)| [a, b]).collect();
                self.extend(interleaved.as_flattened(), 2, |sample| sample)?;
            }
        }
        Ok(())
    }

    /// Appends all of a packet, or what is wanted of it if it has a `position`.
    pub(super) fn push_decoded(&mut self, decoded: &GenericAudioBufferRef, position: Option<i64>) -> Parsed<()> {
        // A last packet's padding is cut afterwards, so each packet counts against the limit only when the next comes.
        self.admit(decoded.spec().rate(), 0)?;
        let (mut interleaved, channels) = (std::mem::take(&mut self.interleaved), decoded.num_planes().max(1));
        decoded.copy_to_vec_interleaved(&mut interleaved);
        match position {
            Some(position) => self.place(position, &interleaved, channels, 1.0)?,
            None => self.extend(&interleaved, channels, |sample| sample)?,
        }
        self.interleaved = interleaved;
        Ok(())
    }
}
