//! An ordinary FLAC stream or a part of one, over twice as fast as symphonia decodes it.
//!
//! It takes streams of up to 24 bits that declare their length and whose frames are sound. Any other is left to
//! symphonia, which reads it or says what is wrong.

use std::ops::Range;

use symphonia::core::checksum::Crc16Ansi;
use symphonia::core::io::Monitor;

use super::ahead::Ahead;
use super::flac_bits::Bits;
use super::flac_lanes::Subframes;
use super::flac_part::{Header, Stream};
use super::flac_tail::{FlacTail, more_follows};
use super::search::Point;
use super::sink::Sink;
use super::span::Span;
use super::tags::without_end_tags;
use crate::io::Parsed;
use crate::simd::{InstructionSet, Kernel, LANES, Lanes};

const MOST_BITS: u32 = 24;
/// Where seeking ends further from a part than so many frames, it is quicker to pass over them than to decode them.
const MOST_FRAMES_BEFORE: u64 = 8;
// A stereo frame's codes for what its two subframes hold.
const LEFT_SIDE: u8 = 8;
const SIDE_RIGHT: u8 = 9;
const MID_SIDE: u8 = 10;

/// What one clip's decoding leaves for the next.
#[derive(Default)]
pub(super) struct Flac {
    subframes: Subframes,
    interleaved: Vec<i32>,
}

impl Flac {
    /// Whether it took the stream. If not, `out` is left empty.
    pub(super) fn decode(&mut self, span: Span, out: &mut Sink) -> Parsed<bool> {
        let Some((stream, layout, samples)) = ordinary(span) else { return Ok(false) };
        out.admit(stream.rate, samples as usize)?;
        let start = Point { byte: layout.first_frame, sample: 0 };
        self.decode_from(span, (&stream, &layout), start, 0..samples, out)
    }

    /// The same, for what `out` wants.
    pub(super) fn decode_part(&mut self, span: Span, out: &mut Sink) -> Parsed<bool> {
        let span = without_end_tags(span)?;
        let Some((stream, layout, samples)) = ordinary(span) else { return Ok(false) };
        out.admit(stream.rate, 0)?;
        let wanted = out.wanted.start as u64..samples.min(out.wanted.end as u64);
        let first = Point { byte: layout.first_frame, sample: 0 };
        let start = stream.seek(span, first, layout.frame_bytes_bound, wanted.start)?;
        if wanted.is_empty() || wanted.start.wrapping_sub(start.sample) > MOST_FRAMES_BEFORE * layout.block {
            return Ok(false);
        }
        self.decode_from(span, (&stream, &layout), start, wanted, out)
    }

    fn decode_from(
        &mut self,
        span: Span,
        (stream, layout): (&Stream, &FlacTail),
        start: Point,
        wanted: Range<u64>,
        out: &mut Sink,
    ) -> Parsed<bool> {
        let (ahead, frame_bytes) = (Ahead::new(span, start.byte, 128 << 10), layout.frame_bytes_bound as usize);
        let decoding = Decoding { flac: self, stream, position: start.sample, wanted, ahead, frame_bytes, out };
        let is_taken = InstructionSet::best().run(decoding)?;
        if !is_taken {
            out.keep(0..0);
        }
        Ok(is_taken)
    }
}

/// With its declared length.
fn ordinary(span: Span) -> Option<(Stream, FlacTail, u64)> {
    let stream = Stream::new(span).ok().filter(|stream| stream.bits <= MOST_BITS.into())?;
    let samples = stream.samples?;
    Some((stream, FlacTail::new(span).ok()?, samples))
}

struct Decoding<'a> {
    flac: &'a mut Flac,
    stream: &'a Stream,
    /// The sample that the frame ahead starts with.
    position: u64,
    wanted: Range<u64>,
    ahead: Ahead<'a>,
    /// No frame is longer.
    frame_bytes: usize,
    out: &'a mut Sink,
}

impl Kernel for Decoding<'_> {
    type Output = Parsed<bool>;

    #[inline(always)]
    fn run(mut self, simd: impl Lanes) -> Parsed<bool> {
        let (channels, bits) = (self.stream.channels as usize, self.stream.bits as u32);
        let (Flac { subframes, interleaved }, mut position, mut frames) = (self.flac, self.position, Vec::new());
        while position < self.wanted.end {
            subframes.clear();
            while position < self.wanted.end && subframes.used + channels <= LANES {
                let bytes = self.ahead.peek(self.frame_bytes)?;
                let header = self.stream.header(bytes).filter(|header| header.samples.start == position);
                let Some(header) = header else { return Ok(false) };
                let Some(len) = read_frame(bytes, &header, channels, bits, subframes) else { return Ok(false) };
                self.ahead.skip(len);
                position = header.samples.end;
                frames.push(header);
            }
            subframes.restore(simd);
            for (header, planes) in frames.drain(..).zip(subframes.planes().chunks(channels)) {
                let samples = interleave(planes, &header, interleaved);
                // Predictions were taken to fit 32 bits, which holds only for samples within their width.
                if samples.iter().fold(0, |all, sample| all | sample.wrapping_add(1 << (bits - 1))) >> bits != 0 {
                    return Ok(false);
                }
                let scale = 2f32.powi(1 - bits as i32);
                let Range { start: first, end: last } = header.samples;
                let [start, end] =
                    [self.wanted.start, self.wanted.end].map(|edge| (edge.clamp(first, last) - first) as usize);
                self.out
                    .extend(&samples[start * channels..end * channels], channels, |sample| sample as f32 * scale)?;
            }
        }
        // Only who wants more than the stream counts, or all of it, would miss what follows.
        if Some(position) == self.stream.samples && self.out.wanted.end as u64 > position {
            self.out.goes_on = more_follows(self.ahead.span(), self.ahead.offset())?;
        }
        Ok(Some(position) <= self.stream.samples)
    }
}

/// Returns the frame's length in bytes, if it is sound.
#[inline(always)]
fn read_frame(bytes: &[u8], header: &Header, channels: usize, bits: u32, subframes: &mut Subframes) -> Option<usize> {
    let mut reader = Bits::new(bytes, header.bytes);
    for channel in 0..channels {
        let is_side = matches!((header.layout, channel), (LEFT_SIDE | MID_SIDE, 1) | (SIDE_RIGHT, 0));
        subframes.read(&mut reader, header.len(), bits + u32::from(is_side))?;
    }
    let (frame, mut crc) = (bytes.get(..reader.bytes_read() + 2)?, Crc16Ansi::new(0));
    crc.process_buf_bytes(frame);
    (crc.crc() == 0).then_some(frame.len())
}

#[inline(always)]
fn interleave<'a>(planes: &'a [Vec<i32>], header: &Header, out: &'a mut Vec<i32>) -> &'a [i32] {
    let len = header.len();
    match planes {
        [mono] => return &mono[..len],
        _ => out.resize(len * planes.len(), 0),
    }
    let pairs = out.as_chunks_mut().0.iter_mut().zip(planes[0].iter().zip(&planes[1]));
    match header.layout {
        LEFT_SIDE => pairs.for_each(|(pair, (&left, &side))| *pair = [left, left.wrapping_sub(side)]),
        SIDE_RIGHT => pairs.for_each(|(pair, (&side, &right))| *pair = [right.wrapping_add(side), right]),
        MID_SIDE => pairs.for_each(|(pair, (&mid, &side))| {
            let sum = mid << 1 | side & 1;
            *pair = [sum.wrapping_add(side) >> 1, sum.wrapping_sub(side) >> 1];
        }),
        _ => {
            for (channel, plane) in planes.iter().enumerate() {
                out[channel..].iter_mut().step_by(planes.len()).zip(plane).for_each(|(slot, &sample)| *slot = sample);
            }
        }
    }
    out
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::audio::Downmix;
    use crate::audio::packets::{self, Codec};
    use crate::io::OpenFile;

    #[test]
    fn it_takes_every_kind_of_subframe_and_gives_what_symphonia_gives() {
        let mut flac = Flac::default();
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored/flac");
        let paths: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
        assert!(paths.len() >= 9);
        for path in paths {
            let file = OpenFile::open(&path).unwrap();
            let span = Span::new(&file, 0, None).unwrap();
            for downmix in [Downmix::Mean, Downmix::Stereo] {
                let [mut ours, mut theirs] = [Sink::default(), Sink::default()];
                [&mut ours, &mut theirs].into_iter().for_each(|sink| sink.start(&[], downmix, None));
                assert!(matches!(flac.decode(span, &mut ours), Ok(true)), "{path:?}");
                assert!(packets::decode(&Codec::Flac, span, None, &mut theirs).is_ok());
                assert!(ours.samples == theirs.samples && ours.right == theirs.right, "{path:?}");
            }
        }
    }

    #[test]
    fn it_leaves_a_stream_with_any_frame_cut_or_changed() {
        let sound =
            std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored/flac/mid_side.flac")).unwrap();
        let (file, mut flac, mut sink) = (tempfile::NamedTempFile::new().unwrap(), Flac::default(), Sink::default());
        for place in memchr::memmem::find(&sound, b"\xff\xf8").unwrap()..sound.len() {
            let mut changed = sound.clone();
            changed[place] ^= 1 << (place % 8);
            for bytes in [&changed, &sound[..place]] {
                std::fs::write(&file, bytes).unwrap();
                let file = OpenFile::open(file.path()).unwrap();
                let span = Span::new(&file, 0, None).unwrap();
                sink.start(&[], Downmix::Mean, None);
                assert!(matches!(flac.decode(span, &mut sink), Ok(false)) && sink.samples.is_empty(), "at {place}");
            }
        }
    }
}
