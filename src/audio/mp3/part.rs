//! A part of an MP3 stream.

use std::path::Path;

use symphonia::core::codecs::audio::AudioDecoder;
use symphonia::default::codecs::MpaDecoder;

use super::frames::{Frames, Header, Kind};
use super::layer3::Layer3;
use super::points::SeekPoints;
use super::stray;
use crate::audio::bare::bare;
use crate::audio::packets::{self, Codec, Stream};
use crate::audio::sink::Sink;
use crate::audio::span::Span;
use crate::audio::tags::without_end_tags;
use crate::io::{Parsed, malformed};

/// A frame's samples overlap with the frame before, and pass through a filter that remembers the one before that.
const OVERLAPPING_FRAMES: u64 = 2;

/// Is given a frame and its number, and says whether to go on.
type OnFrame<'a> = &'a mut dyn FnMut(u64, &Header, &[u8]) -> Parsed<bool>;

pub(in crate::audio) fn kind(span: Span) -> Parsed<Kind> {
    match Header::parse(&span.read_up_to(0, 4)?) {
        Some(header) => Ok(header.kind),
        None => malformed("its first MP3 frame is damaged, or has a free bit rate"),
    }
}

/// Decodes what `out` wants, and returns the stream's length, unless damage further on hides it.
pub(in crate::audio) fn decode_part(
    path: &Path,
    span: Span,
    layer3: &mut Layer3,
    out: &mut Sink,
) -> Parsed<Option<u64>> {
    let (span, kind) = (without_end_tags(span)?, kind(span)?);
    let Stream { parameters, declared, delay, .. } = packets::open(&Codec::Mp3, span)?;
    let frame_samples = kind.frame_samples();
    let declared_frames = declared.map(|samples| (samples + delay).div_ceil(frame_samples));
    let points = SeekPoints::of(path, span, kind, declared_frames.unwrap_or(u64::MAX))?;
    let found = (points.frames * frame_samples).saturating_sub(delay);
    let samples = match declared {
        Some(declared) if declared <= found => Some(declared),
        // Frames are missing, and nothing says where.
        Some(declared) if points.fill_the_span => {
            return malformed(format!("it is damaged or cut short: it declares {declared} samples and holds {found}"));
        }
        None if points.fill_the_span => Some(found),
        _ if out.wanted.end as u64 <= found => None,
        _ => return malformed(format!("it is damaged or cut short after sample {found}")),
    };
    if let (Some(declared), false) = (declared, points.fill_the_span || span.open_ended) {
        out.goes_on = out.wanted.end as u64 > declared && stray::goes_on_after(span, declared + delay)?;
    }
    let first = (out.wanted.start as u64 + delay) / frame_samples;
    let end = (out.wanted.end as u64 + delay).div_ceil(frame_samples).min(points.frames);
    if first >= end {
        return Ok(samples);
    }
    let reservoir_frames = kind.reservoir_bytes().div_ceil(points.least_main_data.max(1)) as u64;
    let warm_from = first.saturating_sub(OVERLAPPING_FRAMES + reservoir_frames);
    let (start, offset) = points.before(warm_from);
    let position = |number: u64| (number * frame_samples) as i64 - delay as i64;
    let each_frame = |work: OnFrame| {
        let mut frames = Frames::new(span, offset, kind);
        for number in start..end {
            let Some((header, frame)) = frames.next_frame()? else {
                return malformed("it changed while it was being read");
            };
            if number >= warm_from && !work(number, &header, frame)? {
                return Ok(false);
            }
        }
        Ok(true)
    };
    layer3.start();
    let is_ordinary = each_frame(&mut |number, header, frame| {
        if number + OVERLAPPING_FRAMES < first {
            layer3.pass(header, frame);
            return Ok(true);
        }
        let Some((rate, channels)) = layer3.decode(frame) else { return Ok(false) };
        out.push_channels(rate, channels, Some(position(number))).map(|()| true)
    })?;
    if !is_ordinary {
        out.keep(0..0);
        let mut decoder = MpaDecoder::try_new(&parameters, &Default::default())?;
        each_frame(&mut |number, _, frame| {
            out.push_decoded(&decoder.decode_ref(&bare(frame))?, Some(position(number))).map(|()| true)
        })?;
    }
    Ok(samples)
}
