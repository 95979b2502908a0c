//! A part of an Ogg stream. Pages say where they end, so decoding starts at a page shortly before the part.

use super::ogg::{PageEnd, Pages};
use super::search::{Point, search};
use super::sink::Sink;
use super::span::Span;
use crate::io::{Parsed, malformed};

pub(super) trait PartDecoder {
    /// Forgets what it has decoded. `previous` is the packet before the next one, or empty.
    fn restart(&mut self, previous: &[u8]) -> Parsed<()>;

    /// Gives `out` the packet's samples, which start at `position`, and returns their number.
    fn decode(&mut self, packet: &[u8], position: i64, out: &mut Sink) -> Parsed<usize>;
}

/// What a stream's headers and its first page of audio say.
pub(super) struct Layout {
    pub(super) rate: u32,
    pub(super) header_packets: usize,
    /// The granule of the first page of audio.
    pub(super) first_granule: i64,
    /// The granule of the recording's first sample, from which positions count.
    pub(super) zero: i64,
    /// The position of the first decoded sample: at most 0.
    pub(super) first: i64,
    /// Every packet holds a multiple of so many samples.
    pub(super) grain: i64,
    /// The samples that a decoder needs before the part.
    pub(super) pre_roll: i64,
    /// So many of these samples make one that is decoded.
    pub(super) step: i64,
}

enum Walked {
    /// The part is decoded, and the stream goes on.
    Part,
    /// The stream has ended, with this length.
    All(u64),
    /// A page's granule is not what the packets add up to.
    Astray,
}

/// Decodes what `out` wants, and returns the stream's length if its end was met. `pages` has read the headers.
pub(super) fn decode(
    span: Span,
    pages: &Pages,
    layout: &Layout,
    decoder: &mut dyn PartDecoder,
    out: &mut Sink,
) -> Parsed<Option<u64>> {
    let target = (out.wanted.start * layout.step - layout.pre_roll).saturating_add(layout.zero);
    let mut walked = Walked::Astray;
    if (1..=target).contains(&layout.first_granule) {
        let start = Point { byte: 0, sample: layout.first_granule as u64 };
        // If the span does not end with this stream's last page, other streams may be in it.
        let point = match pages.last_granule(span)? {
            Some(sample) => {
                let end = Point { byte: span.len, sample };
                search(start, end, target as u64, layout.rate.into(), &mut |bytes| pages.find(span, bytes))?
            }
            None => start,
        };
        walked = walk(span, point.byte, Some(target), layout, decoder, out)?;
    }
    // Streams that were copied out of WebM have granules that are a little off. The whole recording goes by its
    // packets, so then they are counted from the start.
    if let Walked::Astray = walked {
        out.keep(0..0);
        walked = walk(span, 0, None, layout, decoder, out)?;
    }
    match walked {
        Walked::Part => Ok(None),
        Walked::All(samples) => Ok(Some(samples.div_ceil(layout.step as u64))),
        Walked::Astray => malformed("it is damaged: its last page states a length that it does not have"),
    }
}

/// Goes on from the page at `byte`. With a `target`, pages that end by that granule are believed, and not decoded.
fn walk(
    span: Span,
    byte: u64,
    target: Option<i64>,
    layout: &Layout,
    decoder: &mut dyn PartDecoder,
    out: &mut Sink,
) -> Parsed<Walked> {
    let mut pages = Pages::new(span.skip(byte)?, 64 << 10);
    let mut headers = if byte == 0 { layout.header_packets } else { 0 };
    let (mut position, mut previous, mut started) = (layout.first, Vec::new(), false);
    let is_passed = |page: &PageEnd| !page.last && target.is_some_and(|target| (1..=target).contains(&page.granule));
    loop {
        let page = pages.next_with_end(&mut |packet, page| {
            if headers > 0 {
                headers -= 1;
            } else if !started && is_passed(page) {
                packet.clone_into(&mut previous);
            } else {
                if !std::mem::replace(&mut started, true) {
                    decoder.restart(&previous)?;
                }
                position = position.saturating_add(decoder.decode(packet, position, out)? as i64);
            }
            Ok(())
        })?;
        let stated = page.granule.saturating_sub(layout.zero);
        if page.last {
            return Ok(if (0..=position).contains(&stated) { Walked::All(stated as u64) } else { Walked::Astray });
        }
        if !started && is_passed(&page) {
            position = stated;
        }
        let is_off = stated != position || stated.saturating_sub(layout.first) % layout.grain != 0;
        if target.is_some() && page.granule > 0 && is_off {
            return Ok(Walked::Astray);
        }
        if started && position >= out.wanted.end.saturating_mul(layout.step) {
            return Ok(Walked::Part);
        }
    }
}
