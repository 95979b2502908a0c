//! A Kaldi data folder: files of `key value` lines, joined by key.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use super::command;
use super::listing::{Entry, Listing};
use super::origin::{Flaw, Origin, between, damaged, file_name, parse_seconds, refused};
use super::relative::RootSearch;
use crate::audio::Window;
use crate::error::{IoContext, Result};
use crate::io::{self, exists, is_folder};

const RECORDINGS: &str = "wav.scp";

pub(super) fn detects(path: &Path, _: Option<&Map<String, Value>>) -> bool {
    path.ends_with(RECORDINGS) || (is_folder(path) && exists(&path.join(RECORDINGS)))
}

/// Rows come in the order of their keys, which is the one that Kaldi asks of its files.
pub(super) fn list(listing: &mut Listing) -> Result<()> {
    let data = DataFolder::read(listing)?;
    let utterances = data.segments.as_ref().unwrap_or(&data.recordings);
    let mut search = RootSearch::new(listing, &data.recordings.path, "");
    for (id, line) in &utterances.lines {
        listing.progress().advance(0)?;
        match data.entry(id, line) {
            Ok(entry) => search.push(listing, entry)?,
            Err(Blame { path, line, flaw }) => flaw.report(listing, id, path, line)?,
        }
    }
    if let Some(text) = &data.text {
        for (id, line) in text.lines.iter().filter(|(id, _)| !utterances.lines.contains_key(*id)) {
            utterances.lacks(id).report(listing, id, &text.path, line.number)?;
        }
    }
    search.finish(listing)
}

struct Line {
    number: u64,
    value: Box<str>,
    /// A later line that gives the same key another value.
    rival: Option<u64>,
}

/// A flaw, and where it is.
struct Blame<'a> {
    path: &'a Path,
    line: u64,
    flaw: Flaw,
}

struct Keyed {
    path: PathBuf,
    lines: BTreeMap<Box<str>, Line>,
}

impl Keyed {
    fn read(listing: &mut Listing, path: PathBuf) -> Result<Self> {
        let mut lines = BTreeMap::<Box<str>, Line>::new();
        listing.each_line(&path, &mut |_, number, line| {
            let line = line.trim_ascii();
            let (key, value) = line.split_once([' ', '\t']).unwrap_or((line, ""));
            if !key.is_empty() {
                let value = value.trim_ascii();
                let first =
                    lines.entry(key.into()).or_insert_with(|| Line { number, value: value.into(), rival: None });
                if *first.value != *value {
                    first.rival = Some(number);
                }
            }
            Ok(())
        })?;
        Ok(Self { path, lines })
    }

    fn read_if_present(listing: &mut Listing, path: PathBuf) -> Result<Option<Self>> {
        listing.depends_on(&path)?;
        // A broken link is not an absent file: without its `segments`, a folder is other audio.
        match io::metadata(&path).at("read", &path) {
            Err(error) if error.is_not_found() && !path.is_symlink() => Ok(None),
            found => found.and_then(|_| Self::read(listing, path)).map(Some),
        }
    }

    fn lacks(&self, key: &str) -> Flaw {
        Flaw::Damaged(format!("{key:?} is not in {}", file_name(&self.path)))
    }

    fn blame(&self, line: &Line, flaw: Flaw) -> Blame<'_> {
        Blame { path: &self.path, line: line.number, flaw }
    }

    fn parse<'a, T>(&'a self, line: &'a Line, parse: fn(&'a str) -> Result<T, Flaw>) -> Result<T, Blame<'a>> {
        let parsed = match line.rival {
            Some(rival) => damaged(format!("line {rival} gives its key another value")),
            None => parse(&line.value),
        };
        parsed.map_err(|flaw| self.blame(line, flaw))
    }
}

fn look_up<'a, T>(
    file: Option<&'a Keyed>,
    key: &str,
    parse: fn(&'a str) -> Result<T, Flaw>,
) -> Result<Option<T>, Blame<'a>> {
    file.and_then(|file| Some(file.parse(file.lines.get(key)?, parse))).transpose()
}

struct DataFolder {
    recordings: Keyed,
    segments: Option<Keyed>,
    text: Option<Keyed>,
    utt2spk: Option<Keyed>,
    utt2lang: Option<Keyed>,
    utt2dur: Option<Keyed>,
    reco2dur: Option<Keyed>,
}

impl DataFolder {
    fn read(listing: &mut Listing) -> Result<Self> {
        let path = if is_folder(listing.path()) { listing.path().join(RECORDINGS) } else { listing.path().into() };
        let recordings = Keyed::read(listing, path.clone())?;
        let mut beside = |name: &str| Keyed::read_if_present(listing, path.with_file_name(name));
        Ok(Self {
            recordings,
            segments: beside("segments")?,
            text: beside("text")?,
            utt2spk: beside("utt2spk")?,
            utt2lang: beside("utt2lang")?,
            utt2dur: beside("utt2dur")?,
            reco2dur: beside("reco2dur")?,
        })
    }

    /// `line` is of `segments`, or of `wav.scp` where there are none.
    fn entry<'a>(&'a self, id: &'a str, line: &'a Line) -> Result<Entry, Blame<'a>> {
        let here = |flaw| self.segments.as_ref().unwrap_or(&self.recordings).blame(line, flaw);
        let Segment { recording, window, channel } = match &self.segments {
            Some(segments) => segments.parse(line, segment)?,
            None => Segment { recording: id, window: None, channel: None },
        };
        let origin = look_up(Some(&self.recordings), recording, origin)?;
        let origin = origin.ok_or_else(|| here(self.recordings.lacks(recording)))?;
        let mut entry = origin.entry(id, window, channel.as_slice(), 1.0).map_err(here)?;
        if entry.duration.is_none() {
            let start = window.map_or(0.0, |window| window.start);
            let rest = look_up(self.reco2dur.as_ref(), recording, duration)?.map(|end| between(start, end));
            entry.duration = look_up(self.utt2dur.as_ref(), id, duration)?.or(rest.filter(|&rest| rest > 0.0));
        }
        if let Some(text) = self.text.as_ref().filter(|text| !text.lines.contains_key(id)) {
            return Err(here(text.lacks(id)));
        }
        for (name, file) in [("text", &self.text), ("speaker", &self.utt2spk), ("language", &self.utt2lang)] {
            entry.cells.extend(look_up(file.as_ref(), id, Ok)?.map(|value| (name.to_owned(), Value::from(value))));
        }
        entry.cells.insert("recording_id".into(), recording.into());
        Ok(entry)
    }
}

fn origin(value: &str) -> Result<Origin, Flaw> {
    match value.strip_suffix('|') {
        Some(line) => command::read(line),
        None if value.ends_with(']') => refused(format!("{value:?} is a range of a matrix, and only audio is read")),
        None => Origin::located(value),
    }
}

fn duration(value: &str) -> Result<f64, Flaw> {
    parse_seconds(value).map_or_else(|| damaged(format!("{value:?} is not a time in seconds")), Ok)
}

struct Segment<'a> {
    recording: &'a str,
    window: Option<Window>,
    channel: Option<u16>,
}

fn segment(value: &str) -> Result<Segment<'_>, Flaw> {
    let (recording, start, end, channel) = match value.split_ascii_whitespace().collect::<Vec<_>>()[..] {
        [recording, start, end] => (recording, start, end, None),
        [recording, start, end, channel] => (recording, start, end, Some(channel)),
        _ => return damaged("a segment is an id, a recording, a start, an end and perhaps a channel"),
    };
    let start = duration(start)?;
    let seconds = if end.parse() == Ok(-1.0) { None } else { Some(between(start, duration(end)?)) };
    if seconds.is_some_and(|seconds| seconds <= 0.0) {
        return damaged(format!("it ends at {end} s, which is not after its start at {start} s"));
    }
    let channel = channel.map(|text| text.parse().or_else(|_| damaged(format!("{text:?} is not a channel's number"))));
    Ok(Segment { recording, window: Some(Window { start, seconds }), channel: channel.transpose()? })
}
