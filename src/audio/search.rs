//! Finding a sample in a file whose frames or pages say where they are.

use std::ops::Range;

use crate::io::Parsed;

/// Reading this many bytes costs no more than another probe.
pub(super) const PROBE_BYTES: usize = 16 << 10;
/// After so many guesses by the bit rate, every other probe halves the range, which bounds their number.
const GUESSES: u32 = 4;

#[derive(Clone, Copy)]
pub(super) struct Point {
    pub(super) byte: u64,
    pub(super) sample: u64,
}

/// A point at or shortly before the sample `target`; `start` if the file's positions are out of order.
///
/// `probe` gives the first point within some bytes. Points are about `stride` samples apart.
pub(super) fn search(
    start: Point,
    end: Point,
    target: u64,
    stride: u64,
    probe: &mut dyn FnMut(Range<u64>) -> Parsed<Option<Point>>,
) -> Parsed<Point> {
    let (mut low, mut high, mut round) = (start, end, 0);
    loop {
        let (width, distance) =
            (high.byte.saturating_sub(low.byte), target.min(high.sample).saturating_sub(low.sample));
        if width <= PROBE_BYTES as u64 || distance <= 3 * stride {
            return Ok(low);
        }
        let share = match round >= GUESSES && round % 2 == 0 {
            true => 0.5,
            false => (distance - 2 * stride) as f64 / (high.sample - low.sample) as f64,
        };
        let byte = low.byte + ((share * width as f64) as u64).clamp(1, width - 1);
        match probe(byte..high.byte)? {
            Some(point) if !(low.sample..=high.sample).contains(&point.sample) => return Ok(start),
            Some(point) if point.sample <= target => low = point,
            Some(point) => high = Point { byte, ..point },
            None => high.byte = byte,
        }
        round += 1;
    }
}
