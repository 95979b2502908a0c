//! The last frames of a FLAC stream.
//!
//! Symphonia ends a frame where the next one starts or the file ends. A clip named as `archive:offset` is followed by
//! other bytes, so its last frames are ended here, by their checksums.

use symphonia::core::checksum::Crc16Ansi;
use symphonia::core::codecs::audio::AudioDecoder;
use symphonia::core::io::Monitor;

use super::ahead::Ahead;
use super::bare::bare;
use super::sink::Sink;
use super::span::Span;
use crate::format::Cursor;
use crate::io::{Parsed, malformed};

/// A checksum fits by chance once in 65,536 bytes.
const MOST_TRIES: usize = 256;

pub(super) struct FlacTail {
    pub(super) first_frame: u64,
    /// The most samples in a frame.
    pub(super) block: u64,
    pub(super) frame_bytes_bound: u64,
}

impl FlacTail {
    pub(super) fn new(span: Span) -> Parsed<Self> {
        let info = Cursor::new(&span.read_up_to(8, 14)?).read::<[u8; 14]>()?;
        let (block, channels) = (u16::from_be_bytes([info[2], info[3]]).into(), u64::from(info[12] >> 1 & 7) + 1);
        let mut first_frame = 4;
        loop {
            let header = u32::from_be_bytes(Cursor::new(&span.read_up_to(first_frame, 4)?).read()?);
            first_frame += 4 + u64::from(header & 0xff_ffff);
            if header >> 31 == 1 {
                return Ok(Self { first_frame, block, frame_bytes_bound: channels * (5 * block + 256) });
            }
        }
    }

    /// Decodes the frames that follow the first `done_bytes` of frames, until there are `samples` in all; and
    /// returns where they end.
    pub(super) fn decode(
        &self,
        span: Span,
        done_bytes: u64,
        samples: u64,
        decoder: &mut dyn AudioDecoder,
        out: &mut Sink,
    ) -> Parsed<u64> {
        let mut offset = self.first_frame + done_bytes;
        while out.extent().samples < samples {
            offset += decode_frame(&span.read_up_to(offset, self.frame_bytes_bound)?, decoder)? as u64;
            out.push_decoded(&decoder.last_decoded(), None)?;
        }
        Ok(offset)
    }
}

/// Whether a frame or another stream comes after `offset`, where the stream has ended by its own count.
pub(super) fn more_follows(span: Span, offset: u64) -> Parsed<bool> {
    if offset >= span.len {
        return Ok(false);
    }
    let mut ahead = Ahead::new(span, offset, if span.open_ended { 2 } else { 64 << 10 });
    Ok(matches!(ahead.peek(2)?, [0xff, 0xf8 | 0xf9]) || (!span.open_ended && ahead.skip_to(b"fLaC", span.len)?))
}

/// Symphonia takes frames at another rate, or with other channels, for part of the frame before them.
pub(super) fn holds_several(packet: &[u8], decoder: &mut dyn AudioDecoder) -> bool {
    let (mut crc, mut checked) = (Crc16Ansi::new(0), 0);
    let mut starts =
        memchr::memchr_iter(0xff, packet).skip(1).filter(|&at| matches!(packet[at..], [_, 0xf8 | 0xf9, ..]));
    starts.any(|start| {
        crc.process_buf_bytes(&packet[std::mem::replace(&mut checked, start)..start]);
        crc.crc() == 0 && decoder.decode_ref(&bare(&packet[..start])).is_ok()
    })
}

/// Decodes the frame that `bytes` start with, and returns its length.
pub(super) fn decode_frame(bytes: &[u8], decoder: &mut dyn AudioDecoder) -> Parsed<usize> {
    if matches!(bytes, [0xff, 0xf8 | 0xf9, ..]) {
        let mut crc = Crc16Ansi::new(0);
        let ends = (1..=bytes.len()).filter(|&end| {
            crc.process_byte(bytes[end - 1]);
            crc.crc() == 0
        });
        for end in ends.take(MOST_TRIES) {
            if decoder.decode_ref(&bare(&bytes[..end])).is_ok() {
                // A checksum that ends in zeros fits that much early.
                let zeros = bytes[end..].iter().take(2).take_while(|&&byte| byte == 0).count();
                return Ok(end + zeros);
            }
        }
    }
    malformed("it is damaged or cut short at its end")
}
