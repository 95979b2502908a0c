//! Which part of an MP4 track is the recording. symphonia does not say, and an encoder puts silence at both ends.

use crate::audio::span::Span;
use crate::audio::unread::{goes_on, unread};
use crate::format::Cursor;
use crate::io::{Fault, Parsed, malformed};

const MOST_BOXES: usize = 100_000;
const LONGEST_METADATA: u64 = 16 << 20;

#[derive(Default)]
pub(super) struct Edits {
    /// The packets are listed in pieces, all through the file.
    pub(super) is_fragmented: bool,
    /// The packets' times are unevenly spaced, as after joining or a gap, and so do not count samples.
    pub(super) is_uneven: bool,
    /// In the track's ticks.
    start: u64,
    /// What the edit list keeps, and what that is rounded to, in seconds.
    kept: Option<(f64, f64)>,
    /// Apple's count of the recording's samples.
    samples: Option<u64>,
}

/// The body of the `nth` box of that name in `span`.
fn child<'a>(mut span: Span<'a>, name: &[u8; 4], mut nth: usize) -> Parsed<Option<Span<'a>>> {
    for _ in 0..MOST_BOXES {
        if span.len < 8 {
            break;
        }
        let start = span.read_up_to(0, 16)?;
        let mut fields = Cursor::new(&start);
        let (size, found) = (u32::from_be_bytes(fields.read()?), fields.read::<[u8; 4]>()?);
        let (size, header) = match size {
            0 => (span.len, 8),
            1 => (u64::from_be_bytes(fields.read()?), 16),
            size => (size.into(), 8),
        };
        if !(header..=span.len).contains(&size) {
            return malformed("it is damaged or cut short");
        }
        if found == *name {
            let Some(further) = nth.checked_sub(1) else { return Span { len: size, ..span }.skip(header).map(Some) };
            nth = further;
        }
        span = span.skip(size)?;
    }
    Ok(None)
}

/// Fails if the file's last box is cut, which symphonia takes for the end of a fragmented file; or if another file follows.
pub(super) fn check_boxes(file: Span) -> Parsed<()> {
    child(file, b"moov", 1)?.map_or(Ok(()), |_| goes_on())
}

/// Whether a packet, other than the last, lasts longer or shorter than the first. `runs` has counts and durations.
fn is_uneven(runs: &[[u8; 8]]) -> bool {
    let runs = match runs {
        [others @ .., [0, 0, 0, 1, ..]] => others,
        all => all,
    };
    runs.iter().any(|run| run[4..] != runs[0][4..])
}

/// A time, which has 64 bits in version 1 of a box.
fn time(fields: &mut Cursor, version: u8) -> Parsed<i64> {
    Ok(if version == 1 { i64::from_be_bytes(fields.read()?) } else { i32::from_be_bytes(fields.read()?).into() })
}

/// The start and the length in iTunes's tag, which is text: four or more numbers in hexadecimal.
fn gapless_tag(metadata: &[u8]) -> Option<(u64, u64)> {
    let after_name = memchr::memmem::find(metadata, b"iTunSMPB")? + 8;
    // The header of the value's box comes first.
    let text = String::from_utf8_lossy(metadata.get(after_name + 16..)?.get(..44)?);
    let number = |nth| u64::from_str_radix(text.split_ascii_whitespace().nth(nth)?, 16).ok();
    number(1).zip(number(3))
}

impl Edits {
    /// Of the file's track at `place`.
    pub(super) fn of<'a>(file: Span<'a>, place: usize) -> Parsed<Self> {
        let descend = |from: Option<Span<'a>>, names: &[(&[u8; 4], usize)]| {
            names.iter().try_fold(from, |span, &(name, nth)| span.map_or(Ok(None), |span| child(span, name, nth)))
        };
        let movie = child(file, b"moov", 0)?;
        let mut edits = Self { is_fragmented: descend(movie, &[(b"mvex", 0)])?.is_some(), ..Self::default() };
        // Junk after a file that lists its packets does no harm.
        match if edits.is_fragmented { Ok(None) } else { child(file, b"moov", 1) } {
            Ok(Some(_)) => return goes_on(),
            Err(fault @ Fault::Io(_)) => return Err(fault),
            _ => {}
        }
        let way = [(b"trak", place), (b"mdia", 0), (b"minf", 0), (b"stbl", 0), (b"stts", 0)];
        if let Some(times) = descend(movie, &way)? {
            edits.is_uneven = is_uneven(times.read_up_to(8, LONGEST_METADATA)?.as_chunks().0);
        }
        let list = descend(movie, &[(b"trak", place), (b"edts", 0), (b"elst", 0)])?;
        if let (Some(list), Some(header)) = (list, descend(movie, &[(b"mvhd", 0)])?) {
            let (header, list) = (header.read_up_to(0, 24)?, list.read_up_to(0, 128)?);
            let (mut header, mut list) = (Cursor::new(&header), Cursor::new(&list));
            let [version, ..] = header.read::<[u8; 4]>()?;
            header.take(if version == 1 { 16 } else { 8 })?;
            let unit = f64::from(u32::from_be_bytes(header.read()?).max(1)).recip();
            let ([version, ..], count) = (list.read::<[u8; 4]>()?, u32::from_be_bytes(list.read()?));
            for _ in 0..count {
                let (len, start, _speed) = (time(&mut list, version)?, time(&mut list, version)?, list.take(4)?);
                // An edit with no start only delays the audio against a video.
                let Ok(start) = u64::try_from(start) else { continue };
                if edits.kept.replace((len as f64 * unit, unit)).is_some() {
                    return unread("MP4 that is spliced by an edit list");
                }
                edits.start = start;
            }
        }
        if let (0, Some(metadata)) = (edits.start, descend(movie, &[(b"udta", 0)])?)
            && let Some((start, samples)) = gapless_tag(&metadata.read_up_to(0, LONGEST_METADATA)?)
        {
            (edits.start, edits.samples) = (start, Some(samples).filter(|&samples| samples > 0));
        }
        Ok(edits)
    }

    /// The samples before the recording, at `tick` samples a tick.
    pub(super) fn skipped(&self, tick: f64) -> u64 {
        ((self.start as f64 * tick) as u64).min(1 << 60)
    }

    /// The recording's samples in a track that holds so many, if that is all that it holds.
    pub(super) fn kept(&self, held: u64, tick: f64, rate: f64) -> Option<u64> {
        let rest = held.min(1 << 60).saturating_sub(self.skipped(tick));
        // Within its rounding, the list says no more than the packets' own lengths do.
        let listed = self.kept.filter(|&(len, unit)| len > 0.0 && (len + unit) * rate < rest as f64);
        let tagged = self.samples.map(|samples| rest.min((samples as f64 * tick) as u64));
        (!self.is_fragmented).then(|| tagged.or(listed.map(|(len, _)| (len * rate).round() as u64)).unwrap_or(rest))
    }
}
