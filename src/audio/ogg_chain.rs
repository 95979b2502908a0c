//! A whole Ogg file, which may hold several streams one after another.

use super::extent::{check_len, reserve};
use super::ogg::Pages;
use super::sink::Sink;
use super::span::Span;
use super::unread::unread;
use super::vorbis::Vorbis;
use super::{ogg_flac, opus, opus_packets};
use crate::io::Parsed;

#[derive(Clone, Copy)]
pub(super) enum Codec {
    Vorbis,
    Opus,
    Flac,
}

impl Codec {
    /// Of the stream that `span` starts with.
    pub(super) fn of(span: Span) -> Parsed<Self> {
        // A first page of one packet has a header of 28 bytes.
        Ok(match &span.read_up_to(28, 8)?[..] {
            opus_packets::MAGIC => Self::Opus,
            b"Speex   " => return unread("Speex"),
            start if start.starts_with(ogg_flac::MAGIC) => Self::Flac,
            _ => Self::Vorbis,
        })
    }
}

pub(super) fn decode(mut span: Span, vorbis: &mut Vorbis, out: &mut Sink) -> Parsed<()> {
    let mut earlier = [Vec::new(), Vec::new()];
    loop {
        let mut pages = Pages::new(span, 64 << 10).allowing_a_chain();
        match Codec::of(span)? {
            Codec::Vorbis => vorbis.decode(&mut pages, out)?,
            Codec::Opus => opus::decode(&mut pages, out)?,
            Codec::Flac => ogg_flac::decode(span, &mut pages, out)?,
        }
        out.is_new |= pages.is_irregular;
        out.goes_on |= pages.goes_on;
        if pages.next_stream.is_none() && earlier[0].is_empty() {
            return Ok(());
        }
        for (all, own) in earlier.iter_mut().zip(out.channels_mut()) {
            check_len(all.len() + own.len())?;
            reserve(all, own.len())?;
            all.append(own);
        }
        match pages.next_stream {
            Some(offset) => span = span.skip(offset)?,
            None => {
                [out.samples, out.right] = earlier;
                return out.admit(out.extent().rate, 0);
            }
        }
    }
}
