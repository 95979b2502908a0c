//! The tags that are put around MP3 and FLAC streams. Only their lengths matter.

use super::ahead::Ahead;
use super::span::Span;
use crate::format::Cursor;
use crate::io::Parsed;

const ID3V1_LEN: usize = 128;
const APE_HEADER_LEN: usize = 32;
const LONGEST_LYRICS: usize = 1_000_000;

/// Of the ID3v2 tag that `bytes` start with.
pub(super) fn id3v2_len(bytes: &[u8]) -> Option<usize> {
    let &[b'I', b'D', b'3', _, _, flags, a, b, c, d, ..] = bytes else { return None };
    let len = [a, b, c, d].iter().fold(0, |len, &byte| len << 7 | usize::from(byte & 0x7f));
    Some(len + if flags & 0x10 == 0 { 10 } else { 20 })
}

/// Of the tag that comes next, if one does and all of it is there.
pub(super) fn tag_len(ahead: &mut Ahead) -> Parsed<Option<usize>> {
    let start = ahead.peek(16)?;
    let len = if start.starts_with(b"TAG") {
        Some(ID3V1_LEN)
    } else if let Some(fields) = start.strip_prefix(b"APETAGEX") {
        Some(APE_HEADER_LEN + Cursor::new(fields).read::<[u32; 2]>()?[1] as usize)
    } else if start.starts_with(b"LYRICSBEGIN") {
        let ends = [ahead.find(b"LYRICS200", 0..LONGEST_LYRICS)?, ahead.find(b"LYRICSEND", 0..LONGEST_LYRICS)?];
        ends.into_iter().flatten().min().map(|end| end + b"LYRICSEND".len())
    } else {
        id3v2_len(start)
    };
    Ok(len.filter(|&len| len as u64 <= ahead.rest()))
}

/// Leaves out an ID3v1 tag, and an APE tag before that.
pub(super) fn without_end_tags(mut span: Span) -> Parsed<Span> {
    if span.len > 128 && span.read_up_to(span.len - 128, 3)? == "TAG" {
        span.len -= 128;
    }
    let footer = span.read_up_to(span.len.saturating_sub(32), 32)?;
    if let Some(fields) = footer.strip_prefix(b"APETAGEX") {
        let [_, len, _, flags] = Cursor::new(fields).read::<[u32; 4]>()?;
        span.len = span.len.saturating_sub(u64::from(len) + if flags >> 31 == 1 { 32 } else { 0 });
    }
    Ok(span)
}
