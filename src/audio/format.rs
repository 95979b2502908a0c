//! Telling the formats apart, and what each can do.

use std::path::Path;

use super::extent::Extent;
use super::flac_quick::Flac;
use super::mp3::{self, Layer3};
use super::packets::{self, Codec};
use super::sink::Sink;
use super::span::Span;
use super::vorbis::{self, Vorbis};
use super::{flac_part, opus, pcm, sphere, wav};
use crate::io::{Fault, Parsed, malformed};

pub(super) enum Format {
    Plain(pcm::Samples),
    Vorbis,
    Opus,
    Packets(Codec),
}

/// What one clip's decoding leaves for the next to use.
#[derive(Default)]
pub(super) struct Decoders {
    vorbis: Vorbis,
    flac: Flac,
    layer3: Option<Box<Layer3>>,
}

/// Goes by content, not by name; and by the first bytes only, so that an offset that is a little off is noticed.
pub(super) fn sniff(mut span: Span) -> Parsed<(Format, Span)> {
    loop {
        let format = match *span.read_up_to(0, 10)? {
            [] => return malformed("it is empty"),
            [b'I', b'D', b'3', _, _, flags, a, b, c, d] => {
                let len = [a, b, c, d].iter().fold(0, |len, &byte| len << 7 | u64::from(byte & 0x7f));
                span = span.skip(len + if flags & 0x10 == 0 { 10 } else { 20 })?;
                // Some taggers leave padding that the tag's length does not count.
                span = span.skip(span.read_up_to(0, 16 << 10)?.iter().take_while(|&&byte| byte == 0).count() as u64)?;
                continue;
            }
            [b'R', b'I', b'F', b'F', ..] | [b'R', b'F', b'6', b'4', ..] => Format::Plain(wav::read_header(span)?),
            [b'N', b'I', b'S', b'T', b'_', b'1', b'A', ..] => Format::Plain(sphere::read_header(span)?),
            // A first page of one packet has a header of 28 bytes.
            [b'O', b'g', b'g', b'S', ..] if span.read_up_to(28, 8)? == opus::MAGIC => Format::Opus,
            [b'O', b'g', b'g', b'S', ..] => Format::Vorbis,
            [b'f', b'L', b'a', b'C', ..] => Format::Packets(Codec::Flac),
            [0xff, second, ..] if second & 0xe6 == 0xe2 => Format::Packets(Codec::Mp3),
            _ => return malformed("it does not start as WAV, SPHERE, FLAC, Ogg or MP3 does"),
        };
        return Ok((format, span));
    }
}

impl Format {
    pub(super) fn rate(&self, span: Span) -> Parsed<u32> {
        Ok(match self {
            Self::Plain(samples) => samples.extent().rate,
            Self::Opus => opus::RATE,
            Self::Vorbis => vorbis::read_rate(span)?.0,
            Self::Packets(Codec::Flac) => flac_part::Stream::new(span)?.rate,
            Self::Packets(Codec::Mp3) => mp3::kind(span)?.rate,
        })
    }

    pub(super) fn declared_extent(&self, span: Span) -> Parsed<Option<Extent>> {
        match self {
            Self::Plain(samples) => Ok(Some(samples.extent())),
            Self::Opus => opus::declared_extent(span),
            Self::Vorbis => vorbis::declared_extent(span),
            Self::Packets(codec) => packets::declared_extent(codec, span),
        }
    }

    pub(super) fn decode(&self, span: Span, decoders: &mut Decoders, out: &mut Sink) -> Parsed<Extent> {
        let Decoders { vorbis, flac, layer3 } = decoders;
        match self {
            Self::Plain(samples) => samples.decode(span, 0..samples.extent().samples, out)?,
            Self::Opus => opus::decode(span, out)?,
            Self::Vorbis => vorbis.decode(span, out)?,
            Self::Packets(Codec::Flac) if flac.decode(span, out)? => {}
            Self::Packets(Codec::Flac) => packets::decode(&Codec::Flac, span, None, out)?,
            Self::Packets(Codec::Mp3) => mp3::decode(span, layer3.get_or_insert_with(Layer3::new), out)?,
        }
        Ok(out.extent())
    }

    /// Decodes what `out` wants, as far as the recording goes, and returns the recording's length. That may be `None`
    /// if all that is wanted is there.
    pub(super) fn decode_part(
        &self,
        path: &Path,
        span: Span,
        Decoders { vorbis, flac, layer3 }: &mut Decoders,
        out: &mut Sink,
    ) -> Parsed<Option<u64>> {
        let (start, end) = (out.wanted.start as u64, out.wanted.end as u64);
        let total = match self {
            Self::Plain(samples) => {
                let total = samples.extent().samples;
                samples.decode(span, start.min(total)..end.min(total), out).map(|()| Some(total))?
            }
            Self::Opus => opus::decode_part(span, out)?,
            Self::Vorbis => vorbis.decode_part(span, out)?,
            Self::Packets(Codec::Flac) if flac.decode_part(span, out)? => flac_part::Stream::new(span)?.samples,
            Self::Packets(Codec::Flac) => flac_part::Stream::new(span)?.decode(span, out)?,
            Self::Packets(Codec::Mp3) => mp3::decode_part(path, span, layer3.get_or_insert_with(Layer3::new), out)?,
        };
        let (len, found) = (end.min(total.unwrap_or(end)).saturating_sub(start), out.extent().samples);
        if found < len {
            return malformed(format!("it is damaged or cut short after sample {}", start + found));
        }
        // A last packet is padded.
        out.keep(0..len as usize);
        Ok(total)
    }
}

impl From<symphonia::core::errors::Error> for Fault {
    fn from(error: symphonia::core::errors::Error) -> Self {
        match error {
            symphonia::core::errors::Error::IoError(cause) if cause.raw_os_error().is_some() => Self::Io(cause),
            other => Self::Malformed(format!("it is damaged or cut short ({other})")),
        }
    }
}
