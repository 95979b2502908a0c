//! FLAC and MPEG packets, as symphonia finds them. Its readers pass over damaged frames in silence, so the result is checked here.

use symphonia::core::codecs::CodecParameters;
use symphonia::core::codecs::audio::{AudioCodecParameters, AudioDecoder};
use symphonia::core::formats::FormatReader;
use symphonia::core::io::{MediaSourceStream, ReadOnlySource};
use symphonia::core::packet::Packet;
use symphonia::default::codecs::{FlacDecoder, MpaDecoder};
use symphonia::default::formats::{FlacReader, MpaReader};

use super::extent::Extent;
use super::flac_tail::{FlacTail, holds_several, more_follows};
use super::sink::Sink;
use super::span::Span;
use super::tags::without_end_tags;
use crate::format::Cursor;
use crate::io::{Parsed, malformed};

pub(super) enum Codec {
    Flac,
    Mp2,
    Mp3,
}

pub(super) struct Stream<'a> {
    reader: Box<dyn FormatReader + 'a>,
    pub(super) parameters: AudioCodecParameters,
    pub(super) declared: Option<u64>,
    /// Samples that the encoder put before the recording's first.
    pub(super) delay: u64,
}

pub(super) fn open<'a>(codec: &Codec, span: Span<'a>) -> Parsed<Stream<'a>> {
    // Given a source that can seek, the MP3 reader would guess a length, which could not be told from a declared one.
    let source = MediaSourceStream::new(Box::new(ReadOnlySource::new(span)), Default::default());
    let reader: Box<dyn FormatReader> = match codec {
        Codec::Flac => Box::new(FlacReader::try_new(source, Default::default())?),
        Codec::Mp2 | Codec::Mp3 => Box::new(MpaReader::try_new(source, Default::default())?),
    };
    match reader.tracks().first().map(|track| (track.codec_params.clone(), track.num_frames, track.delay)) {
        Some((Some(CodecParameters::Audio(parameters)), samples, delay)) => {
            let (declared, delay) = (samples.filter(|&samples| samples > 0), delay.unwrap_or(0).into());
            Ok(Stream { reader, parameters, declared, delay })
        }
        _ => malformed("it has no audio track"),
    }
}

pub(super) fn declared_extent(codec: &Codec, span: Span) -> Parsed<Option<Extent>> {
    let (rate, samples) = match codec {
        // STREAMINFO always comes first: 20 bits of rate, 8 of format, and 36 of length.
        Codec::Flac => {
            let fields = u64::from_be_bytes(Cursor::new(&span.read_up_to(18, 8)?).read()?);
            (Some((fields >> 44) as u32), Some(fields & ((1 << 36) - 1)).filter(|&samples| samples > 0))
        }
        Codec::Mp2 | Codec::Mp3 => open(codec, span).map(|stream| (stream.parameters.sample_rate, stream.declared))?,
    };
    Ok(rate.zip(samples).map(|(rate, samples)| Extent { rate, samples }))
}

/// Is given a stream's packets in order, and says of each whether it could decode it.
pub(super) type Quick<'a> = &'a mut dyn FnMut(&Packet, &mut Sink) -> Parsed<bool>;

/// With `quick` in place of symphonia's decoder, for as long as it serves; after that, from the start without it.
pub(super) fn decode(codec: &Codec, whole: Span, mut quick: Option<Quick>, out: &mut Sink) -> Parsed<()> {
    let span = without_end_tags(whole)?;
    let Stream { mut reader, parameters, declared, .. } = open(codec, span)?;
    let rate = parameters.sample_rate.unwrap_or(0);
    out.admit(rate, declared.unwrap_or(0) as usize)?;
    let mut decoder: Box<dyn AudioDecoder> = match codec {
        Codec::Flac => Box::new(FlacDecoder::try_new(&parameters, &Default::default())?),
        Codec::Mp2 | Codec::Mp3 => Box::new(MpaDecoder::try_new(&parameters, &Default::default())?),
    };
    let (mut first_packet, mut packet_bytes) = (None, 0);
    let tail = matches!(codec, Codec::Flac).then(|| FlacTail::new(span)).transpose()?;
    let left_to_tail = tail.as_ref().map_or(0, |tail| tail.block);
    while declared.is_none_or(|declared| out.extent().samples + left_to_tail < declared)
        && let Some(packet) = reader.next_packet()?
    {
        if tail.is_some() && declared.is_some() && packet.pts.get() != out.extent().samples as i64 {
            return malformed(format!("it is damaged after sample {}", out.extent().samples));
        }
        out.goes_on |= tail.is_some() && declared.is_none() && holds_several(&packet.data, decoder.as_mut());
        match quick.as_mut().map(|quick| quick(&packet, out)).transpose()? {
            Some(true) => {}
            Some(false) => {
                out.keep(0..0);
                return decode(codec, whole, None, out);
            }
            None => out.push_decoded(&decoder.decode(&packet)?, None)?,
        }
        packet_bytes += packet.data.len() as u64;
        first_packet.get_or_insert(packet.data);
    }
    if let (Some(tail), Some(declared)) = (tail, declared) {
        let end = tail.decode(span, packet_bytes, declared, decoder.as_mut(), out)?;
        out.goes_on = more_follows(span, end)?;
    }
    out.admit(rate, 0)?;
    let found = out.extent().samples;
    match (declared, first_packet) {
        (Some(declared), _) if found != declared => {
            malformed(format!("it is damaged or cut short: it declares {declared} samples and holds {found}"))
        }
        // With no length to go by, the frames have to account for every byte from the first of them on.
        (None, Some(first)) if span.read_up_to(span.len - packet_bytes, first.len() as u64)? != first[..] => {
            malformed("it is damaged or cut short: some of its bytes are part of no frame")
        }
        (None, None) => malformed("it has no whole frame"),
        _ => Ok(()),
    }
}
