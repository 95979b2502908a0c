//! Ogg Opus (RFC 7845).

use super::extent::Extent;
use super::ogg::{PageEnd, Pages};
use super::ogg_part::{self, Layout, PartDecoder};
use super::opus_packets::{Decoder, Head, PRE_ROLL, RATE, samples_in};
use super::sink::Sink;
use super::span::Span;
use crate::io::{Parsed, malformed};

/// 2.5 ms.
const SHORTEST_PACKET: i64 = 120;

fn read_head(pages: &mut Pages) -> Parsed<Head> {
    let mut head = None;
    pages.next(|packet| Head::parse(packet).map(|found| head = Some(found)))?;
    head.map_or_else(|| malformed("it has no Opus header"), Ok)
}

pub(super) fn head(span: Span) -> Parsed<Head> {
    read_head(&mut Pages::new(span, 128))
}

/// Reads on to the end of the first page of audio, and returns it with the samples that it holds.
fn read_first_audio(pages: &mut Pages) -> Parsed<(PageEnd, u64)> {
    let (mut has_tags, mut held) = (false, 0);
    loop {
        let page = pages.next(|packet| {
            if std::mem::replace(&mut has_tags, true) {
                held += samples_in(packet)? as u64;
            }
            Ok(())
        })?;
        if page.last || page.granule > 0 {
            return Ok((page, held));
        }
    }
}

/// The position of the first decoded sample, from the first page of audio and the samples that it holds.
fn start_of(page: &PageEnd, held: u64) -> Parsed<i64> {
    match page.granule.saturating_sub(held as i64) {
        ..0 if !page.last => malformed(format!(
            "its first page ends at sample {}, and holds {held}; it is damaged, or was cut with `ffmpeg -c copy`",
            page.granule
        )),
        start => Ok(start),
    }
}

pub(super) fn declared_extent(span: Span) -> Parsed<Option<Extent>> {
    let mut pages = Pages::new(span, 128).allowing_a_chain();
    let pre_skip = read_head(&mut pages)?.pre_skip as u64;
    // A piece of a longer stream starts late: by what its first page of audio claims, and does not hold.
    let (page, held) = read_first_audio(&mut pages)?;
    let start = (page.granule.max(0) as u64).saturating_sub(held);
    let samples = |end: u64| end.saturating_sub(start).saturating_sub(pre_skip);
    Ok(pages.plausible_end(span, RATE)?.map(|end| Extent { rate: RATE, samples: samples(end) }))
}

pub(super) fn decode(pages: &mut Pages, out: &mut Sink) -> Parsed<()> {
    let mut decoder = Decoder::new(read_head(pages)?, out.opus_rate)?;
    let (pre_skip, step, mut has_tags, mut decoded) = (decoder.head.pre_skip, decoder.step(), false, 0);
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
            decoded += step * decoder.decode(packet, (decoded / step) as i64 - (pre_skip / step) as i64, out)?;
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
            start = Some(start_of(&page, decoded as u64)?);
        }
    };
    // A stream of one page that starts late has nothing to be cut by.
    let start = start.unwrap_or(end.saturating_sub(decoded as i64).max(0));
    match usize::try_from(end.saturating_sub(start)) {
        Ok(declared) if (pre_skip..=decoded).contains(&declared) => {
            out.keep(0..(declared - pre_skip).div_ceil(step));
            out.admit(decoder.rate, 0)
        }
        _ => malformed(format!("it is damaged: it ends at sample {end}, and holds {decoded} from {start} on")),
    }
}

/// Decodes what `out` wants, and returns the stream's length if its end was met.
pub(super) fn decode_part(span: Span, out: &mut Sink) -> Parsed<Option<u64>> {
    let mut pages = Pages::new(span, 4 << 10);
    let head = read_head(&mut pages)?;
    let (page, held) = read_first_audio(&mut pages)?;
    let (start, pre_skip) = (start_of(&page, held)?, head.pre_skip as i64);
    let mut decoder = Decoder::new(head, out.opus_rate)?;
    let layout = Layout {
        rate: RATE,
        header_packets: 2,
        first_granule: page.granule,
        zero: start.max(0).saturating_add(pre_skip),
        first: -pre_skip,
        grain: SHORTEST_PACKET,
        pre_roll: PRE_ROLL,
        step: decoder.step() as i64,
    };
    ogg_part::decode(span, &pages, &layout, &mut decoder, out)
}

impl PartDecoder for Decoder {
    fn restart(&mut self, _: &[u8]) -> Parsed<()> {
        Decoder::restart(self)
    }

    fn decode(&mut self, packet: &[u8], position: i64, out: &mut Sink) -> Parsed<usize> {
        let (len, step, pre_skip) = (samples_in(packet)?, self.step() as i64, self.head.pre_skip as i64);
        let position = position.saturating_add(pre_skip) / step - pre_skip / step;
        if position < out.wanted.end && position.saturating_add((len as i64 + PRE_ROLL) / step) > out.wanted.start {
            Decoder::decode(self, packet, position, out)?;
        }
        Ok(len)
    }
}
