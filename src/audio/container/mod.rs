//! MP4 and Matroska, whose packets symphonia finds. Their first audio track is read.

mod decoder;
mod ebml;
mod edits;
mod source;

use std::io::ErrorKind;

use symphonia::core::codecs::CodecParameters;
use symphonia::core::errors::Error::{IoError, SeekError};
use symphonia::core::errors::SeekErrorKind;
use symphonia::core::formats::{FormatReader, SeekMode, SeekTo};
use symphonia::core::io::MediaSourceStream;
use symphonia::core::packet::Packet;
use symphonia::core::units::Timestamp;
use symphonia::default::formats::{IsoMp4Reader, MkvReader};

use self::decoder::Decoder;
use self::edits::{Edits, check_boxes};
use self::source::Seekable;
use super::extent::Extent;
use super::sink::Sink;
use super::span::Span;
use super::unread::unread;
use crate::io::{Parsed, malformed};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Container {
    Mp4,
    Matroska,
}

/// Neither has checksums, so a jump in the packets' times is all that shows a loss. A recorder's clock jitters less.
const MOST_JUMP_SECONDS: f64 = 0.25;
/// Matroska states an encoder's delay to the millisecond. These are AAC's and MP3's.
const USUAL_DELAYS: [i64; 4] = [1024, 2048, 2112, 1105];

pub(super) struct Track<'a> {
    reader: Box<dyn FormatReader + 'a>,
    container: Container,
    file: Span<'a>,
    id: u32,
    decoder: Decoder,
    /// Samples in one tick of a packet's time.
    tick: f64,
    /// Samples that the encoder put before the recording's first, where the header says.
    delay: Option<i64>,
    /// Only an MP4 that lists all its packets, at even times, states this exactly.
    samples: Option<u64>,
    /// With uneven times, that of the first packet which is past the recording.
    ends_at: i64,
    /// What a fragmented MP4 says that it holds, with the delay.
    least_held: i64,
}

impl<'a> Track<'a> {
    /// Opus may be decoded at `opus_rate`.
    pub(super) fn open(container: Container, span: Span<'a>, opus_rate: u32) -> Parsed<Self> {
        if span.open_ended {
            return malformed("MP4 and Matroska within another file need a length after their offset");
        }
        let source = MediaSourceStream::new(Box::new(Seekable::new(span)), Default::default());
        let reader: Box<dyn FormatReader> = match container {
            Container::Mp4 => Box::new(IsoMp4Reader::try_new(source, Default::default())?),
            Container::Matroska => Box::new(MkvReader::try_new(source, Default::default())?),
        };
        let mut audio = reader.tracks().iter().enumerate().filter_map(|(place, track)| match &track.codec_params {
            Some(CodecParameters::Audio(parameters)) => Some((place, track, parameters)),
            _ => None,
        });
        let Some((place, track, parameters)) = audio.next() else { return malformed("it has no audio track") };
        let decoder = Decoder::new(parameters, container, opus_rate)?;
        let (rate, base) = (f64::from(decoder.rate()), track.time_base.unwrap_or_default());
        let tick = rate * f64::from(base.numer.get()) / f64::from(base.denom.get());
        let (mut delay, mut samples, mut ends_at, mut least_held) = (decoder.delay(), None, i64::MAX, 0);
        if container == Container::Mp4 {
            if decoder.is_aac() && tick == 0.5 {
                // Its time counts the samples that the high band would double.
                return unread("HE-AAC");
            }
            let edits = Edits::of(span, place)?;
            let (held, skipped) = (track.duration.map_or(0.0, |ticks| ticks.get() as f64 * tick), edits.skipped(tick));
            delay = Some(skipped as i64);
            match edits.kept(held as u64, tick, rate) {
                Some(kept) if edits.is_uneven => ends_at = (skipped + kept) as i64,
                Some(kept) => samples = Some(kept),
                None => least_held = held as i64,
            }
        }
        Ok(Self { id: track.id, reader, container, file: span, decoder, tick, delay, samples, ends_at, least_held })
    }

    pub(super) fn rate(&self) -> u32 {
        self.decoder.rate()
    }

    pub(super) fn declared_extent(&self) -> Option<Extent> {
        self.samples.map(|samples| Extent { rate: self.rate(), samples })
    }

    fn next_packet(&mut self) -> Parsed<Option<Packet>> {
        loop {
            match (self.reader.next_packet(), self.container) {
                (Ok(Some(packet)), _) if packet.track_id != self.id => {}
                (Ok(Some(packet)), _) if self.time_of(&packet) >= self.ends_at => return Ok(None),
                (Ok(None), Container::Matroska) => return ebml::is_whole(self.file).map(|_| None),
                (Ok(None), Container::Mp4) => return check_boxes(self.file).map(|()| None),
                (Err(IoError(cause)), Container::Matroska)
                    if cause.kind() == ErrorKind::UnexpectedEof && ebml::is_whole(self.file)? =>
                {
                    return Ok(None);
                }
                (outcome, _) => return Ok(outcome?),
            }
        }
    }

    fn time_of(&self, packet: &Packet) -> i64 {
        ((packet.pts.get() as f64 * self.tick) as i64).clamp(-(1 << 60), 1 << 60)
    }

    /// From a first packet that is stamped before zero.
    fn delay_of(&self, first: &Packet) -> i64 {
        let stated = (-self.time_of(first)).max(0);
        let is_meant = |usual: &i64| stated > 0 && (usual - stated).abs() as f64 <= 1.5 * self.tick;
        USUAL_DELAYS.into_iter().find(is_meant).unwrap_or(stated)
    }

    /// Decodes what `out` wants, and returns the recording's length if that is known by then.
    pub(super) fn decode(mut self, out: &mut Sink) -> Parsed<Option<u64>> {
        out.admit(self.rate(), 0)?;
        out.wanted.end = out.wanted.end.min(self.samples.map_or(i64::MAX, |samples| samples as i64));
        if out.wanted.is_empty() && self.samples.is_some() {
            return Ok(self.samples);
        }
        let warm_from = out.wanted.start.saturating_sub(self.decoder.pre_roll());
        let target = warm_from.saturating_add(self.delay.unwrap_or(0));
        let mut seeks = self.samples.is_some() && warm_from > 0 && self.decoder.counts_in(self.tick);
        if seeks {
            let to = SeekTo::Timestamp { ts: Timestamp::new((target as f64 / self.tick) as i64), track_id: self.id };
            match self.reader.seek(SeekMode::Accurate, to) {
                // symphonia moves the other tracks first, and gives up if one of them has ended by then.
                Err(SeekError(SeekErrorKind::OutOfRange)) => seeks = false,
                outcome => outcome.map(drop)?,
            }
        }
        let Some(first) = self.next_packet()? else { return malformed("it has no packet of audio") };
        let delay = self.delay.unwrap_or_else(|| self.delay_of(&first));
        let mut position = if seeks { self.time_of(&first) } else { 0 } - delay;
        let (mut lag, mut next) = (self.time_of(&first) - position, Some(first));
        while let Some(packet) = next {
            let own_lag = self.time_of(&packet) - position;
            // Where times give the length, small steps must not add up either.
            let before = if self.samples.is_some() { lag } else { std::mem::replace(&mut lag, own_lag) };
            if before.abs_diff(own_lag) as f64 > MOST_JUMP_SECONDS * f64::from(self.rate()) {
                return malformed(format!("it is damaged, or has a gap, after sample {position}"));
            }
            position += match self.decoder.samples_in(&packet)? {
                Some(len) if position + len as i64 <= warm_from => len,
                _ => self.decoder.decode(&packet, position, out)?,
            } as i64;
            if position >= out.wanted.end {
                return Ok(self.samples);
            }
            next = self.next_packet()?;
        }
        let least =
            self.samples.map_or(self.least_held - delay - i64::from(self.rate() / 10), |samples| samples as i64);
        if position < least {
            return malformed(format!("it is damaged or cut short after sample {position}"));
        }
        out.admit(self.rate(), 0).map(|()| Some(position.max(0) as u64))
    }
}
