//! Ogg Vorbis, with symphonia's decoder.

use symphonia::core::codecs::audio::well_known::CODEC_ID_VORBIS;
use symphonia::core::codecs::audio::{AudioCodecParameters, AudioDecoder};
use symphonia::default::codecs::VorbisDecoder;

use super::bare::bare;
use super::extent::Extent;
use super::ogg::Pages;
use super::ogg_part::{self, Layout, PartDecoder};
use super::sink::Sink;
use super::span::Span;
use crate::format::Cursor;
use crate::io::{Parsed, malformed};

/// A quarter of the shortest block.
const GRAIN: i64 = 16;

/// Where symphonia puts each of a file's channels, since it gives them in WAV's order.
fn order(channels: u8) -> &'static [usize] {
    match channels {
        3 | 5 => &[0, 2, 1],
        6 => &[0, 2, 1, 4, 5, 3],
        7 => &[0, 2, 1, 5, 6, 4, 3],
        8 => &[0, 2, 1, 6, 7, 4, 5, 3],
        _ => &[],
    }
}

/// The sample rate, from the first packet.
fn identify(packet: &[u8]) -> Parsed<u32> {
    match packet.strip_prefix(b"\x01vorbis") {
        Some(fields) => Cursor::new(fields.get(5..).unwrap_or_default()).read(),
        None => malformed("it is an Ogg file, but does not start with Vorbis, Opus or FLAC"),
    }
}

pub(super) fn read_rate(span: Span<'_>) -> Parsed<(u32, Pages<'_>)> {
    let (mut pages, mut rate) = (Pages::new(span, 128), 0);
    pages.next(|packet| identify(packet).map(|found| rate = found))?;
    Ok((rate, pages))
}

pub(super) fn declared_extent(span: Span) -> Parsed<Option<Extent>> {
    let (rate, pages) = read_rate(span)?;
    Ok(pages.plausible_end(span, rate)?.map(|samples| Extent { rate, samples }))
}

/// A stream as it is read. It has a decoder once its three headers have come.
#[derive(Default)]
struct Stream {
    packets: usize,
    headers: Vec<u8>,
    decoder: Option<VorbisDecoder>,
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

    fn take_header(&mut self, stream: &mut Stream, packet: &[u8], out: &mut Sink) -> Parsed<()> {
        stream.packets += 1;
        match stream.packets {
            1 => {
                out.admit(identify(packet)?, 0)?;
                out.order = order(packet[11]);
                stream.headers.extend_from_slice(packet);
            }
            2 => {} // the comments
            _ => {
                stream.headers.extend_from_slice(packet);
                stream.decoder = Some(self.take_decoder(&stream.headers)?);
            }
        }
        Ok(())
    }

    /// Keeps the stream's decoder for the next stream, and lends it.
    fn keep(&mut self, stream: Stream) -> Parsed<&mut VorbisDecoder> {
        let Some(decoder) = stream.decoder else { return malformed("its Vorbis headers are incomplete") };
        Ok(&mut self.last.insert((stream.headers, decoder)).1)
    }

    pub(super) fn decode(&mut self, pages: &mut Pages, out: &mut Sink) -> Parsed<()> {
        let mut stream = Stream::default();
        // The position of the first sample that is kept, known once a page of audio has ended.
        let mut start = None;
        // After a cut with no re-encoding, most of that page may come before position 0.
        let most_seconds = out.most_seconds.take();
        // What the packets hold beyond what the pages count.
        let mut uncounted = 0;
        let end = loop {
            let page = pages.next(|packet| match &mut stream.decoder {
                Some(_) if packet.is_empty() => Ok(()),
                Some(decoder) => out.push_decoded(&decoder.decode_ref(&bare(packet))?, None),
                None => self.take_header(&mut stream, packet, out),
            })?;
            if page.last {
                break page.granule;
            }
            let first = page.granule.saturating_sub(out.samples.len() as i64);
            match start {
                _ if page.granule <= 0 => {}
                Some(start) => uncounted = i64::saturating_sub(start, first),
                None => {
                    out.keep(first.min(0).unsigned_abs() as usize..usize::MAX);
                    (start, out.most_seconds) = (Some(first.max(0)), most_seconds);
                }
            }
        };
        self.keep(stream)?;
        out.most_seconds = most_seconds;
        let (start, found) = (start.unwrap_or(0), out.samples.len());
        // ffmpeg's joins keep each part's padding, and do not count it. Sound files can be off by a packet too.
        out.goes_on |= uncounted > i64::from(out.extent().rate) / 10;
        match usize::try_from(end.saturating_sub(start)) {
            Ok(declared) if declared <= found => {
                out.keep(0..declared);
                out.admit(out.extent().rate, 0)
            }
            _ => malformed(format!("it is damaged: it ends at sample {end}, and holds {found} from {start} on")),
        }
    }

    /// Decodes what `out` wants, and returns the stream's length if its end was met.
    pub(super) fn decode_part(&mut self, span: Span, out: &mut Sink) -> Parsed<Option<u64>> {
        let (mut pages, mut stream, mut held) = (Pages::new(span, 16 << 10), Stream::default(), 0);
        let page = loop {
            let page = pages.next(|packet| match &mut stream.decoder {
                Some(_) if packet.is_empty() => Ok(()),
                Some(decoder) => {
                    held += decoder.decode_ref(&bare(packet))?.frames() as i64;
                    Ok(())
                }
                None => self.take_header(&mut stream, packet, out),
            })?;
            if page.last || page.granule > 0 {
                break page;
            }
        };
        let start = if page.last { 0 } else { page.granule - held };
        let layout = Layout {
            rate: out.extent().rate,
            header_packets: 3,
            first_granule: page.granule,
            zero: start.max(0),
            first: start.min(0),
            grain: GRAIN,
            pre_roll: 0,
            step: 1,
        };
        ogg_part::decode(span, &pages, &layout, &mut Part(self.keep(stream)?), out)
    }
}

struct Part<'a>(&'a mut VorbisDecoder);

impl PartDecoder for Part<'_> {
    /// A packet's samples depend on the packet before it, and on no other.
    fn restart(&mut self, previous: &[u8]) -> Parsed<()> {
        self.0.reset();
        if !previous.is_empty() {
            self.0.decode_ref(&bare(previous))?;
        }
        Ok(())
    }

    fn decode(&mut self, packet: &[u8], position: i64, out: &mut Sink) -> Parsed<usize> {
        if packet.is_empty() {
            return Ok(0);
        }
        let decoded = self.0.decode_ref(&bare(packet))?;
        out.push_decoded(&decoded, Some(position)).map(|()| decoded.frames())
    }
}
