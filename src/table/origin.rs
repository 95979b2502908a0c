//! Where a manifest says that a recording is, and the row for a part of it.

use std::fmt::Display;
use std::path::Path;

use super::listing::{Audio, Entry, Listing};
use crate::audio::{Clip, Window};
use crate::error::{Error, Result};
use crate::io::{is_read, is_url};

/// How far a span may end past its recording, as in Kaldi and Lhotse.
const LATE_SECONDS: f64 = 0.5;

/// Why a line gives no row.
#[derive(Debug)]
pub(super) enum Flaw {
    /// The line is wrong. That costs one row.
    Damaged(String),
    /// The line is sound, and needs what we lack. To skip all such lines would be to train on another corpus.
    Refused(String),
}

pub(super) fn damaged<T>(cause: impl Display) -> Result<T, Flaw> {
    Err(Flaw::Damaged(cause.to_string()))
}

pub(super) fn refused<T>(cause: impl Display) -> Result<T, Flaw> {
    Err(Flaw::Refused(cause.to_string()))
}

impl Flaw {
    /// Adds a bad row, or refuses the corpus.
    pub(super) fn report(self, listing: &mut Listing, id: &str, path: &Path, line: u64) -> Result<()> {
        match self {
            Self::Damaged(cause) => listing.push_bad(id, &format!("{}:{line}: {cause}", file_name(path))),
            Self::Refused(cause) => Err(Error::line(path, line, cause)),
        }
    }
}

pub(super) fn file_name(path: &Path) -> impl Display {
    path.file_name().unwrap_or_default().display()
}

/// A recording: a file, or the part of one that a command would write out.
pub(super) struct Origin {
    pub(super) audio: Audio,
    pub(super) channel: Option<u16>,
    pub(super) window: Option<Window>,
}

impl Origin {
    pub(super) fn whole(audio: Audio) -> Self {
        Self { audio, channel: None, window: None }
    }

    pub(super) fn file(path: &str) -> Result<Self, Flaw> {
        check_path(path)?;
        Ok(Self::whole(Audio::File(path.into())))
    }

    /// From `path[:offset[:length]]`.
    pub(super) fn located(cell: &str) -> Result<Self, Flaw> {
        check_path(cell)?;
        let Clip { path, offset, len, .. } = Clip::from_cell(Path::new(""), cell).or_else(damaged)?;
        Ok(Self::whole(if offset == 0 && len.is_none() {
            Audio::File(path)
        } else {
            Audio::Within { path, offset, len }
        }))
    }

    /// The row for `window` and `channels` of the recording, played at `speed`. `window` is in the time after that.
    pub(super) fn entry(self, id: &str, window: Option<Window>, channels: &[u16], speed: f64) -> Result<Entry, Flaw> {
        let mut entry = Entry::new(id.into(), self.audio);
        entry.speed = speed;
        entry.channels = match (self.channel, channels) {
            (None, _) => channels.into(),
            (Some(only), [] | [0]) => vec![only],
            (Some(_), _) => return damaged("it asks for a second channel of a command that gives one"),
        };
        let outer = self.window.map(|Window { start, seconds }| Window {
            start: start / speed,
            seconds: seconds.map(|seconds| seconds / speed),
        });
        entry.window = match (outer, window) {
            (Some(outer), Some(inner)) => Some(within(outer, inner)?),
            _ => outer.or(window),
        };
        entry.duration = entry.window.and_then(|window| window.seconds);
        Ok(entry)
    }
}

fn check_path(path: &str) -> Result<(), Flaw> {
    match path.trim() {
        "" => damaged("it names no audio file"),
        url if url.starts_with("pipe:") => refused("its audio comes from a command, and those are never run"),
        url if is_url(url.as_ref()) && !is_read(url.as_ref()) => refused(format!(
            "its audio is at {url:?}, and only URLs that start with s3://, http:// or https:// are read"
        )),
        _ => Ok(()),
    }
}

fn within(outer: Window, inner: Window) -> Result<Window, Flaw> {
    let seconds = match (outer.seconds.map(|all| between(inner.start, all)), inner.seconds) {
        (Some(rest), wanted) if rest <= 0.0 || wanted.is_some_and(|wanted| wanted > rest + LATE_SECONDS) => {
            return damaged("it runs past the end of what its command gives");
        }
        (Some(rest), Some(wanted)) => Some(wanted.min(rest)),
        (rest, wanted) => rest.or(wanted),
    };
    Ok(Window { start: outer.start + inner.start, seconds })
}

/// A time in text. Thirty years is the limit, so that sums stay finite.
pub(super) fn parse_seconds(text: &str) -> Option<f64> {
    text.parse().ok().filter(is_time)
}

pub(super) fn is_time(seconds: &f64) -> bool {
    (0.0..1e9).contains(seconds)
}

/// To the nanosecond, so that 0.3 - 0.1 is 0.2.
pub(super) fn between(start: f64, end: f64) -> f64 {
    ((end - start) * 1e9).round() / 1e9
}
