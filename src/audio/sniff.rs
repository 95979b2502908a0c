//! Telling the formats apart. This goes by content, not by name; and by the first bytes only, so that an offset that is
//! a little off is noticed.

use super::container::Container;
use super::format::Format;
use super::ogg_chain::Codec as Ogg;
use super::packets::Codec;
use super::span::Span;
use super::stored_features::Matrix;
use super::tags::id3v2_len;
use super::unread::unread;
use super::wav::Content;
use super::{aiff, au, mp3, opus, sphere, wav};
use crate::io::{Parsed, malformed};

pub(super) struct Sniffed<'a> {
    pub(super) format: Format,
    /// Without what comes before the format's own first byte.
    pub(super) span: Span<'a>,
    /// The first release could not measure a file that starts like this.
    pub(super) is_new: bool,
}

pub(super) fn sniff(mut span: Span) -> Parsed<Sniffed> {
    let start = loop {
        let start = span.read_up_to(0, 12)?;
        let Some(tag) = id3v2_len(&start) else { break start };
        span = Span { is_exact: true, ..span.skip(tag as u64)? };
        // Some taggers leave padding that the tag's length does not count.
        span = span.skip(span.read_up_to(0, 16 << 10)?.iter().take_while(|&&byte| byte == 0).count() as u64)?;
    };
    let (format, is_new) = match *start {
        [] => return malformed("it is empty"),
        [b'R', b'I', b'F', b'F' | b'X', ..] | [b'R', b'F', b'6', b'4', ..] | [b'r', b'i', b'f', b'f', ..] => {
            match wav::read_header(span)? {
                (Content::Plain(samples), is_new) => (Format::Plain(samples), is_new),
                (Content::Adpcm(blocks), _) => (Format::Adpcm(blocks), true),
                (Content::Frames(frames), _) => return mpeg(frames, true),
            }
        }
        [b'N', b'I', b'S', b'T', b'_', b'1', b'A', ..] => {
            sphere::read_header(span).map(|(samples, is_new)| (Format::Plain(samples), is_new))?
        }
        [b'O', b'g', b'g', b'S', ..] => match Ogg::of(span)? {
            Ogg::Vorbis => (Format::Ogg(Ogg::Vorbis), false),
            Ogg::Opus => (Format::Ogg(Ogg::Opus), opus::head(span)?.is_surround()),
            Ogg::Flac => (Format::Ogg(Ogg::Flac), true),
        },
        [b'f', b'L', b'a', b'C', ..] => (Format::Packets(Codec::Flac), false),
        [b'F', b'O', b'R', b'M', _, _, _, _, b'A', b'I', b'F', _] => (Format::Plain(aiff::read_header(span)?), true),
        [b'.', b's', b'n', b'd', ..] => (Format::Plain(au::read_header(span)?), true),
        [_, _, _, _, b'f', b't', b'y', b'p', ..] => (Format::Container(Container::Mp4), true),
        [0x1a, 0x45, 0xdf, 0xa3, ..] => (Format::Container(Container::Matroska), true),
        [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => (Format::Features(Matrix::new(span)?), true),
        [b'a', b'j', b'k', b'g', ..] => return unread("Shorten"),
        [b'c', b'a', b'f', b'f', ..] => return unread("CAF"),
        [b'#', b'!', b'A', b'M', b'R', ..] => return unread("AMR"),
        [b'w', b'v', b'p', b'k', ..] => return unread("WavPack"),
        [0x30, 0x26, 0xb2, 0x75, ..] => return unread("WMA"),
        [0xff, 0xf1, ..] => return unread("AAC with no container"),
        _ => return mpeg(span, false),
    };
    Ok(Sniffed { format, span, is_new })
}

/// MP3 or MP2, which have no mark but their frames.
fn mpeg(span: Span, is_new: bool) -> Parsed<Sniffed> {
    let layer = match *span.read_up_to(0, 2)? {
        [0xff, second] if second >= 0xe0 => second >> 1 & 3,
        _ => 0,
    };
    if layer == 1 {
        return Ok(Sniffed { format: Format::Packets(Codec::Mp3), span, is_new });
    }
    match mp3::lead_in(span)? {
        Some(bytes) => Ok(Sniffed { format: Format::Packets(Codec::Mp3), span: span.skip(bytes)?, is_new: true }),
        None if layer == 2 => Ok(Sniffed { format: Format::Packets(Codec::Mp2), span, is_new: true }),
        None => {
            malformed("it does not start as any known audio format; if it is audio, convert it to FLAC with ffmpeg")
        }
    }
}
