//! The frames of an MP3 stream, by their headers alone. Nothing is passed over: a frame's place in time is only the
//! number of frames before it.

use crate::audio::ahead::Ahead;
use crate::audio::span::Span;
use crate::io::Parsed;

/// In kbit/s, by their codes from 1 on.
const MPEG1_BIT_RATES: [usize; 14] = [32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320];
const MPEG2_BIT_RATES: [usize; 14] = [8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160];
const VBRI_PLACE: usize = 36;

/// What all the frames of a stream share.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::audio) struct Kind {
    pub(in crate::audio) rate: u32,
    pub(super) mono: bool,
}

impl Kind {
    pub(super) fn is_mpeg1(self) -> bool {
        self.rate >= 32_000
    }

    pub(super) fn channels(self) -> usize {
        if self.mono { 1 } else { 2 }
    }

    pub(super) fn granules(self) -> usize {
        if self.is_mpeg1() { 2 } else { 1 }
    }

    pub(super) fn frame_samples(self) -> u64 {
        (self.granules() * super::GRANULE) as u64
    }

    /// How far back, in the main data of earlier frames, a frame's own may start.
    pub(super) fn reservoir_bytes(self) -> usize {
        if self.is_mpeg1() { 511 } else { 255 }
    }

    pub(super) fn side_info_bytes(self) -> usize {
        match (self.is_mpeg1(), self.mono) {
            (true, false) => 32,
            (true, true) | (false, false) => 17,
            (false, true) => 9,
        }
    }
}

pub(super) struct Header {
    pub(super) kind: Kind,
    /// With the checksum, if it has one.
    pub(super) header_bytes: usize,
    pub(super) frame_bytes: usize,
    /// The two ways in which joint stereo codes its channels.
    pub(super) mid_side: bool,
    pub(super) intensity: bool,
}

impl Header {
    pub(super) fn parse(bytes: &[u8]) -> Option<Self> {
        let &[0xff, version, rates, mode, ..] = bytes else { return None };
        let halvings = match version & 0xfe {
            0xfa => 0,
            0xf2 => 1,
            0xe2 => 2,
            _ => return None,
        };
        let rate = *[44_100u32, 48_000, 32_000].get(usize::from(rates >> 2 & 3))? >> halvings;
        let kind = Kind { rate, mono: mode >> 6 == 3 };
        let bit_rates = if kind.is_mpeg1() { &MPEG1_BIT_RATES } else { &MPEG2_BIT_RATES };
        let bytes_a_second = 125 * bit_rates.get(usize::from(rates >> 4).checked_sub(1)?)?;
        let frame_bytes = kind.frame_samples() as usize * bytes_a_second / rate as usize + usize::from(rates >> 1 & 1);
        let (header_bytes, joint) = (if version & 1 == 0 { 6 } else { 4 }, mode >> 6 == 1);
        let (mid_side, intensity) = (joint && mode & 0x20 != 0, joint && mode & 0x10 != 0);
        Some(Self { kind, header_bytes, frame_bytes, mid_side, intensity })
    }

    pub(super) fn main_data_bytes(&self) -> usize {
        self.frame_bytes.saturating_sub(self.header_bytes + self.kind.side_info_bytes())
    }

    /// Whether the frame holds an encoder's note of the stream's length, and no audio.
    pub(super) fn is_tag(&self, frame: &[u8]) -> bool {
        let has = |place: usize, name: &[u8]| {
            frame.get(place..place + 4) == Some(name) && frame[self.header_bytes..place].iter().all(|&byte| byte == 0)
        };
        let place = 4 + self.kind.side_info_bytes();
        has(place, b"Xing") || has(place, b"Info") || has(VBRI_PLACE, b"VBRI")
    }
}

pub(super) struct Frames<'a> {
    ahead: Ahead<'a>,
    kind: Kind,
    /// The length of the frame that was given last.
    given: usize,
}

impl<'a> Frames<'a> {
    pub(super) fn new(span: Span<'a>, offset: u64, kind: Kind) -> Self {
        Self { ahead: Ahead::new(span, offset, 64 << 10), kind, given: 0 }
    }

    /// Of the frame that was given last, or of what stood in the way of the next.
    pub(super) fn offset(&self) -> u64 {
        self.ahead.offset()
    }

    /// The next frame of audio; `None` at the end, and at anything but a whole frame of this stream.
    pub(super) fn next_frame(&mut self) -> Parsed<Option<(Header, &[u8])>> {
        loop {
            self.ahead.skip(std::mem::take(&mut self.given));
            let header = Header::parse(self.ahead.peek(4)?);
            let is_whole = |header: &Header| header.kind == self.kind && header.frame_bytes as u64 <= self.ahead.rest();
            let Some(header) = header.filter(is_whole) else { return Ok(None) };
            self.given = header.frame_bytes;
            if !header.is_tag(self.ahead.peek(self.given)?) {
                return Ok(Some((header, self.ahead.peek(self.given)?)));
            }
        }
    }
}
