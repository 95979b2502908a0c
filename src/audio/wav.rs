//! RIFF and RF64 WAVE files.
//!
//! The RIFF size is ignored, since writers get it wrong. The data size is believed, unless it is one that a writer
//! to a pipe leaves, which cannot go back to fill it in.

use super::Extent;
use super::mono::Mono;
use super::span::Span;
use crate::format::{Cursor, Parsed, malformed};

const PCM: u16 = 1;
const FLOAT: u16 = 3;
const A_LAW: u16 = 6;
const MU_LAW: u16 = 7;
const EXTENSIBLE: u16 = 0xfffe;
/// ffmpeg's, sox's, arecord's and others'.
const UNKNOWN_SIZES: [u32; 4] = [u32::MAX, 0x7fff_f000, 0x8000_0000, 0x7fff_ffff];
/// Enough for a chunk's header and every field that is read from its body.
const CHUNK_START: u64 = 48;
const MOST_CHUNKS: usize = 1_000;

#[derive(Clone, Copy)]
struct Encoding {
    tag: u16,
    channels: usize,
    rate: u32,
    sample_bytes: usize,
}

struct Header {
    encoding: Encoding,
    data_offset: u64,
    frames: u64,
}

fn read_encoding(mut body: Cursor) -> Parsed<Encoding> {
    let ([mut tag, channels], [rate, _], [frame_bytes, bits]) =
        (body.read::<[u16; 2]>()?, body.read::<[u32; 2]>()?, body.read::<[u16; 2]>()?);
    if tag == EXTENSIBLE {
        tag = body.read::<[u16; 5]>()?[4];
    }
    let (channels, sample_bytes) = (usize::from(channels), usize::from(bits.div_ceil(8)));
    if !matches!((tag, sample_bytes), (PCM, 1..=4) | (FLOAT, 4 | 8) | (A_LAW | MU_LAW, 1)) {
        return malformed(format!("WAV encoding {tag:#x} with {bits} bits is not supported"));
    }
    if channels == 0 || usize::from(frame_bytes) != channels * sample_bytes {
        return malformed(format!("{channels} channels of {bits} bits do not make frames of {frame_bytes} bytes"));
    }
    Ok(Encoding { tag, channels, rate, sample_bytes })
}

fn read_header(span: Span) -> Parsed<Header> {
    // One read serves all the chunks of nearly every file.
    let start = span.read_up_to(0, 512)?;
    if start.get(8..12) != Some(b"WAVE") {
        return malformed("it is a RIFF file, but no whole WAVE file");
    }
    let (mut offset, mut encoding, mut long_size) = (12, None, None);
    for _ in 0..MOST_CHUNKS {
        let chunk = match offset + CHUNK_START <= start.len() as u64 {
            true => start.slice(offset as usize..),
            false => span.read_up_to(offset, CHUNK_START)?,
        };
        let mut chunk = Cursor::new(&chunk);
        let (id, size) = (chunk.read::<[u8; 4]>()?, chunk.read::<u32>()?);
        let mut body = Cursor::new(&chunk.rest()[..chunk.rest().len().min(size as usize)]);
        offset += 8;
        match &id {
            b"fmt " => encoding = Some(read_encoding(body)?),
            b"ds64" => long_size = Some(body.read::<[u64; 2]>()?[1]),
            b"data" => {
                let Some(encoding) = encoding else { return malformed("its data comes before its format") };
                let (rest, frame_bytes) = (span.len - offset, (encoding.channels * encoding.sample_bytes) as u64);
                let never_closed = size == 0 && u64::from(Cursor::new(&start[4..]).read::<u32>()?) + 8 <= offset;
                let size = match long_size {
                    Some(long_size) if size == u32::MAX => long_size,
                    _ if UNKNOWN_SIZES.contains(&size) => rest,
                    // Whether the writer was killed or merely piped, nobody can tell.
                    _ if never_closed && rest > 0 => return malformed("its header says that it has no samples"),
                    _ => size.into(),
                };
                if size > rest {
                    return malformed(format!("it is cut short: {rest} of {size} bytes of samples are there"));
                }
                return Ok(Header { encoding, data_offset: offset, frames: size / frame_bytes });
            }
            _ => {}
        }
        offset += u64::from(size).next_multiple_of(2);
    }
    malformed(format!("it has no data among its first {MOST_CHUNKS} chunks"))
}

pub(super) fn extent(span: Span) -> Parsed<Extent> {
    read_header(span).map(|header| Extent { rate: header.encoding.rate, samples: header.frames })
}

pub(super) fn decode(span: Span, out: &mut Mono) -> Parsed<()> {
    let Header { encoding: Encoding { tag, channels, rate, sample_bytes }, data_offset, frames } = read_header(span)?;
    out.admit(rate, frames as usize)?;
    let data = span.read_up_to(data_offset, frames * (channels * sample_bytes) as u64)?;
    let integer = |bytes| i32::from_le_bytes(bytes) as f32 / 2_147_483_648.0;
    match (tag, sample_bytes) {
        (PCM, 1) => out.extend(&data, channels, |byte| (f32::from(byte) - 128.0) / 128.0),
        (PCM, 2) => out.extend(data.as_chunks().0, channels, |bytes| f32::from(i16::from_le_bytes(bytes)) / 32_768.0),
        (PCM, 3) => out.extend(data.as_chunks().0, channels, |[a, b, c]| integer([0, a, b, c])),
        (PCM, _) => out.extend(data.as_chunks().0, channels, integer),
        (FLOAT, 4) => out.extend(data.as_chunks().0, channels, f32::from_le_bytes),
        (FLOAT, _) => out.extend(data.as_chunks().0, channels, |bytes| f64::from_le_bytes(bytes) as f32),
        (A_LAW, _) => out.extend(&data, channels, a_law),
        _ => out.extend(&data, channels, mu_law),
    }
    Ok(())
}

/// ITU-T G.711.
fn a_law(byte: u8) -> f32 {
    let byte = i32::from(byte ^ 0x55);
    let (segment, step) = (byte >> 4 & 7, (byte & 15) << 4 | 8);
    let magnitude = if segment == 0 { step } else { (step + 256) << (segment - 1) };
    (if byte & 0x80 == 0 { -magnitude } else { magnitude }) as f32 / 32_768.0
}

/// ITU-T G.711.
fn mu_law(byte: u8) -> f32 {
    let byte = i32::from(!byte);
    let magnitude = ((((byte & 15) << 3) + 132) << (byte >> 4 & 7)) - 132;
    (if byte & 0x80 == 0 { magnitude } else { -magnitude }) as f32 / 32_768.0
}
