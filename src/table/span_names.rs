//! Columns whose names say that a row is a span of its recording.

use crate::error::Error;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Edge {
    Start,
    End,
    Length,
}

/// Which parts of a span a row or a table has.
#[derive(Clone, Copy)]
pub(super) struct Known {
    pub(super) offset: bool,
    pub(super) end: bool,
    pub(super) duration: bool,
}

impl Known {
    /// Whether ignoring a column of this name may give more of the recording than the row means.
    pub(super) fn needs(self, name: &str) -> bool {
        let has_end = self.end || (self.offset && self.duration);
        if self.offset && has_end {
            return false;
        }
        match edge(name) {
            Some(Edge::Start) => !self.offset,
            Some(Edge::End) => !has_end,
            Some(Edge::Length) => self.offset,
            None => false,
        }
    }
}

pub(super) fn unclaimed(name: &str) -> Error {
    Error::invalid(format!(
        "the column {:?} looks like part of a span of the recording, and nothing says what it means; name the \
         columns that hold the span in seconds, as in `columns: {{offset: start, end: end}}` or `{{offset: start, \
         duration: length}}`; or say `columns: {{offset: \"\"}}` if the audio is already cut",
        name.trim()
    ))
}

fn edge(name: &str) -> Option<Edge> {
    const WHOLE_NAMES: [(Edge, &[&str]); 3] = [
        (Edge::Start, &["from", "t0", "t1", "tmin", "xmin", "span", "interval"]),
        (Edge::End, &["to", "t2", "tmax", "xmax"]),
        (Edge::Length, &["n_frames", "num_frames", "n_samples", "num_samples", "seconds"]),
    ];
    const WORDS: [(Edge, &[&str]); 3] = [
        (Edge::Start, &["start", "begin", "beg", "onset", "offset", "starttime", "begintime", "tstart", "stime"]),
        (Edge::End, &["end", "stop", "endtime", "stoptime", "tend", "etime"]),
        (Edge::Length, &["duration", "dur", "length", "len"]),
    ];
    /// With one of these, a name counts something else than time.
    const OTHER: [&str; 10] = ["date", "day", "year", "text", "char", "chars", "word", "words", "token", "tokens"];
    let is_among = |word: &[u8], known: &[&str]| known.iter().any(|known| word.eq_ignore_ascii_case(known.as_bytes()));
    let find = |word: &[u8], all: &[(Edge, &[&str])]| Some(all.iter().find(|(_, known)| is_among(word, known))?.0);
    let last = name.rsplit('.').next().unwrap_or(name).trim();
    let edge = find(last.as_bytes(), &WHOLE_NAMES).or_else(|| words(name).find_map(|word| find(word, &WORDS)))?;
    (!words(name).any(|word| is_among(word, &OTHER))).then_some(edge)
}

/// Of `start_time`, `Start (s)` or `startTime`.
fn words(name: &str) -> impl Iterator<Item = &[u8]> {
    let runs = name.as_bytes().split(|byte| !byte.is_ascii_alphabetic());
    runs.flat_map(|run| run.chunk_by(|before, letter| !(before.is_ascii_lowercase() && letter.is_ascii_uppercase())))
}
