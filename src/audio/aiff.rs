//! AIFF and AIFF-C files of plain samples.

use super::pcm::{Encoding, Kind, Samples};
use super::span::Span;
use super::unread::unread;
use crate::format::Cursor;
use crate::io::{Parsed, malformed};

const MOST_CHUNKS: usize = 1_000;

/// With the count of frames.
fn read_common(mut body: Cursor) -> Parsed<(Encoding, u64)> {
    let channels = usize::from(u16::from_be_bytes(body.read()?));
    let (frames, bits) = (u32::from_be_bytes(body.read()?), u16::from_be_bytes(body.read()?));
    // The rate is an 80-bit float.
    let (exponent, mantissa) = (i32::from(u16::from_be_bytes(body.read()?)), u64::from_be_bytes(body.read()?));
    let rate = (mantissa as f64 * 2f64.powi(exponent - 16_383 - 63)).round() as u32;
    let compression = body.read::<[u8; 4]>().unwrap_or(*b"none").map(|letter| letter.to_ascii_lowercase());
    let (kind, sample_bytes) = match (&compression, usize::from(bits.div_ceil(8))) {
        (b"none" | b"twos" | b"in24" | b"in32", bytes @ 1..=4) | (b"sowt", bytes @ 1) => (Kind::BigEndian, bytes),
        (b"sowt", bytes @ 2..=4) | (b"raw ", bytes @ 1) => (Kind::Integer, bytes),
        (b"fl32", _) => (Kind::BigEndianFloat, 4),
        (b"fl64", _) => (Kind::BigEndianFloat, 8),
        (b"alaw", _) => (Kind::ALaw, 1),
        (b"ulaw", _) => (Kind::MuLaw, 1),
        _ => return unread(format_args!("AIFF in {:?}, with {bits} bits,", String::from_utf8_lossy(&compression))),
    };
    Ok((Encoding { kind, channels, rate, sample_bytes }, frames.into()))
}

pub(super) fn read_header(span: Span) -> Parsed<Samples> {
    let (mut offset, mut common, mut data) = (12, None, None);
    for _ in 0..MOST_CHUNKS {
        let chunk = span.read_up_to(offset, 32)?;
        let mut chunk = Cursor::new(&chunk);
        let (id, size) = (chunk.read::<[u8; 4]>()?, u32::from_be_bytes(chunk.read()?));
        match &id {
            b"COMM" => common = Some(read_common(Cursor::new(chunk.take(size.min(22))?))?),
            b"SSND" => data = Some(offset + 16 + u64::from(u32::from_be_bytes(chunk.read()?))),
            _ => {}
        }
        if let (Some((encoding, frames)), Some(data)) = (common, data) {
            let len = match frames * (encoding.channels * encoding.sample_bytes) as u64 {
                // A writer to a pipe leaves the sizes at zero.
                0 if size == 0 && &id == b"SSND" && !span.open_ended => span.len.saturating_sub(data),
                len => len,
            };
            return Samples::new(span, encoding, data, len);
        }
        offset += 8 + u64::from(size).next_multiple_of(2);
    }
    malformed(format!("it has no data among its first {MOST_CHUNKS} chunks"))
}
