//! Ogg Vorbis, with symphonia's decoder.

use symphonia::core::codecs::audio::well_known::CODEC_ID_VORBIS;
use symphonia::core::codecs::audio::{AudioCodecParameters, AudioDecoder};
use symphonia::core::packet::PacketRef;
use symphonia::core::units::{Duration, Timestamp};
use symphonia::default::codecs::VorbisDecoder;

use super::Extent;
use super::mono::Mono;
use super::ogg::Pages;
use super::span::Span;
use crate::format::{Cursor, Parsed, malformed};

/// The sample rate, from the first packet.
fn identify(packet: &[u8]) -> Parsed<u32> {
    match packet.strip_prefix(b"\x01vorbis") {
        Some(fields) => Cursor::new(fields.get(5..).unwrap_or_default()).read(),
        None => malformed("it is an Ogg file, but holds neither Vorbis nor Opus"),
    }
}

pub(super) fn declared_extent(span: Span) -> Parsed<Option<Extent>> {
    let (mut pages, mut rate) = (Pages::new(span, 128), 0);
    pages.next(|packet| identify(packet).map(|found| rate = found))?;
    Ok(pages.plausible_end(span, rate)?.map(|samples| Extent { rate, samples }))
}

/// Building a decoder's codebooks costs as much as decoding seconds of speech, and a corpus shares one set.
#[derive(Default)]
pub(super) struct Vorbis {
    /// With the headers that it was built from.
    last: Option<(Vec<u8>, VorbisDecoder)>,
}

impl Vorbis {
    fn take_decoder(&mut self, headers: &[u8]) -> Parsed<VorbisDecoder> {
        if let Some((_, mut decoder)) = self.last.take().filter(|(known, _)| known == headers) {
            decoder.reset();
            return Ok(decoder);
        }
        let mut parameters = AudioCodecParameters::new();
        parameters.for_codec(CODEC_ID_VORBIS).with_extra_data(headers.into());
        Ok(VorbisDecoder::try_new(&parameters, &Default::default())?)
    }

    pub(super) fn decode(&mut self, span: Span, out: &mut Mono) -> Parsed<()> {
        let mut pages = Pages::new(span, 64 << 10);
        let (mut headers, mut packets, mut decoder) = (Vec::new(), 0, None::<VorbisDecoder>);
        // The position of the first decoded sample, known once a page of audio has ended.
        let mut start = None;
        let end = loop {
            let page = pages.next(|packet| {
                packets += 1;
                match &mut decoder {
                    Some(_) if packet.is_empty() => {}
                    Some(decoder) => {
                        out.push_decoded(&decoder.decode_ref(&PacketRef::new(
                            0,
                            Timestamp::ZERO,
                            Duration::ZERO,
                            packet,
                        ))?)?;
                    }
                    None if packets == 1 => {
                        out.admit(identify(packet)?, 0)?;
                        headers.extend_from_slice(packet);
                    }
                    None if packets == 2 => {} // the comments
                    None => {
                        headers.extend_from_slice(packet);
                        decoder = Some(self.take_decoder(&headers)?);
                    }
                }
                Ok(())
            })?;
            if page.last {
                break page.granule;
            }
            if start.is_none() && page.granule > 0 {
                start = Some(page.granule - out.samples.len() as i64);
            }
        };
        let Some(decoder) = decoder else { return malformed("its Vorbis headers are incomplete") };
        self.last = Some((headers, decoder));
        let (start, found) = (start.unwrap_or(0), out.samples.len());
        match usize::try_from(end.saturating_sub(start)) {
            Ok(declared) if declared <= found => {
                out.samples.truncate(declared);
                out.samples.drain(..declared.min(start.min(0).unsigned_abs() as usize));
                out.admit(out.extent().rate, 0)
            }
            _ => malformed(format!("it is damaged: it ends at sample {end}, and holds {found} from {start} on")),
        }
    }
}
