//! Which column holds each cell: what `columns` and `set` say, or else what the field's tools call it.

use super::fields::{FieldNames, Source};
use super::header::{is_named, place_of, shown};
use super::reading::Reading;
use crate::error::{Error, Result};
use crate::io::text::suggest;

/// A common cell, and its usual names in ranks. The first rank that a table has a column of decides, and two columns
/// of that rank are an error.
type Usual = (&'static str, &'static [&'static str]);

const USUAL: [Usual; 6] = [
    (
        "audio",
        &[
            "audio audio_filepath",
            "path wav file file_name filename file_path filepath audio_path audio_file audio_filename wav_path \
             audio_file_name wav_file wav_filename source.audio_local_path",
        ],
    ),
    (
        "text",
        &[
            "text",
            "raw_tgt_text target.text",
            "sentence transcript transcription wrd txt caption normalized_text raw_text raw_transcription src_text \
             tgt_text",
        ],
    ),
    ("language", &["language", "lang locale tgt_lang target.lang"]),
    ("speaker", &["speaker", "speaker_id spk_id spk client_id"]),
    ("id", &["id", "utterance_id", "utt_id", "source.id"]),
    ("channel", &["channel channel_selector"]),
];

/// A table's column names, and what the user says of them.
pub(super) struct Columns<'a> {
    /// None if it has no good row to tell them by; then no name is refused.
    pub(super) names: &'a [String],
    pub(super) reading: &'a Reading,
    /// The file is called `metadata`, as in Hugging Face's audiofolder.
    pub(super) is_metadata: bool,
}

/// Whether a column of this name makes its line a header.
pub(super) fn holds_audio(name: &str, reading: &Reading) -> bool {
    match reading.columns.get("audio") {
        Some(column) => is_named(name, column),
        None => ranks("audio").iter().flat_map(|rank| rank.split(' ')).any(|usual| is_named(name, usual)),
    }
}

fn ranks(cell: &str) -> &'static [&'static str] {
    USUAL.iter().find(|(common, _)| *common == cell).map_or(&[], |(_, ranks)| ranks)
}

impl Columns<'_> {
    pub(super) fn has(&self, names: &[&str]) -> bool {
        names.iter().all(|name| self.names.iter().any(|own| is_named(own, name)))
    }

    pub(super) fn is_common_voice(&self) -> bool {
        self.has(&["client_id", "path", "sentence"])
    }

    pub(super) fn is_speechbrain(&self) -> bool {
        self.has(&["id", "wav"])
    }

    /// The column of this name, be it there or not.
    pub(super) fn named(&self, name: &str) -> Result<Source> {
        // What is in an array has no name of its own among the table's.
        let in_array = || {
            let arrays = |own: &String| {
                let rest = own.strip_suffix(FieldNames::ITEMS).and_then(|array| name.strip_prefix(array));
                rest.and_then(|rest| rest.strip_prefix('.')).is_some_and(|rest| rest.starts_with(char::is_numeric))
            };
            self.names.iter().position(arrays)
        };
        Ok(Source::Column { name: name.trim().into(), place: place_of(self.names, name)?.or_else(in_array) })
    }

    /// What `set` or `columns` says of a cell.
    pub(super) fn stated(&self, cell: &str) -> Result<Option<Source>> {
        if let Some(value) = self.reading.set.get(cell) {
            return Ok(Some(Source::Constant(value.clone())));
        }
        let Some(column) = self.reading.columns.get(cell) else { return Ok(None) };
        if column.is_empty() {
            return Ok(Some(Source::Absent));
        }
        match self.named(column)? {
            source if source.is_known() || self.names.is_empty() => Ok(Some(source)),
            _ => {
                let (all, nearest) = (shown(self.names), suggest(column, self.names.iter().map(|name| name.trim())));
                Err(Error::invalid(format!("`columns` names {column:?}, which is not among {all}{nearest}")))
            }
        }
    }

    pub(super) fn source(&self, cell: &str) -> Result<Source> {
        if let Some(source) = self.stated(cell)? {
            return Ok(source);
        }
        let (first, last) = match cell {
            "audio" if self.is_metadata => (Some("file_name"), None),
            // Elsewhere this is a list of timings.
            "text" if self.is_speechbrain() => (None, Some("words")),
            _ => (None, None),
        };
        for rank in first.into_iter().chain(ranks(cell).iter().copied()).chain(last) {
            match rank.split(' ').filter(|name| self.has(&[name])).collect::<Vec<_>>()[..] {
                [] => {}
                [name] => return self.named(name),
                [one, other, ..] => {
                    let advice = format!("say which, as in `columns: {{{cell}: {one}}}`");
                    return Err(Error::invalid(format!("both {one:?} and {other:?} may be the {cell}; {advice}")));
                }
            }
        }
        self.named(cell)
    }

    /// The table's own names, and the common ones that it has a column for.
    pub(super) fn cell_names(&self) -> Vec<String> {
        let stated = self.reading.columns.keys().chain(self.reading.set.keys()).map(String::as_str);
        let others = USUAL.iter().map(|usual| usual.0).chain(stated);
        let others = others.filter(|cell| !self.has(&[cell]) && self.source(cell).is_ok_and(|from| from.is_known()));
        self.names.iter().map(|name| name.trim()).chain(others).map(String::from).collect()
    }
}
