//! The text files among a folder's clips. Paths are relative to the corpus, since bad rows' causes quote them.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Map, Value};

use crate::error::{Error, Result};
use crate::table::listing::Listing;

const LONGEST_SIDECAR: usize = 16 << 20;

/// The error is the cause of a bad row.
type Verdict = Result<(), String>;

/// The kinds of file that describe one clip.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Sidecar {
    Text,
    Json,
}

impl Sidecar {
    pub(super) fn read(self, listing: &mut Listing, path: &str, cells: &mut Map<String, Value>) -> Result<Verdict> {
        let mut text = String::new();
        let read = listing.each_line(&listing.path().join(path), &mut |_, _, line| {
            text.extend([line.trim_ascii(), "\n"]);
            if text.len() > LONGEST_SIDECAR { Err(Error::file(Path::new(path), "it is over 16 MiB")) } else { Ok(()) }
        });
        Ok(match (read, self) {
            (Err(Error::Line { line, cause, .. }), _) => Err(format!("{path}:{line}: {cause}")),
            (Err(Error::File { cause, .. }), _) => Err(format!("{path}: {cause}")),
            // Damaged gzip.
            (Err(Error::Io { cause, .. }), _) if cause.raw_os_error().is_none() => Err(format!("{path}: {cause}")),
            (Err(outage), _) => return Err(outage),
            (Ok(()), Self::Text) => {
                let lines: Vec<&str> = text.lines().filter(|line| !line.is_empty()).collect();
                cells.insert("text".into(), lines.join("\n").into());
                Ok(())
            }
            (Ok(()), Self::Json) => serde_json::from_str::<Map<String, Value>>(&text)
                .map(|fields| cells.extend(fields))
                .map_err(|error| format!("{path}: it is not a JSON object: {error}")),
        })
    }
}

struct Line {
    /// File and line.
    place: String,
    /// `None` if two lines disagree.
    text: Option<String>,
}

/// One folder's `*.trans.txt` files, which have an id and a text on each line.
pub(super) struct Transcripts {
    first_path: Option<String>,
    by_id: BTreeMap<String, Line>,
}

impl Transcripts {
    pub(super) fn read(listing: &mut Listing, prefix: &str, names: Vec<String>) -> Result<Self> {
        let mut transcripts = Self { first_path: None, by_id: BTreeMap::new() };
        for path in names.into_iter().map(|name| format!("{prefix}{name}")) {
            listing.each_line(&listing.path().join(&path), &mut |_, number, line| {
                let line = line.trim_ascii();
                let (id, text) = line.split_once([' ', '\t']).unwrap_or((line, ""));
                let text = text.trim_ascii();
                let earlier = transcripts.by_id.get(id).map(|earlier| earlier.text.as_deref());
                if !id.is_empty() && earlier != Some(Some(text)) {
                    let line = Line { place: format!("{path}:{number}"), text: earlier.is_none().then(|| text.into()) };
                    transcripts.by_id.insert(id.into(), line);
                }
                Ok(())
            })?;
            transcripts.first_path.get_or_insert(path);
        }
        Ok(transcripts)
    }

    pub(super) fn has(&self, id: &str) -> bool {
        self.by_id.contains_key(id)
    }

    /// Each id, and where it is stated.
    pub(super) fn lines(&self) -> impl Iterator<Item = (&str, &str)> {
        self.by_id.iter().map(|(id, line)| (id.as_str(), line.place.as_str()))
    }

    /// Adds the clip's text and speaker.
    pub(super) fn describe(&self, id: &str, cells: &mut Map<String, Value>) -> Verdict {
        match (self.by_id.get(id), &self.first_path) {
            (Some(Line { text: Some(text), .. }), _) => {
                cells.insert("text".into(), text.as_str().into());
                cells.extend(id.split_once('-').map(|(speaker, _)| ("speaker".into(), speaker.into())));
                Ok(())
            }
            (Some(Line { place, .. }), _) => Err(format!("{place}: an earlier line gives {id:?} another text")),
            (None, Some(path)) if !cells.contains_key("text") => Err(format!("{path}: it has no line for {id:?}")),
            (None, _) => Ok(()),
        }
    }
}
