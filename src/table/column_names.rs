//! The `columns` keys of a SeamlessM4T recipe.

use serde::{Deserialize, Serialize};

/// The name of the column that holds each part of a row. The defaults are SeamlessM4T's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ColumnNames {
    /// `audio`.
    pub audio: String,
    /// `raw_tgt_text`; in fairseq's speech-to-text manifests, `tgt_text`.
    pub text: String,
    /// `tgt_text`.
    pub units: String,
    /// `tgt_lang`.
    pub language: String,
    /// `id`, which need not be there unless it is given another name.
    pub id: String,
    /// `duration`, in seconds; likewise.
    pub duration: String,
    /// None. Where in its recording a row starts, in seconds; `duration` is then the length of that segment.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offset: Option<String>,
}

impl Default for ColumnNames {
    fn default() -> Self {
        let [audio, text, units, language, id, duration] =
            ["audio", "raw_tgt_text", "tgt_text", "tgt_lang", "id", "duration"].map(String::from);
        Self { audio, text, units, language, id, duration, offset: None }
    }
}
