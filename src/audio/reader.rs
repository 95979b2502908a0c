//! From a clip to its samples.

use std::ops::Range;
use std::path::Path;

use super::clip::Clip;
use super::cut::{Cut, at_speed};
use super::extent::{MOST_SAMPLES, check_len, longer_than_planned, reserve};
use super::format::{Decoders, Format};
use super::opus_packets;
use super::resample::Resamplers;
use super::sink::{Downmix, Sink};
use super::sniff::{Sniffed, sniff};
use super::span::Span;
use super::stored_features::StoredFeatures;
use crate::error::{Error, Result};
use crate::io::{Fault, OpenFiles, Parsed, Piece, Use, malformed};
use crate::workers::catch;

/// One thread's means of reading clips. It keeps what the next clip can use: open files, decoders and buffers.
#[derive(Default)]
pub(crate) struct AudioReader {
    files: OpenFiles,
    tools: Tools,
}

#[derive(Default)]
struct Tools {
    decoders: Decoders,
    resamplers: Resamplers,
    sink: Sink,
    /// Of the recording that a part was last read from, at the rate that was asked for, if it is known.
    recording_len: Option<u64>,
    /// The first release could not measure a file that starts as the last one did.
    starts_anew: bool,
    features: Option<StoredFeatures>,
}

pub(crate) struct Crop<'a> {
    pub(crate) samples: &'a [f32],
    /// The place of their first in the clip.
    pub(crate) first: u64,
    pub(crate) recording_len: Option<u64>,
}

impl AudioReader {
    /// The next clip of `path` is in `piece`.
    pub(crate) fn offer(&mut self, path: &Path, piece: Piece) {
        self.files.offer(path, piece);
    }

    /// How many samples each channel of the clip has at `rate`, from its headers where they say.
    pub(crate) fn measure(&mut self, clip: &Clip, rate: u32) -> Result<u64> {
        self.with_clip(clip, rate, Use::Measure(clip.offset), |format, span, tools| {
            tools.sink.start(&[], Downmix::First, None);
            match format.declared_extent(span, tools.sink.opus_rate)? {
                Some(extent) if is_whole(clip) => extent.at(rate),
                Some(extent) => Cut::new(clip, extent.rate, rate)?.len_in(extent.samples),
                None if is_whole(clip) => format.count(span, &mut tools.decoders, &mut tools.sink)?.at(rate),
                None => tools.read_part(clip, format, span, rate, f64::INFINITY).map(|len| len as u64),
            }
        })
    }

    /// Whether the first release would have failed to measure the clip that has just been measured.
    pub(crate) fn is_new(&self) -> bool {
        self.tools.starts_anew || self.tools.sink.is_new
    }

    /// What the last clip held, if reading it failed because it holds features.
    pub(crate) fn take_features(&mut self) -> Option<StoredFeatures> {
        self.tools.features.take()
    }

    /// The clip at `rate`, with a full scale of 1; in stereo, all of the left channel and then the right. Decoding
    /// stops with an error past `most_seconds`.
    pub(crate) fn read(&mut self, clip: &Clip, rate: u32, downmix: Downmix, most_seconds: f64) -> Result<&[f32]> {
        // With an offset and no length, other clips may follow.
        let is_all = clip.window.is_none() && (clip.offset == 0 || clip.len.is_some());
        let purpose = if is_all { Use::Whole(clip.offset, clip.len) } else { Use::Part(clip.offset) };
        self.with_clip(clip, rate, purpose, |format, span, tools| {
            if !clip.gain.is_finite() {
                return malformed(format!("it cannot have a gain of {}", clip.gain));
            }
            if !clip.is_among_others {
                format.refuse_joined(span)?;
            }
            tools.sink.start(&clip.channels, downmix, is_whole(clip).then_some(most_seconds));
            if !is_whole(clip) {
                return tools.read_part(clip, format, span, rate, most_seconds).map(drop);
            }
            if let (Format::Features(matrix), 1.0) = (format, clip.gain) {
                tools.features = Some(matrix.read(span)?);
            }
            let extent = format.decode(span, &mut tools.decoders, &mut tools.sink)?;
            tools.resample(extent.rate, rate, 0..check_len(extent.at(rate)? as usize)? as u64)
        })?;
        let Sink { samples, right, .. } = &mut self.tools.sink;
        reserve(samples, right.len()).map_err(|cause| Error::file(&clip.path, cause))?;
        samples.append(right);
        if clip.gain != 1.0 {
            samples.iter_mut().for_each(|sample| *sample *= clip.gain);
        }
        Ok(samples)
    }

    /// `len` samples of the clip from `first` on; or its last `len`, if it ends a little before they would.
    pub(crate) fn read_crop(
        &mut self,
        clip: &Clip,
        (asked, len): (u64, u64),
        rate: u32,
        downmix: Downmix,
    ) -> Result<Crop<'_>> {
        let read = |reader: &mut Self, first| {
            let samples = reader.read(&clip.part(first, len, rate), rate, downmix, f64::INFINITY);
            samples.map(|samples| (samples.len() / downmix.channels()) as u64)
        };
        self.tools.recording_len = None;
        let found = read(self, asked);
        let end = clip.place_of(asked, rate) + len;
        let missing = match (found, self.tools.recording_len.map(|total| end.saturating_sub(total))) {
            (Ok(found), _) => len - found,
            // A very short window may lie wholly in what a rounded duration adds.
            (Err(_), Some(missing)) if len < missing && missing <= u64::from(rate / 2) => missing,
            (Err(error), _) => return Err(error),
        };
        let first = asked.saturating_sub(missing);
        if missing > 0 {
            read(self, first)?;
        }
        Ok(Crop { samples: &self.tools.sink.samples, first, recording_len: self.tools.recording_len })
    }

    /// Plays `samples`, which hold one channel after another, at `speed`. `clip` is for an error to name.
    pub(crate) fn change_speed(
        &mut self,
        samples: &mut Vec<f32>,
        channels: usize,
        rate: u32,
        speed: f64,
        clip: &Clip,
    ) -> Result<()> {
        let (given, played_rate) = (samples.len() / channels, (f64::from(rate) * speed).round_ties_even() as u32);
        let (len, mut right) = (at_speed(given as u64, speed), samples.split_off(given));
        for channel in [&mut *samples, &mut right].into_iter().take(channels) {
            let converted = self.tools.resamplers.convert(channel, played_rate, rate, 0..len);
            converted.map_err(|fault| fault.in_file(&clip.path))?;
        }
        samples.append(&mut right);
        Ok(())
    }

    fn with_clip<T>(
        &mut self,
        clip: &Clip,
        rate: u32,
        purpose: Use,
        work: impl Fn(&Format, Span, &mut Tools) -> Parsed<T>,
    ) -> Result<T> {
        let (Self { files, tools }, path) = (self, &clip.path);
        tools.sink.opus_rate = if clip.speed == 1.0 { rate } else { opus_packets::RATE };
        // Decoders meet every kind of damage, and a panic in one must cost a row, not the job.
        let outcome = catch(|| {
            Ok(files.with(path, purpose, |file| {
                let span = Span::new(file, clip.offset, clip.len)?;
                let Sniffed { format, span, is_new } =
                    sniff(Span { is_exact: span.is_exact || clip.is_listed, ..span })?;
                tools.starts_anew = is_new;
                work(&format, span, tools)
            }))
        });
        let outcome = outcome.unwrap_or_else(|panic: Error| Err(Fault::from(panic).within("the decoder")));
        outcome.map_err(|fault| match clip.offset {
            0 => fault.in_file(path),
            offset => fault.within(format_args!("the clip at byte {offset}")).in_file(path),
        })
    }
}

fn is_whole(clip: &Clip) -> bool {
    clip.window.is_none() && clip.speed == 1.0
}

impl Tools {
    /// Leaves the clip's window in the sink, at `rate`, and returns its length.
    fn read_part(&mut self, clip: &Clip, format: &Format, span: Span, rate: u32, most_seconds: f64) -> Parsed<usize> {
        let cut = Cut::new(clip, format.rate(span, self.sink.opus_rate)?, rate)?;
        let most = ((most_seconds * f64::from(rate)) as u64).min(MOST_SAMPLES as u64);
        // One sample more shows that it is too long.
        let asked = cut.len.unwrap_or(u64::MAX).min(most + 1);
        let (source, first) = match clip.speed == 1.0 {
            true => (self.resamplers.source_of(cut.first..cut.first + asked, cut.played_rate, rate)?, cut.first),
            false => (cut.sped_source(asked), 0),
        };
        self.sink.wanted = source.start as i64..source.end as i64;
        let total = format.decode_part(&clip.path, span, &mut self.decoders, &mut self.sink)?;
        self.recording_len = total.map(|total| cut.total(total)).transpose()?;
        let len = check_len(total.map_or(Ok(asked), |total| cut.len_in(total))? as usize)?;
        if len as u64 > most {
            return longer_than_planned(most_seconds);
        }
        self.resample(cut.played_rate, rate, first..first + len as u64)?;
        Ok(len)
    }

    fn resample(&mut self, from: u32, to: u32, wanted: Range<u64>) -> Parsed<()> {
        self.sink.channels_mut().try_for_each(|channel| self.resamplers.convert(channel, from, to, wanted.clone()))
    }
}
