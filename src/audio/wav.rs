//! WAVE files: RIFF, its big-endian twin RIFX, RF64 and Wave64.
//!
//! The RIFF size is ignored, since writers get it wrong. The data size is believed, unless it is one that a writer
//! leaves who could not go back to fill it in, or one that counts the header too.

use super::adpcm::{Adpcm, Blocks};
use super::pcm::{Encoding, Kind, Samples, check_whole};
use super::span::Span;
use super::unread::unread;
use crate::format::Cursor;
use crate::io::{Parsed, malformed};
use crate::tensor::{DType, Element};

const PCM: u16 = 1;
const MS_ADPCM: u16 = 2;
const FLOAT: u16 = 3;
const A_LAW: u16 = 6;
const MU_LAW: u16 = 7;
const IMA_ADPCM: u16 = 0x11;
const GSM: u16 = 0x31;
const MP2: u16 = 0x50;
const MP3: u16 = 0x55;
const EXTENSIBLE: u16 = 0xfffe;
/// ffmpeg's, sox's, arecord's and others'.
const UNKNOWN_SIZES: [u64; 4] = [0xffff_ffff, 0x7fff_f000, 0x8000_0000, 0x7fff_ffff];
/// Other writers leave one of these, less what their header or their rounding takes.
const LARGEST_SIZES: [u64; 4] = [2_000_000_000, 1 << 31, 1 << 32, 1 << 63];
/// Enough for a chunk's header and every field that is read from its body.
const CHUNK_START: u64 = 64;
const MOST_CHUNKS: usize = 1_000;

pub(super) enum Content<'a> {
    Plain(Samples),
    Adpcm(Blocks),
    /// A stream of MP2 or MP3 frames.
    Frames(Span<'a>),
}

#[derive(Clone, Copy)]
enum Coding {
    Plain(Encoding),
    Adpcm(Adpcm),
    Frames,
}

#[derive(Clone, Copy, PartialEq)]
enum Dialect {
    Riff,
    BigEndian,
    /// A chunk's name is 16 bytes, and its size 8, which count themselves.
    Wave64,
}

impl Dialect {
    fn number(self, fields: &mut Cursor, bytes: usize) -> Parsed<u64> {
        let (bytes, push) = (fields.take(bytes)?.iter(), |number, &byte| number << 8 | u64::from(byte));
        Ok(if self == Self::BigEndian { bytes.fold(0, push) } else { bytes.rfold(0, push) })
    }

    /// A chunk's name, and the size of its body.
    fn chunk_header(self, chunk: &mut Cursor) -> Parsed<([u8; 4], u64)> {
        let id = chunk.read()?;
        match self {
            Self::Wave64 => Ok((id, chunk.take(12).and_then(|_| self.number(chunk, 8))?.saturating_sub(24))),
            _ => Ok((id, self.number(chunk, 4)?)),
        }
    }

    fn read_coding(self, mut body: Cursor) -> Parsed<Coding> {
        let mut field = |bytes| self.number(&mut body, bytes);
        let (mut tag, channels, rate) = (field(2)? as u16, field(2)? as u16, field(4)? as u32);
        let (_, frame_bytes, bits) = (field(4)?, field(2)?, field(2)?);
        if tag == EXTENSIBLE {
            tag = field(8).and_then(|_| field(if self == Self::BigEndian { 4 } else { 2 }))? as u16;
        }
        let (count, is_big) = (u64::from(channels), self == Self::BigEndian);
        let (kind, sample_bytes) = match (tag, bits.div_ceil(8)) {
            (PCM, 3) if frame_bytes == 4 * count && !is_big => (Kind::Low24, 4),
            (PCM, bytes @ 2..=4) if is_big => (Kind::BigEndian, bytes),
            (PCM, bytes @ 1..=4) => (Kind::Integer, bytes),
            (FLOAT, bytes @ (4 | 8)) => (if is_big { Kind::BigEndianFloat } else { Kind::Float }, bytes),
            (A_LAW, 1) => (Kind::ALaw, 1),
            (MU_LAW, 1) => (Kind::MuLaw, 1),
            (MS_ADPCM | IMA_ADPCM, _) if bits == 4 && !is_big => {
                return Ok(Coding::Adpcm(Adpcm { is_ima: tag == IMA_ADPCM, channels, rate, block_bytes: frame_bytes }));
            }
            (MP2 | MP3, _) => return Ok(Coding::Frames),
            (GSM, _) => return unread("GSM in WAV"),
            _ => return unread(format_args!("WAV encoding {tag:#x} with {bits} bits")),
        };
        if channels == 0 || frame_bytes != count * sample_bytes {
            return malformed(format!("{channels} channels of {bits} bits do not make frames of {frame_bytes} bytes"));
        }
        Ok(Coding::Plain(Encoding { kind, channels: channels.into(), rate, sample_bytes: sample_bytes as usize }))
    }
}

/// Whether a data chunk at `offset` runs to the end of `span`, though its `size` says otherwise.
fn is_misstated(span: Span, offset: u64, size: u64, riff_size: u64) -> bool {
    let rest = span.len - offset;
    let is_largest = LARGEST_SIZES.iter().any(|largest| (largest - (64 << 10)..=*largest).contains(&size));
    // Sizes that agree with each other are those of a sound file, which has lost just a header's length.
    let counts_header = (size == span.len || size + 8 == span.len) && riff_size + 8 != offset + size;
    let never_closed = size == 0 && riff_size + 8 <= offset;
    if size > rest { is_largest || counts_header } else { never_closed && rest > 0 }
}

/// Also says whether the first release refused such a file.
pub(super) fn read_header(span: Span) -> Parsed<(Content, bool)> {
    // One read serves all the chunks of nearly every file.
    let start = span.read_up_to(0, 512)?;
    let (dialect, mut offset, alignment) = match (start.first_chunk(), start.get(8..12), start.get(24..28)) {
        (Some(b"riff"), _, Some(b"wave")) => (Dialect::Wave64, 40, 8),
        (Some(b"RIFX"), Some(b"WAVE"), _) => (Dialect::BigEndian, 12, 2),
        (_, Some(b"WAVE"), _) => (Dialect::Riff, 12, 2),
        (_, Some(b"AVI "), _) => return unread("AVI"),
        _ => return malformed("it is a RIFF file, but no whole WAVE file"),
    };
    let (mut coding, mut long_sizes, mut stated_samples) = (None, None, None);
    for _ in 0..MOST_CHUNKS {
        let bytes = match offset + CHUNK_START <= start.len() as u64 {
            true => start.slice(offset as usize..),
            false => span.read_up_to(offset, CHUNK_START)?,
        };
        let mut chunk = Cursor::new(&bytes);
        let (id, size) = dialect.chunk_header(&mut chunk)?;
        let mut body = Cursor::new(&chunk.rest()[..size.min(chunk.rest().len() as u64) as usize]);
        offset += (bytes.len() - chunk.rest().len()) as u64;
        match &id {
            b"fmt " => coding = Some(dialect.read_coding(body)?),
            b"ds64" => long_sizes = Some(body.read::<[u64; 2]>()?),
            b"fact" => stated_samples = dialect.number(&mut body, 4).ok(),
            b"data" => {
                let Some(coding) = coding else { return malformed("its data comes before its format") };
                let (rest, riff_size) = (span.len - offset, dialect.number(&mut Cursor::new(&start[4..]), 4)?);
                let (size, is_mended) = match long_sizes {
                    // Written to a pipe.
                    Some([0, 0]) if size == u64::from(u32::MAX) && rest > 0 && !span.open_ended => (rest, true),
                    Some([_, long_size]) if size == u64::from(u32::MAX) => (long_size, false),
                    _ if UNKNOWN_SIZES.contains(&size) => (rest, false),
                    _ if !is_misstated(span, offset, size.min(1 << 63), riff_size) => (size, false),
                    _ if span.open_ended => return malformed("its header has no true size, and its cell no length"),
                    _ => (rest, true),
                };
                check_whole(span, offset, size)?;
                return Ok(match coding {
                    Coding::Plain(encoding) => {
                        let is_new = is_mended || dialect != Dialect::Riff || matches!(encoding.kind, Kind::Low24);
                        (Content::Plain(Samples::new(span, encoding, offset, size)?), is_new)
                    }
                    Coding::Adpcm(adpcm) => (Content::Adpcm(adpcm.blocks(offset, size, stated_samples)?), true),
                    Coding::Frames => (
                        Content::Frames(Span { len: size, open_ended: false, is_exact: true, ..span.skip(offset)? }),
                        true,
                    ),
                });
            }
            _ => {}
        }
        offset += size.min(span.len).next_multiple_of(alignment);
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
