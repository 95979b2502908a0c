//! Samples that are stored one after another, as in WAV and SPHERE.

use std::ops::Range;

use super::extent::Extent;
use super::sink::Sink;
use super::span::Span;
use super::unread::unread;
use crate::io::{Parsed, malformed};

#[derive(Clone, Copy)]
pub(super) enum Kind {
    /// Little-endian; a single byte is unsigned.
    Integer,
    /// Signed integers, a single byte too.
    BigEndian,
    /// As ALSA stores 24 bits: in the low three bytes of four.
    Low24,
    Float,
    BigEndianFloat,
    ALaw,
    MuLaw,
}

#[derive(Clone, Copy)]
pub(super) struct Encoding {
    pub(super) kind: Kind,
    pub(super) channels: usize,
    pub(super) rate: u32,
    pub(super) sample_bytes: usize,
}

/// Where a clip's samples are, all of which are there.
pub(super) struct Samples {
    encoding: Encoding,
    offset: u64,
    frames: u64,
}

/// Fails unless `span` has `len` bytes at `offset`.
pub(super) fn check_whole(span: Span, offset: u64, len: u64) -> Parsed<()> {
    match span.skip(offset)?.len {
        rest if len > rest => malformed(format!("it is cut short: {rest} of {len} bytes of samples are there")),
        _ => Ok(()),
    }
}

impl Samples {
    /// `len` bytes at `offset`.
    pub(super) fn new(span: Span, encoding: Encoding, offset: u64, len: u64) -> Parsed<Self> {
        if !matches!(encoding.channels, 1..=0xffff) {
            return malformed(format!("it cannot have {} channels", encoding.channels));
        }
        check_whole(span, offset, len)?;
        Ok(Self { encoding, offset, frames: len / (encoding.channels * encoding.sample_bytes) as u64 })
    }

    pub(super) fn extent(&self) -> Extent {
        Extent { rate: self.encoding.rate, samples: self.frames }
    }

    /// The place of the byte after the last sample.
    pub(super) fn end(&self) -> u64 {
        self.offset + self.frames * (self.encoding.channels * self.encoding.sample_bytes) as u64
    }

    /// Others state 24 bits and use the high three bytes. A quiet `part` of such a file looks like a loud one of ours,
    /// but for its low bytes of zero, so then the file decides, as far as its first low byte that is not zero.
    fn is_low24(&self, span: Span, part: &[u8]) -> Parsed<bool> {
        // Whether some negative samples have their sign extended, whether some do not, and whether any is neither.
        let mut seen = [false; 3];
        let mut look_at = |bytes: &[u8]| {
            for &[_, _, high, top] in bytes.as_chunks().0 {
                seen[0] |= top == 0xff && high >= 0x80;
                seen[1] |= top == 0 && high >= 0x80;
                seen[2] |= top != 0 && (top != 0xff || high < 0x80);
            }
        };
        look_at(part);
        let len = self.frames * 4 * self.encoding.channels as u64;
        let is_doubtful = |bytes: &[u8]| bytes.iter().step_by(4).all(|&low| low == 0);
        if (part.len() as u64) < len && is_doubtful(part) {
            for start in (0..len).step_by(1 << 20) {
                let bytes = span.read_up_to(self.offset + start, (len - start).min(1 << 20))?;
                look_at(&bytes);
                if !is_doubtful(&bytes) {
                    break;
                }
            }
        }
        Ok(matches!(seen, [false, _, false] | [_, false, false]))
    }

    /// `frames` are within its extent.
    pub(super) fn decode(&self, span: Span, frames: Range<u64>, out: &mut Sink) -> Parsed<()> {
        let Encoding { kind, channels, rate, sample_bytes } = self.encoding;
        let (len, frame_bytes) = (frames.end - frames.start, (channels * sample_bytes) as u64);
        out.admit(rate, len as usize)?;
        let data = span.read_up_to(self.offset + frames.start * frame_bytes, len * frame_bytes)?;
        let integer = |bytes| i32::from_le_bytes(bytes) as f32 / 2_147_483_648.0;
        match (kind, sample_bytes) {
            (Kind::Integer, 1) => out.extend(&data, channels, |byte| (f32::from(byte) - 128.0) / 128.0),
            (Kind::Integer, 2) => {
                out.extend(data.as_chunks().0, channels, |bytes| f32::from(i16::from_le_bytes(bytes)) / 32_768.0)
            }
            (Kind::Integer, 3) => out.extend(data.as_chunks().0, channels, |[a, b, c]| integer([0, a, b, c])),
            (Kind::Integer, _) => out.extend(data.as_chunks().0, channels, integer),
            (Kind::BigEndian, 1) => out.extend(&data, channels, |a| integer([0, 0, 0, a])),
            (Kind::BigEndian, 2) => out.extend(data.as_chunks().0, channels, |[a, b]| integer([0, 0, b, a])),
            (Kind::BigEndian, 3) => out.extend(data.as_chunks().0, channels, |[a, b, c]| integer([0, c, b, a])),
            (Kind::BigEndian, _) => out.extend(data.as_chunks().0, channels, |[a, b, c, d]| integer([d, c, b, a])),
            (Kind::Low24, _) if !self.is_low24(span, &data)? => {
                unread("WAV that states 24 bits and fills all four bytes")
            }
            (Kind::Low24, _) => out.extend(data.as_chunks().0, channels, |[a, b, c, _]| integer([0, a, b, c])),
            (Kind::BigEndianFloat, 4) => out.extend(data.as_chunks().0, channels, f32::from_be_bytes),
            (Kind::BigEndianFloat, _) => {
                out.extend(data.as_chunks().0, channels, |bytes| f64::from_be_bytes(bytes) as f32)
            }
            (Kind::Float, 4) => out.extend(data.as_chunks().0, channels, f32::from_le_bytes),
            (Kind::Float, _) => out.extend(data.as_chunks().0, channels, |bytes| f64::from_le_bytes(bytes) as f32),
            (Kind::ALaw, _) => out.extend(&data, channels, a_law),
            (Kind::MuLaw, _) => out.extend(&data, channels, mu_law),
        }
    }
}

/// ITU-T G.711.
fn a_law(byte: u8) -> f32 {
    let byte = i32::from(byte ^ 0x55);
    let (segment, step) = (byte >> 4 & 7, (byte & 15) << 4 | 8);
    let magnitude = if segment == 0 { step } else { (step + 256) << (segment - 1) };
    (if byte & 0x80 == 0 { -magnitude } else { magnitude }) as f32 / 32_768.0
}

/// ITU-T G.711.
fn mu_law(byte: u8) -> f32 {
    let byte = i32::from(!byte);
    let magnitude = ((((byte & 15) << 3) + 132) << (byte >> 4 & 7)) - 132;
    (if byte & 0x80 == 0 { magnitude } else { -magnitude }) as f32 / 32_768.0
}
