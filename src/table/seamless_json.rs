//! A row of SeamlessM4T's fine-tuning manifests: a JSON object with a source and a target.

use std::borrow::Cow;
use std::fmt::Write;

use serde::Deserialize;

use super::row::json_error;
use crate::error::{Error, Result};

/// A cell is empty where there is no such column.
#[derive(Default)]
pub(super) struct Cells<'a> {
    pub(super) audio: Cow<'a, str>,
    pub(super) text: Cow<'a, str>,
    pub(super) language: Cow<'a, str>,
    pub(super) units: Cow<'a, str>,
    pub(super) id: Cow<'a, str>,
    pub(super) duration: Cow<'a, str>,
    pub(super) offset: Cow<'a, str>,
}

#[derive(Deserialize)]
struct Row {
    source: Source,
    target: Target,
}

#[derive(Deserialize)]
struct Source {
    audio_local_path: String,
    /// A number or a string.
    id: Option<serde_json::Value>,
}

#[derive(Deserialize)]
struct Target {
    text: String,
    lang: Option<String>,
    units: Option<Vec<i64>>,
}

pub(super) fn cells(line: &str, needs_units: bool) -> Result<Cells<'static>> {
    let Row { source, target } = serde_json::from_str(line).map_err(json_error)?;
    if needs_units && target.units.is_none() {
        return Err(Error::invalid(
            "its target has no units; for speech to text, leave unit_tokenization out of the recipe",
        ));
    }
    let mut units = String::new();
    target.units.iter().flatten().for_each(|unit| _ = write!(units, "{unit} "));
    let id = source.id.map(|id| id.as_str().map_or_else(|| id.to_string(), String::from));
    Ok(Cells {
        audio: source.audio_local_path.into(),
        text: target.text.into(),
        language: target.lang.unwrap_or_default().into(),
        units: units.into(),
        id: id.unwrap_or_default().into(),
        ..Cells::default()
    })
}
