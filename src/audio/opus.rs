//! Ogg Opus (RFC 7845). It is decoded at 48 kHz, the rate that its positions count in.

use opus_pure::OpusDecoder;

use super::extent::Extent;
use super::ogg::{PageEnd, Pages};
use super::ogg_part::{self, Layout, PartDecoder};
use super::sink::Sink;
use super::span::Span;
use crate::format::Cursor;
use crate::io::{Fault, Parsed, malformed};

pub(super) const MAGIC: &[u8] = b"OpusHead";
pub(super) const RATE: u32 = 48_000;
/// 120 ms.
const LONGEST_PACKET: usize = 5760;
/// 2.5 ms.
const SHORTEST_PACKET: i64 = 120;
/// The RFC asks for 80 ms, after which no difference is heard. After this much, hardly any is left.
const PRE_ROLL: i64 = 28_800;

struct Head {
    channels: usize,
    /// Samples at the start that only warm the decoder up.
    pre_skip: usize,
    gain: f32,
}

fn read_head(pages: &mut Pages) -> Parsed<Head> {
    let mut head = None;
    pages.next(|packet| {
        let mut fields = Cursor::new(packet.strip_prefix(MAGIC).unwrap_or_default());
        let ([version, channels], pre_skip, _rate, gain, mapping) = (
            fields.read::<[u8; 2]>()?,
            fields.read::<u16>()?,
            fields.read::<u32>()?,
            fields.read::<i16>()?,
            fields.read::<u8>()?,
        );
        if version > 15 || mapping != 0 || !matches!(channels, 1 | 2) {
            return malformed(format!(
                "only mono and stereo Opus is read, and this has {channels} channels in mapping {mapping}"
            ));
        }
        head = Some(Head {
            channels: channels.into(),
            pre_skip: pre_skip.into(),
            gain: 10f32.powf(f32::from(gain) / 5120.0),
        });
        Ok(())
    })?;
    head.map_or_else(|| malformed("it has no Opus header"), Ok)
}

/// Reads on to the end of the first page of audio, and returns it with the samples that it holds.
fn read_first_audio(pages: &mut Pages) -> Parsed<(PageEnd, u64)> {
    let (mut has_tags, mut held) = (false, 0);
    loop {
        let page = pages.next(|packet| {
            if std::mem::replace(&mut has_tags, true) {
                held += opus_pure::packet::samples_48k(packet).map_err(damaged)? as u64;
            }
            Ok(())
        })?;
        if page.last || page.granule > 0 {
            return Ok((page, held));
        }
    }
}

pub(super) fn declared_extent(span: Span) -> Parsed<Option<Extent>> {
    let mut pages = Pages::new(span, 128);
    let pre_skip = read_head(&mut pages)?.pre_skip as u64;
    // A piece of a longer stream starts late: by what its first page of audio claims, and does not hold.
    let (page, held) = read_first_audio(&mut pages)?;
    let start = (page.granule.max(0) as u64).saturating_sub(held);
    let samples = |end: u64| end.saturating_sub(start).saturating_sub(pre_skip);
    Ok(pages.plausible_end(span, RATE)?.map(|end| Extent { rate: RATE, samples: samples(end) }))
}

fn damaged(cause: opus_pure::Error) -> Fault {
    Fault::Malformed(format!("it is damaged ({cause})"))
}

pub(super) fn decode(span: Span, out: &mut Sink) -> Parsed<()> {
    let mut pages = Pages::new(span, 64 << 10);
    let Head { channels, pre_skip, gain } = read_head(&mut pages)?;
    let mut decoder = OpusDecoder::new(RATE as i32, channels).map_err(damaged)?;
    let (mut pcm, mut has_tags, mut decoded) = (vec![0.0; LONGEST_PACKET * channels], false, 0);
    // The position of the first decoded sample, known once a page of audio has ended.
    let (mut start, mut reached) = (None, 0);
    let end = loop {
        let page = pages.next(|packet| {
            if !std::mem::replace(&mut has_tags, true) {
                return if packet.starts_with(b"OpusTags") {
                    Ok(())
                } else {
                    malformed("its Opus headers are incomplete")
                };
            }
            if packet.is_empty() {
                return malformed("it is damaged: a packet is empty");
            }
            // The end is cut afterwards, so a packet counts against the limit only when the next comes.
            out.admit(RATE, 0)?;
            let len = decoder.decode(packet, LONGEST_PACKET, &mut pcm).map_err(damaged)?;
            let skipped = pre_skip.saturating_sub(decoded).min(len);
            out.extend(&pcm[skipped * channels..len * channels], channels, |sample| sample * gain)?;
            decoded += len;
            Ok(())
        })?;
        if page.granule < reached && (page.last || page.granule >= 0) {
            return malformed(format!("it is damaged: its position goes back from {reached} to {}", page.granule));
        }
        if page.last {
            break page.granule;
        }
        reached = reached.max(page.granule);
        if start.is_none() && page.granule > 0 {
            start = Some(page.granule - decoded as i64);
        }
    };
    // A stream of one page that starts late has nothing to be cut by.
    let start = start.unwrap_or(end.saturating_sub(decoded as i64).max(0));
    match usize::try_from(end.saturating_sub(start)) {
        Ok(declared) if start >= 0 && (pre_skip..=decoded).contains(&declared) => {
            out.keep(0..declared - pre_skip);
            out.admit(RATE, 0)
        }
        _ => malformed(format!("it is damaged: it ends at sample {end}, and holds {decoded} from {start} on")),
    }
}

/// Decodes what `out` wants, and returns the stream's length if its end was met.
pub(super) fn decode_part(span: Span, out: &mut Sink) -> Parsed<Option<u64>> {
    let mut pages = Pages::new(span, 4 << 10);
    let head = read_head(&mut pages)?;
    let (page, held) = read_first_audio(&mut pages)?;
    let (start, pre_skip) = (page.granule.saturating_sub(held as i64), head.pre_skip as i64);
    if start < 0 && !page.last {
        return malformed(format!("it is damaged: its first page ends at sample {}, and holds {held}", page.granule));
    }
    let layout = Layout {
        rate: RATE,
        header_packets: 2,
        first_granule: page.granule,
        zero: start.max(0).saturating_add(pre_skip),
        first: -pre_skip,
        grain: SHORTEST_PACKET,
        pre_roll: PRE_ROLL,
    };
    let decoder = OpusDecoder::new(RATE as i32, head.channels).map_err(damaged)?;
    let mut part = Part { decoder, pcm: vec![0.0; LONGEST_PACKET * head.channels], head };
    ogg_part::decode(span, &pages, &layout, &mut part, out)
}

struct Part {
    decoder: OpusDecoder,
    pcm: Vec<f32>,
    head: Head,
}

impl PartDecoder for Part {
    fn restart(&mut self, _: &[u8]) -> Parsed<()> {
        self.decoder.reset_state().map_err(damaged)
    }

    fn decode(&mut self, packet: &[u8], position: i64, out: &mut Sink) -> Parsed<usize> {
        let len = opus_pure::packet::samples_48k(packet).map_err(damaged)?;
        if position < out.wanted.end && position + len as i64 > out.wanted.start - PRE_ROLL {
            let Head { channels, gain, .. } = self.head;
            let decoded = self.decoder.decode(packet, LONGEST_PACKET, &mut self.pcm).map_err(damaged)?;
            out.place(position, &self.pcm[..decoded * channels], channels, gain)?;
        }
        Ok(len)
    }
}
