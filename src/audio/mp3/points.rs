//! Seek points of MP3 streams. Exact ones take a pass over the whole stream, so the process keeps those it used last.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use lru::LruCache;

use super::frames::{Frames, Kind};
use crate::audio::span::Span;
use crate::io::{Parsed, Stamp};
use crate::per_process::PerProcess;
use crate::workers::lock;

/// From one point to the next. An hour at 44.1 kHz then has 4 KiB of points.
const FRAMES_APART: u64 = 256;
const MOST_BYTES: usize = 64 << 20;
/// About what an entry costs beside its points and its path.
const OVERHEAD: usize = 256;
/// A shorter stream is passed over in less time than decoding a second takes.
const SHORTEST_KEPT: u64 = 256 << 10;

pub(super) struct SeekPoints {
    offsets: Vec<u64>,
    /// Those that follow one another from the start.
    pub(super) frames: u64,
    /// The span ends where they do.
    pub(super) fill_the_span: bool,
    /// The least that a frame adds to the bit reservoir, in bytes.
    pub(super) least_main_data: usize,
}

impl SeekPoints {
    /// Of the stream in `span`, which is within `path`. It ends after `most_frames`, whatever follows.
    pub(super) fn of(path: &Path, span: Span, kind: Kind, most_frames: u64) -> Parsed<Arc<Self>> {
        if span.len < SHORTEST_KEPT {
            return Self::scan(span, kind, most_frames);
        }
        let (key, stamp) = ((path.to_owned(), span.start, span.len), span.file.stamp());
        if let Some(points) = lock(kept()).get(&key, stamp) {
            return Ok(points);
        }
        let points = Self::scan(span, kind, most_frames)?;
        lock(kept()).insert(key, stamp, points.clone(), MOST_BYTES);
        Ok(points)
    }

    fn scan(span: Span, kind: Kind, most_frames: u64) -> Parsed<Arc<Self>> {
        let (mut stream, mut offsets) = (Frames::new(span, 0, kind), Vec::new());
        let (mut frames, mut least_main_data) = (0, usize::MAX);
        while frames < most_frames
            && let Some((header, _)) = stream.next_frame()?
        {
            least_main_data = least_main_data.min(header.main_data_bytes());
            if frames.is_multiple_of(FRAMES_APART) {
                offsets.push(stream.offset());
            }
            frames += 1;
        }
        offsets.shrink_to_fit();
        Ok(Arc::new(Self { offsets, frames, fill_the_span: stream.offset() == span.len, least_main_data }))
    }

    /// The number and the offset of a frame at or before `frame`, which is less than `frames`.
    pub(super) fn before(&self, frame: u64) -> (u64, u64) {
        (frame - frame % FRAMES_APART, self.offsets[(frame / FRAMES_APART) as usize])
    }
}

/// A file, and the start and length of a stream in it.
type Key = (PathBuf, u64, u64);

struct Kept {
    entries: LruCache<Key, (Stamp, Arc<SeekPoints>, usize)>,
    bytes: usize,
}

impl Kept {
    fn new() -> Self {
        Self { entries: LruCache::unbounded(), bytes: 0 }
    }

    fn get(&mut self, key: &Key, stamp: Stamp) -> Option<Arc<SeekPoints>> {
        self.entries.get(key).filter(|(known, ..)| *known == stamp).map(|(_, points, _)| points.clone())
    }

    fn insert(&mut self, key: Key, stamp: Stamp, points: Arc<SeekPoints>, budget: usize) {
        let bytes = size_of_val(&points.offsets[..]) + key.0.as_os_str().len() + OVERHEAD;
        self.bytes += bytes;
        self.bytes -= self.entries.put(key, (stamp, points, bytes)).map_or(0, |(.., bytes)| bytes);
        while self.bytes > budget
            && let Some((_, (.., bytes))) = self.entries.pop_lru()
        {
            self.bytes -= bytes;
        }
    }
}

fn kept() -> &'static Mutex<Kept> {
    static KEPT: PerProcess<Mutex<Kept>> = PerProcess::new();
    KEPT.get(|_| Mutex::new(Kept::new()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_points_used_last_are_kept_within_the_budget_while_their_file_is_unchanged() {
        let (stamp, mut kept) = (<Stamp as bytemuck::Zeroable>::zeroed(), Kept::new());
        let points = Arc::new(SeekPoints { offsets: vec![0; 100], frames: 0, fill_the_span: true, least_main_data: 1 });
        let key = |start| (PathBuf::from("a"), start, 9);
        for start in [0, 1, 1, 0, 2] {
            kept.insert(key(start), stamp, points.clone(), 2 * (801 + OVERHEAD));
        }
        assert_eq!([0, 1, 2].map(|start| kept.get(&key(start), stamp).is_some()), [true, false, true]);
        let mut changed = stamp;
        changed.len += 1;
        assert!(kept.get(&key(0), changed).is_none());
    }
}
