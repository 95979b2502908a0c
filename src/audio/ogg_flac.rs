//! FLAC in Ogg (RFC 9639, section 10.1), with symphonia's decoder.

use symphonia::core::codecs::audio::AudioDecoder;

use super::bare::bare;
use super::flac_part::Stream;
use super::ogg::Pages;
use super::sink::Sink;
use super::span::Span;
use crate::io::{Parsed, malformed};

pub(super) const MAGIC: &[u8] = b"\x7fFLAC";
/// A page's header, and the mapping's own fields. What follows starts as a FLAC file does.
const BEFORE_STREAM: u64 = 28 + 9;

pub(super) fn stream(span: Span) -> Parsed<Stream> {
    Stream::from_info(span.skip(BEFORE_STREAM)?)
}

pub(super) fn decode(span: Span, pages: &mut Pages, out: &mut Sink) -> Parsed<()> {
    let stream = stream(span)?;
    let mut decoder = stream.decoder()?;
    let mut take = |packet: &[u8]| match packet {
        [0xff, _, _, layout, ..] => {
            stream.refuse_wide_side(layout >> 4)?;
            out.push_decoded(&decoder.decode_ref(&bare(packet))?, None)
        }
        _ => Ok(()), // a block of metadata
    };
    while !pages.next(&mut take)?.last {}
    match (stream.samples, out.extent().samples) {
        (Some(declared), found) if found < declared => {
            malformed(format!("it is damaged or cut short: it declares {declared} samples and holds {found}"))
        }
        _ => out.admit(stream.rate, 0),
    }
}
