//! Which rows are kept, and why the others are not.

use serde::Serialize;

use super::record::{Defect, Record};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Verdict {
    Kept,
    AudioTooShort,
    AudioTooLong,
    TextTooLong,
    UnitsTooLong,
    Bad(Defect),
}

impl Verdict {
    /// The field of [`RowCounts`] that counts a row that is left out.
    pub(super) fn reason(self) -> Option<&'static str> {
        Some(match self {
            Self::Kept => return None,
            Self::AudioTooShort => "audio_too_short",
            Self::AudioTooLong => "audio_too_long",
            Self::TextTooLong => "text_too_long",
            Self::UnitsTooLong => "units_too_long",
            Self::Bad(Defect::Cells) => "bad_cells",
            Self::Bad(Defect::Language) => "bad_language",
            Self::Bad(Defect::Text) => "bad_text",
            Self::Bad(Defect::Units) => "bad_units",
            Self::Bad(Defect::Audio) => "bad_audio",
        })
    }
}

/// How many rows are used, and why the others are not. A row counts once, under the first reason that applies.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RowCounts {
    /// Rows that are used.
    pub kept: u64,
    /// Rows whose fields cannot be told apart or read.
    pub bad_cells: u64,
    /// Rows whose language a vocabulary lacks.
    pub bad_language: u64,
    /// Rows whose text cannot be tokenised.
    pub bad_text: u64,
    /// Rows with a unit outside the vocabulary.
    pub bad_units: u64,
    /// Rows whose audio is missing or damaged.
    pub bad_audio: u64,
    /// Clips of less than one frame, or under `min_seconds`.
    pub audio_too_short: u64,
    /// Clips over `max_seconds` or `max_seconds_per_input_audio`, or too long for an output.
    pub audio_too_long: u64,
    /// Texts over `max_tokens` or `max_tgt_text_tokens_per_sample`.
    pub text_too_long: u64,
    /// Unit sequences over `max_units_per_sample`.
    pub units_too_long: u64,
}

impl RowCounts {
    /// All the bad rows, which are those that `on_bad_row` concerns.
    pub fn bad(&self) -> u64 {
        self.bad_cells + self.bad_language + self.bad_text + self.bad_units + self.bad_audio
    }

    /// All rows.
    pub fn total(&self) -> u64 {
        self.kept + self.bad() + self.audio_too_short + self.audio_too_long + self.text_too_long + self.units_too_long
    }

    /// With so many of the kept rows as bad audio.
    pub(super) fn with_failures(&self, failed: u64) -> Self {
        Self { kept: self.kept.saturating_sub(failed), bad_audio: self.bad_audio + failed, ..self.clone() }
    }

    pub(super) fn plus(self, other: &Self) -> Self {
        Self {
            kept: self.kept + other.kept,
            bad_cells: self.bad_cells + other.bad_cells,
            bad_language: self.bad_language + other.bad_language,
            bad_text: self.bad_text + other.bad_text,
            bad_units: self.bad_units + other.bad_units,
            bad_audio: self.bad_audio + other.bad_audio,
            audio_too_short: self.audio_too_short + other.audio_too_short,
            audio_too_long: self.audio_too_long + other.audio_too_long,
            text_too_long: self.text_too_long + other.text_too_long,
            units_too_long: self.units_too_long + other.units_too_long,
        }
    }

    pub(super) fn count(&mut self, verdict: Verdict) {
        *match verdict {
            Verdict::Kept => &mut self.kept,
            Verdict::Bad(Defect::Cells) => &mut self.bad_cells,
            Verdict::Bad(Defect::Language) => &mut self.bad_language,
            Verdict::Bad(Defect::Text) => &mut self.bad_text,
            Verdict::Bad(Defect::Units) => &mut self.bad_units,
            Verdict::Bad(Defect::Audio) => &mut self.bad_audio,
            Verdict::AudioTooShort => &mut self.audio_too_short,
            Verdict::AudioTooLong => &mut self.audio_too_long,
            Verdict::TextTooLong => &mut self.text_too_long,
            Verdict::UnitsTooLong => &mut self.units_too_long,
        } += 1;
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub(crate) least_samples: u64,
    pub(crate) most_samples: u64,
    pub(crate) most_text: u32,
    pub(crate) most_units: u32,
}

impl Limits {
    pub(super) fn judge(&self, record: &Record) -> Verdict {
        match record.defect() {
            Some(defect) => Verdict::Bad(defect),
            None if u64::from(record.samples) < self.least_samples => Verdict::AudioTooShort,
            None if u64::from(record.samples) > self.most_samples => Verdict::AudioTooLong,
            None if record.text > self.most_text => Verdict::TextTooLong,
            None if record.units > self.most_units => Verdict::UnitsTooLong,
            None => Verdict::Kept,
        }
    }
}
