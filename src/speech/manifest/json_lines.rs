//! A row of SeamlessM4T's fine-tuning manifests: a JSON object with a source and a target.

use std::fmt::Write;

use serde::Deserialize;

use super::columns::Cells;
use crate::error::{Error, Result};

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
    let Row { source, target } = serde_json::from_str(line).map_err(|error| {
        let cause = error.to_string();
        Error::invalid(format!(
            "at byte {}: {}",
            error.column(),
            cause.rsplit_once(" at line ").map_or(&*cause, |cut| cut.0)
        ))
    })?;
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
        duration: "".into(),
    })
}
