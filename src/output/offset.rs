//! `offset`, which a batch holds where clips are cropped.

use super::maker::Maker;
use crate::error::{Error, Result};
use crate::table::Cell;
use crate::tensor::{Tensor, Value};

/// Where each row's audio starts in its recording, in seconds. The loader adds that to a row as its last cell.
pub(crate) struct Offset;

impl Offset {
    pub(crate) const NAME: &str = "offset";
}

impl Maker for Offset {
    fn identity(&self) -> String {
        "offset 1".into()
    }

    fn make(&self, cells: &[Cell], _: &[f32]) -> Result<Value> {
        let seconds = if let Some(Cell::Json(seconds)) = cells.last() { seconds.as_f64() } else { None };
        seconds.map(Value::Float).ok_or_else(|| Error::invalid("it has no offset"))
    }

    fn collate(&self, values: &[&Value]) -> Result<Vec<(&'static str, Value)>> {
        let seconds = values.iter().map(|value| if let Value::Float(seconds) = value { Some(*seconds) } else { None });
        let seconds: Vec<f64> =
            seconds.collect::<Option<_>>().ok_or_else(|| Error::invalid("an offset is no number"))?;
        Ok(vec![("", Tensor::vector(seconds).into())])
    }
}
