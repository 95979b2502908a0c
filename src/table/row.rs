//! What a line of a table holds.

use std::borrow::Cow;
use std::path::Path;

use crate::audio::Clip;
use crate::error::{Error, Result};

pub(crate) struct Row<'a> {
    /// Empty if it has none.
    pub(crate) id: Cow<'a, str>,
    /// This and `duration` fail apart from the row, so that the caller decides which defect counts first.
    pub(crate) clip: Result<Clip>,
    /// Stated seconds. With an offset it is also the clip's window; without one the clip is the whole file.
    pub(crate) duration: Result<Option<f64>>,
    /// One for each of `Opening::cells`. Of SeamlessM4T's manifests: text, language and units, which are all `Text`.
    pub(crate) cells: Vec<Cell<'a>>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Cell<'a> {
    Missing,
    Text(Cow<'a, str>),
    /// Neither a string nor null.
    Json(serde_json::Value),
}

impl Cell<'_> {
    pub(crate) fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }
}

impl From<serde_json::Value> for Cell<'_> {
    fn from(value: serde_json::Value) -> Self {
        match value {
            serde_json::Value::Null => Self::Missing,
            serde_json::Value::String(text) => Self::Text(text.into()),
            other => Self::Json(other),
        }
    }
}

/// How one table's lines become rows.
pub(super) trait RowParser: Send + Sync {
    /// Relative audio paths start at `root`.
    fn row<'a>(&'a self, line: &'a [u8], root: &Path) -> Result<Row<'a>>;

    /// Whether a line that is not blank is still no row.
    fn skips(&self, _line: &[u8]) -> bool {
        false
    }

    /// Whether `line` is a header, and differs from the table's own.
    fn is_other_header(&self, _line: &[u8]) -> bool {
        false
    }
}

pub(super) fn utf8(line: &[u8]) -> Result<&str> {
    str::from_utf8(line).map_err(|error| {
        Error::invalid(format!("byte {} is not UTF-8 text; save the file as UTF-8", error.valid_up_to() + 1))
    })
}

/// The error of a line of JSON, without its line number, which is always 1.
pub(super) fn json_error(error: serde_json::Error) -> Error {
    let cause = error.to_string();
    let cause = cause.rsplit_once(" at line ").map_or(&*cause, |cut| cut.0);
    Error::invalid(format!("at byte {}: {cause}", error.column()))
}

pub(super) fn trimmed(cell: Cow<str>) -> Cow<str> {
    match cell {
        Cow::Borrowed(cell) => cell.trim().into(),
        Cow::Owned(cell) if cell.trim().len() == cell.len() => cell.into(),
        Cow::Owned(cell) => cell.trim().to_owned().into(),
    }
}

/// `None` if the cell is empty. `what` names it in an error.
pub(super) fn seconds(what: &str, cell: &str, has_decimal_comma: bool) -> Result<Option<f64>> {
    if cell.is_empty() {
        return Ok(None);
    }
    let cell = if has_decimal_comma { cell.replace(',', ".").into() } else { Cow::Borrowed(cell) };
    match cell.parse() {
        Ok(seconds @ 0.0..f64::INFINITY) => Ok(Some(seconds)),
        _ => Err(Error::mismatch(what, "seconds", format!("{cell:?}"))),
    }
}
