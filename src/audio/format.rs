//! What each format can do.

use std::path::Path;

use super::adpcm::Blocks;
use super::container::{Container, Track};
use super::extent::Extent;
use super::flac_quick::Flac;
use super::mp3::{self, Layer3};
use super::ogg_chain::{self, Codec as Ogg};
use super::packets::{self, Codec};
use super::sink::Sink;
use super::span::Span;
use super::stored_features::Matrix;
use super::unread::goes_on;
use super::vorbis::{self, Vorbis};
use super::{flac_part, ogg_flac, opus, pcm};
use crate::io::{Fault, Parsed, malformed};

const NO_AUDIO: &str = "it holds features, which serve only `fbank` outputs, whole and with no augmentation but masks";
/// AU's.
const SHORTEST_HEADER: u64 = 24;

pub(super) enum Format {
    Plain(pcm::Samples),
    Adpcm(Blocks),
    Ogg(Ogg),
    Packets(Codec),
    Container(Container),
    Features(Matrix),
}

/// What one clip's decoding leaves for the next to use.
#[derive(Default)]
pub(super) struct Decoders {
    vorbis: Vorbis,
    flac: Flac,
    layer3: Option<Box<Layer3>>,
}

impl Format {
    /// Of the samples that decoding gives. For Opus, that may be `opus_rate`.
    pub(super) fn rate(&self, span: Span, opus_rate: u32) -> Parsed<u32> {
        Ok(match self {
            Self::Plain(samples) => samples.extent().rate,
            Self::Adpcm(blocks) => blocks.extent().rate,
            Self::Ogg(Ogg::Opus) => opus::head(span)?.decoding_rate(opus_rate),
            Self::Ogg(Ogg::Vorbis) => vorbis::read_rate(span)?.0,
            Self::Ogg(Ogg::Flac) => ogg_flac::stream(span)?.rate,
            Self::Packets(Codec::Flac) => flac_part::Stream::from_info(span)?.rate,
            Self::Packets(Codec::Mp3) => mp3::kind(span)?.rate,
            Self::Packets(Codec::Mp2) => packets::open(&Codec::Mp2, span)?.parameters.sample_rate.unwrap_or(0),
            Self::Container(container) => Track::open(*container, span, opus_rate)?.rate(),
            Self::Features(_) => return malformed(NO_AUDIO),
        })
    }

    pub(super) fn declared_extent(&self, span: Span, opus_rate: u32) -> Parsed<Option<Extent>> {
        match self {
            Self::Plain(samples) => Ok(Some(samples.extent())),
            Self::Adpcm(blocks) => Ok(Some(blocks.extent())),
            Self::Ogg(Ogg::Opus) => opus::declared_extent(span),
            Self::Ogg(Ogg::Vorbis) => vorbis::declared_extent(span),
            Self::Ogg(Ogg::Flac) => Ok(None),
            Self::Packets(codec) => packets::declared_extent(codec, span),
            Self::Container(container) => Ok(Track::open(*container, span, opus_rate)?.declared_extent()),
            Self::Features(matrix) => Ok(Some(matrix.extent())),
        }
    }

    /// Only to count its samples. A plan has to keep the length that the first release found, even where that is not
    /// all of the file; such a row fails when it is read.
    pub(super) fn count(&self, span: Span, decoders: &mut Decoders, out: &mut Sink) -> Parsed<Extent> {
        let Decoders { vorbis, flac, layer3 } = decoders;
        out.wanted = 0..i64::MAX;
        match self {
            Self::Plain(samples) => samples.decode(span, 0..samples.extent().samples, out)?,
            Self::Adpcm(blocks) => blocks.decode(span, out)?,
            Self::Ogg(_) => ogg_chain::decode(span, vorbis, out)?,
            Self::Packets(Codec::Flac) if flac.decode(span, out)? => {}
            Self::Packets(Codec::Mp3) => mp3::decode(span, layer3.get_or_insert_with(Layer3::new), out)?,
            Self::Packets(codec) => packets::decode(codec, span, None, out)?,
            Self::Container(container) => Track::open(*container, span, out.opus_rate)?.decode(out).map(drop)?,
            Self::Features(_) => return malformed(NO_AUDIO),
        }
        Ok(out.extent())
    }

    pub(super) fn decode(&self, span: Span, decoders: &mut Decoders, out: &mut Sink) -> Parsed<Extent> {
        self.refuse_misread(span)?;
        let extent = self.count(span, decoders, out)?;
        if out.goes_on { goes_on() } else { Ok(extent) }
    }

    /// Fails if a second file follows samples whose size the header states, where chunks of tags would be.
    pub(super) fn refuse_joined(&self, span: Span) -> Parsed<()> {
        let end = match self {
            Self::Plain(samples) => samples.end(),
            Self::Adpcm(blocks) => blocks.end(),
            _ => return Ok(()),
        };
        if span.len.saturating_sub(end) < SHORTEST_HEADER {
            return Ok(());
        }
        let (header, tail) = (span.read_up_to(0, 12)?, span.read_up_to(end, 8 << 10)?);
        // After the first mark come a size, and in all but AU a second mark.
        let is_header = |place: usize| place == 0 || tail.get(place + 8..place + 12) == header.get(8..);
        if memchr::memmem::find_iter(&tail, &header[..4]).any(is_header) { goes_on() } else { Ok(()) }
    }

    fn refuse_misread(&self, span: Span) -> Parsed<()> {
        match self {
            Self::Packets(Codec::Flac) => flac_part::Stream::new(span)?.refuse_wide_sides(span),
            _ => Ok(()),
        }
    }

    /// Decodes what `out` wants, as far as the recording goes, and returns the recording's length. That may be `None`
    /// if all that is wanted is there.
    pub(super) fn decode_part(
        &self,
        path: &Path,
        span: Span,
        decoders: &mut Decoders,
        out: &mut Sink,
    ) -> Parsed<Option<u64>> {
        self.refuse_misread(span)?;
        let (start, end) = (out.wanted.start as u64, out.wanted.end as u64);
        let from_the_whole = |decoders: &mut Decoders, out: &mut Sink| {
            out.keep(0..0);
            let total = self.decode(span, decoders, out)?.samples;
            out.keep(start as usize..end as usize);
            Ok(Some(total))
        };
        let total = match (self, self.seek(path, span, decoders, out)) {
            (Self::Ogg(Ogg::Flac) | Self::Packets(Codec::Mp2), _) => from_the_whole(decoders, out)?,
            // Chained streams, and frames with tags between them, have no positions to seek by.
            (Self::Ogg(_) | Self::Packets(Codec::Mp3), Err(Fault::Malformed(cause))) => {
                from_the_whole(decoders, out).map_err(|fault| match fault {
                    Fault::Malformed(_) => Fault::Malformed(cause),
                    io => io,
                })?
            }
            (_, total) => total?,
        };
        if out.goes_on {
            return goes_on();
        }
        let (len, found) = (end.min(total.unwrap_or(end)).saturating_sub(start), out.extent().samples);
        if found < len {
            return malformed(format!("it is damaged or cut short after sample {}", start + found));
        }
        // A last packet is padded.
        out.keep(0..len as usize);
        Ok(total)
    }

    /// The same for formats that can decode a part alone. It does nothing for others.
    fn seek(&self, path: &Path, span: Span, decoders: &mut Decoders, out: &mut Sink) -> Parsed<Option<u64>> {
        let (Decoders { vorbis, flac, layer3 }, start, end) =
            (decoders, out.wanted.start as u64, out.wanted.end as u64);
        match self {
            Self::Plain(samples) => {
                let total = samples.extent().samples;
                samples.decode(span, start.min(total)..end.min(total), out).map(|()| Some(total))
            }
            Self::Adpcm(blocks) => blocks.decode(span, out).map(|()| Some(blocks.extent().samples)),
            Self::Ogg(Ogg::Opus) => opus::decode_part(span, out),
            Self::Ogg(Ogg::Vorbis) => vorbis.decode_part(span, out),
            Self::Packets(Codec::Flac) if flac.decode_part(span, out)? => {
                Ok(flac_part::Stream::from_info(span)?.samples)
            }
            Self::Packets(Codec::Flac) => flac_part::Stream::new(span)?.decode(span, out),
            Self::Packets(Codec::Mp3) => mp3::decode_part(path, span, layer3.get_or_insert_with(Layer3::new), out),
            Self::Container(container) => Track::open(*container, span, out.opus_rate)?.decode(out),
            Self::Ogg(Ogg::Flac) | Self::Packets(Codec::Mp2) => Ok(None),
            Self::Features(_) => malformed(NO_AUDIO),
        }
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
