//! The output `column`.

use serde::{Deserialize, Serialize};

use super::maker::{Maker, WantedCells};
use crate::error::{Error, Result};
use crate::table::Cell;
use crate::tensor::Value;

/// A list of each row's cell. It is `None` for a row that has none; but a row with no `text` is a bad row.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ColumnOutput {
    /// The cell's name. The default is the output's.
    pub column: Option<String>,
}

struct Column {
    name: String,
    place: usize,
}

impl ColumnOutput {
    pub(super) fn maker(&self, name: &str, cells: &mut WantedCells) -> Box<dyn Maker> {
        let name = self.column.as_deref().unwrap_or(name);
        Box::new(Column { name: name.into(), place: cells.place_of(name) })
    }
}

impl Column {
    /// A clip that lost its transcript must not be trained on as silence.
    fn is_required(&self) -> bool {
        self.name == "text"
    }

    fn cell<'a>(&self, cells: &'a [Cell<'a>]) -> Result<&'a Cell<'a>> {
        match &cells[self.place] {
            Cell::Missing if self.is_required() => Err(Error::invalid("it has no text")),
            cell => Ok(cell),
        }
    }
}

fn value_of(json: &serde_json::Value) -> Value {
    use serde_json::Value as Json;

    match json {
        Json::Null => Value::None,
        Json::Bool(flag) => Value::Bool(*flag),
        Json::Number(number) => match (number.as_i64(), number.as_u64()) {
            (Some(whole), _) => Value::Int(whole),
            (_, Some(large)) => Value::BigInt([&large.to_le_bytes()[..], &[0]].concat()),
            _ => Value::Float(number.as_f64().unwrap_or(f64::NAN)),
        },
        Json::String(text) => text.as_str().into(),
        Json::Array(items) => Value::List(items.iter().map(value_of).collect()),
        Json::Object(fields) => {
            // A cache's bytes must not depend on the order that serde_json keeps.
            let sorted: std::collections::BTreeMap<_, _> = fields.iter().collect();
            Value::dict(sorted.into_iter().map(|(key, field)| (key, value_of(field))))
        }
    }
}

impl Maker for Column {
    fn identity(&self) -> String {
        format!("column 1 of {}", self.name)
    }

    fn counting_identity(&self) -> Option<String> {
        self.is_required().then(|| self.identity())
    }

    fn count_tokens(&self, cells: &[Cell]) -> Result<Option<u32>> {
        self.cell(cells).map(|_| None)
    }

    fn needs_audio(&self) -> bool {
        false
    }

    fn make(&self, cells: &[Cell], _: &[f32]) -> Result<Value> {
        Ok(match self.cell(cells)? {
            Cell::Missing => Value::None,
            Cell::Text(text) => Value::Str(text.to_string()),
            Cell::Json(json) => value_of(json),
        })
    }

    fn collate(&self, values: &[&Value]) -> Result<Vec<(&'static str, Value)>> {
        Ok(vec![("", Value::List(values.iter().copied().cloned().collect()))])
    }
}
