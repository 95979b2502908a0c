//! A part of a FLAC stream (RFC 9639). Each frame says where it starts, and decodes alone.

use std::ops::Range;

use symphonia::core::checksum::{Crc8Ccitt, Crc16Ansi};
use symphonia::core::codecs::audio::well_known::CODEC_ID_FLAC;
use symphonia::core::codecs::audio::{AudioCodecParameters, AudioDecoder};
use symphonia::core::io::Monitor;
use symphonia::default::codecs::FlacDecoder;

use super::ahead::Ahead;
use super::bare::bare;
use super::flac_tail::{FlacTail, decode_frame, holds_several, more_follows};
use super::search::{PROBE_BYTES, Point, search};
use super::sink::Sink;
use super::span::Span;
use super::tags::without_end_tags;
use super::unread::unread;
use crate::format::Cursor;
use crate::io::{Parsed, malformed};

/// In bits. The difference of two wider channels does not fit the integers that symphonia decodes with.
pub(super) const WIDEST_STEREO: u64 = 30;
const LONGEST_HEADER: usize = 16;
/// By their codes in a frame's header, from 1 on.
const RATES: [u64; 11] = [88_200, 176_400, 192_000, 8_000, 16_000, 22_050, 24_000, 32_000, 44_100, 48_000, 96_000];
const BITS: [u64; 7] = [8, 12, 0, 16, 20, 24, 32];

/// What STREAMINFO says.
pub(super) struct Stream {
    info: [u8; 34],
    /// A frame's first bytes.
    sync: [u8; 2],
    /// A frame's number counts samples, not frames.
    is_variable: bool,
    block: u64,
    pub(super) rate: u32,
    pub(super) channels: u64,
    pub(super) bits: u64,
    pub(super) samples: Option<u64>,
}

/// A frame's.
pub(super) struct Header {
    pub(super) samples: Range<u64>,
    /// The code for its channels.
    pub(super) layout: u8,
    pub(super) bytes: usize,
}

impl Header {
    pub(super) fn len(&self) -> usize {
        (self.samples.end - self.samples.start) as usize
    }
}

impl Stream {
    pub(super) fn new(span: Span) -> Parsed<Self> {
        let mut stream = Self::from_info(span)?;
        // Before 2007, frames of variable length had no sync code of their own.
        if stream.is_variable && span.read_up_to(FlacTail::new(span)?.first_frame, 2)?[..] == [0xff, 0xf8] {
            stream.sync[1] = 0xf8;
        }
        Ok(stream)
    }

    /// With no look at the frames.
    pub(super) fn from_info(span: Span) -> Parsed<Self> {
        let info: [u8; 34] = Cursor::new(&span.read_up_to(8, 34)?).read()?;
        let fields = big_endian(&info[10..18]);
        Ok(Self {
            info,
            sync: [0xff, if info[..2] == info[2..4] { 0xf8 } else { 0xf9 }],
            is_variable: info[..2] != info[2..4],
            block: big_endian(&info[2..4]),
            rate: (fields >> 44) as u32,
            channels: (fields >> 41 & 7) + 1,
            bits: (fields >> 36 & 31) + 1,
            samples: Some(fields & ((1 << 36) - 1)).filter(|&samples| samples > 0),
        })
    }

    pub(super) fn decoder(&self) -> Parsed<FlacDecoder> {
        let mut parameters = AudioCodecParameters::new();
        parameters.for_codec(CODEC_ID_FLAC).with_extra_data(self.info.into());
        Ok(FlacDecoder::try_new(&parameters, &Default::default())?)
    }

    /// Fails for a frame with this code for its channels, if it would be decoded wrongly.
    pub(super) fn refuse_wide_side(&self, layout: u8) -> Parsed<()> {
        if self.bits > WIDEST_STEREO && layout >= 8 { unread("FLAC in joint stereo of 32 bits") } else { Ok(()) }
    }

    /// The same for all frames.
    pub(super) fn refuse_wide_sides(&self, span: Span) -> Parsed<()> {
        let mut ahead = Ahead::new(span, 0, 64 << 10);
        while self.bits > WIDEST_STEREO && self.channels == 2 && ahead.skip_to(&self.sync, span.len)? {
            self.header(ahead.peek(LONGEST_HEADER)?).map_or(Ok(()), |header| self.refuse_wide_side(header.layout))?;
            ahead.skip(1);
        }
        Ok(())
    }

    /// The samples of the frame that `bytes` start with, if they start with a sound header of this stream.
    fn frame(&self, bytes: &[u8]) -> Option<Range<u64>> {
        self.header(bytes).map(|header| header.samples)
    }

    pub(super) fn header(&self, bytes: &[u8]) -> Option<Header> {
        let mut cursor = Cursor::new(bytes.strip_prefix(&self.sync)?);
        let [sizes, layout, lead] = cursor.read::<[u8; 3]>().ok()?;
        let mut take = |len: u32| cursor.take(len).ok();
        // The number is coded as UTF-8 is.
        let number = match lead.leading_ones() {
            0 => lead.into(),
            len @ 2..=7 => {
                let first = u64::from(lead & 0x7f >> len);
                take(len - 1)?.iter().fold(first, |number, &byte| number << 6 | u64::from(byte & 0x3f))
            }
            _ => return None,
        };
        let len = match u32::from(sizes >> 4) {
            0 => return None,
            1 => 192,
            code @ 2..=5 => 144 << code,
            code @ 6..=7 => big_endian(take(code - 5)?) + 1,
            code => 1 << code,
        };
        let rate = match sizes & 15 {
            0 => self.rate.into(),
            12 => big_endian(take(1)?) * 1000,
            13 => big_endian(take(2)?),
            14 => big_endian(take(2)?) * 10,
            code => *RATES.get(usize::from(code) - 1)?,
        };
        let channels = match u64::from(layout >> 4) {
            code @ 0..=7 => code + 1,
            8..=10 => 2,
            _ => return None,
        };
        let bits = usize::from(layout >> 1 & 7).checked_sub(1).map_or(self.bits, |code| BITS[code]);
        take(1)?;
        let (header_bytes, mut crc) = (bytes.len() - cursor.rest().len(), Crc8Ccitt::new(0));
        crc.process_buf_bytes(&bytes[..header_bytes]);
        let start = if self.is_variable { number } else { number * self.block };
        let ours = (rate, channels, bits) == (self.rate.into(), self.channels, self.bits) && len <= self.block;
        let header = Header { samples: start..start + len, layout: layout >> 4, bytes: header_bytes };
        (ours && layout & 1 == 0 && crc.crc() == 0).then_some(header)
    }

    /// How far ahead the next frame is, which must start at `sample` if that is given.
    fn next_frame(&self, ahead: &mut Ahead, reach: usize, sample: Option<u64>) -> Parsed<Option<usize>> {
        let mut from = 1;
        while let Some(place) = ahead.find(&self.sync, from..reach)? {
            let frame = self.frame(&ahead.peek(place + LONGEST_HEADER)?[place..]);
            if frame.is_some_and(|frame| sample.is_none_or(|sample| sample == frame.start)) {
                return Ok(Some(place));
            }
            from = place + 1;
        }
        Ok(None)
    }

    /// A frame at or shortly before `target`. If the span does not end with this stream's last frame, other streams
    /// may be in it, and only the first frame is known to be ours.
    pub(super) fn seek(&self, span: Span, first: Point, frame_bytes: u64, target: u64) -> Parsed<Point> {
        if span.open_ended || target <= first.sample + self.block {
            return Ok(first);
        }
        let tail_start = span.len.saturating_sub(frame_bytes);
        let tail = span.read_up_to(tail_start, frame_bytes)?;
        let mut places = memchr::memmem::rfind_iter(&tail, &self.sync);
        let last = places.find_map(|place| Some((tail_start + place as u64, self.frame(&tail[place..])?)));
        let Some((byte, last)) = last.filter(|(_, last)| self.samples.is_none_or(|samples| samples == last.end)) else {
            return Ok(first);
        };
        search(first, Point { byte, sample: last.start }, target, self.block, &mut |bytes| {
            let mut ahead = Ahead::new(span, bytes.start, PROBE_BYTES);
            while ahead.skip_to(&self.sync, bytes.end)? {
                if let Some(frame) = self.frame(ahead.peek(LONGEST_HEADER)?) {
                    return Ok(Some(Point { byte: ahead.offset(), sample: frame.start }));
                }
                ahead.skip(1);
            }
            Ok(None)
        })
    }

    /// Decodes what `out` wants, and returns the stream's length if that is known by then.
    pub(super) fn decode(&self, span: Span, out: &mut Sink) -> Parsed<Option<u64>> {
        let span = without_end_tags(span)?;
        let mut decoder = self.decoder()?;
        let FlacTail { first_frame, frame_bytes_bound, .. } = FlacTail::new(span)?;
        // A piece of a broadcast has no length, and starts late.
        let origin = match self.samples {
            Some(_) => 0,
            None => self.frame(&span.read_up_to(first_frame, LONGEST_HEADER as u64)?).map_or(0, |frame| frame.start),
        };
        let wanted = origin + out.wanted.start as u64..origin + out.wanted.end as u64;
        let start = self.seek(span, Point { byte: first_frame, sample: origin }, frame_bytes_bound, wanted.start)?;
        let (mut ahead, mut position) = (Ahead::new(span, start.byte, 64 << 10), start.sample);
        let reach = frame_bytes_bound as usize;
        while position < wanted.end {
            let damaged = move || malformed(format!("it is damaged or cut short after sample {}", position - origin));
            let Some(frame) = self.frame(ahead.peek(LONGEST_HEADER)?).filter(|frame| frame.start == position) else {
                return damaged();
            };
            let (is_wanted, place) = (frame.end > wanted.start, Some((position - origin) as i64));
            if self.samples == Some(frame.end) {
                let len = decode_frame(ahead.peek(reach)?, &mut decoder)? as u64;
                out.push_decoded(&decoder.last_decoded(), place)?;
                out.goes_on = wanted.end > frame.end && more_follows(span, ahead.offset() + len)?;
                break;
            }
            let may_be_last = self.samples.is_none() && ahead.rest() <= frame_bytes_bound;
            let len = match self.next_frame(&mut ahead, reach, Some(frame.end))? {
                Some(len) => len,
                None if may_be_last && self.next_frame(&mut ahead, reach, None)?.is_none() => ahead.rest() as usize,
                None => return damaged(),
            };
            out.goes_on |= ahead.rest() == len as u64 && holds_several(ahead.peek(len)?, &mut decoder);
            if is_wanted {
                let (bytes, mut crc) = (ahead.peek(len)?, Crc16Ansi::new(0));
                crc.process_buf_bytes(bytes);
                if crc.crc() != 0 {
                    return damaged();
                }
                out.push_decoded(&decoder.decode_ref(&bare(bytes))?, place)?;
            }
            ahead.skip(len);
            position = frame.end;
            if ahead.rest() == 0 {
                return Ok(Some(position - origin));
            }
        }
        Ok(self.samples)
    }
}

fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}
