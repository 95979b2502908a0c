//! RIFF and RF64 WAVE files.
//!
//! The RIFF size is ignored, since writers get it wrong. The data size is believed, unless it is one that a writer
//! to a pipe leaves, which cannot go back to fill it in.

use super::pcm::{Encoding, Kind, Samples};
use super::span::Span;
use crate::format::Cursor;
use crate::io::{Parsed, malformed};
use crate::tensor::{DType, Element};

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

fn read_encoding(mut body: Cursor) -> Parsed<Encoding> {
    let ([mut tag, channels], [rate, _], [frame_bytes, bits]) =
        (body.read::<[u16; 2]>()?, body.read::<[u32; 2]>()?, body.read::<[u16; 2]>()?);
    if tag == EXTENSIBLE {
        tag = body.read::<[u16; 5]>()?[4];
    }
    let (channels, sample_bytes) = (usize::from(channels), usize::from(bits.div_ceil(8)));
    let kind = match (tag, sample_bytes) {
        (PCM, 1..=4) => Kind::Integer,
        (FLOAT, 4 | 8) => Kind::Float,
        (A_LAW, 1) => Kind::ALaw,
        (MU_LAW, 1) => Kind::MuLaw,
        _ => return malformed(format!("WAV encoding {tag:#x} with {bits} bits is not supported")),
    };
    if channels == 0 || usize::from(frame_bytes) != channels * sample_bytes {
        return malformed(format!("{channels} channels of {bits} bits do not make frames of {frame_bytes} bytes"));
    }
    Ok(Encoding { kind, channels, rate, sample_bytes })
}

pub(super) fn read_header(span: Span) -> Parsed<Samples> {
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
                let rest = span.len - offset;
                let never_closed = size == 0 && u64::from(Cursor::new(&start[4..]).read::<u32>()?) + 8 <= offset;
                let size = match long_size {
                    Some(long_size) if size == u32::MAX => long_size,
                    _ if UNKNOWN_SIZES.contains(&size) => rest,
                    // Whether the writer was killed or merely piped, nobody can tell.
                    _ if never_closed && rest > 0 => return malformed("its header says that it has no samples"),
                    _ => size.into(),
                };
                return Samples::new(span, encoding, offset, size);
            }
            _ => {}
        }
        offset += u64::from(size).next_multiple_of(2);
    }
    malformed(format!("it has no data among its first {MOST_CHUNKS} chunks"))
}

/// A file of `i16` or `f32` samples, which must take less than 4 GiB.
pub(crate) fn wav_file<T: Element>(interleaved: &[T], channels: u16, rate: u32) -> Vec<u8> {
    let (data, frame_bytes) = (bytemuck::cast_slice(interleaved), channels * size_of::<T>() as u16);
    let tag = if T::DTYPE == DType::F32 { FLOAT } else { PCM };
    let len = |bytes: usize| (bytes as u32).to_le_bytes();
    let (kind, widths) = ([tag, channels], [frame_bytes, 8 * size_of::<T>() as u16]);
    let rates = [rate, rate * u32::from(frame_bytes)];
    let format: [&[u8]; 3] = [bytemuck::bytes_of(&kind), bytemuck::bytes_of(&rates), bytemuck::bytes_of(&widths)];
    [b"RIFF", &len(36 + data.len())[..], b"WAVEfmt ", &len(16), &format.concat(), b"data", &len(data.len()), data]
        .concat()
}
