//! A whole MP3 stream. symphonia finds its frames, and what the encoder added at either end.

use symphonia::core::packet::Packet;

use super::layer3::Layer3;
use super::stray;
use crate::audio::packets::{self, Codec, Stream};
use crate::audio::sink::Sink;
use crate::audio::span::Span;
use crate::io::{Fault, Parsed};

pub(in crate::audio) fn decode(span: Span, layer3: &mut Layer3, out: &mut Sink) -> Parsed<()> {
    layer3.start();
    let mut quick = |packet: &Packet, out: &mut Sink| {
        let Some((rate, (left, right))) = layer3.decode(&packet.data) else { return Ok(false) };
        let end = left.len().saturating_sub(packet.trim_end.get() as usize);
        let kept = end.min(packet.trim_start.get() as usize)..end;
        out.push_channels(rate, (&left[kept.clone()], right.map(|right| &right[kept])), None).map(|()| true)
    };
    let Stream { declared, delay, .. } = packets::open(&Codec::Mp3, span)?;
    match (packets::decode(&Codec::Mp3, span, Some(&mut quick), out), declared) {
        (Ok(()), Some(samples)) if !span.open_ended => out.goes_on = stray::goes_on_after(span, samples + delay)?,
        (Err(Fault::Malformed(_)), None) if !span.open_ended => {
            out.keep(0..0);
            out.is_new = true;
            stray::decode(span, out)?;
        }
        (outcome, _) => outcome?,
    }
    Ok(())
}
