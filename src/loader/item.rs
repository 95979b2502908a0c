//! One row's values, and their form in a cache.

use crate::tensor::Value;

pub(super) struct Item {
    pub(super) id: String,
    /// One for each output.
    pub(super) values: Vec<Value>,
}

/// What came of loading a row.
pub(super) enum Loaded {
    Item(Item),
    Failed { id: String, cause: String },
}

impl Loaded {
    /// `names` are the outputs'.
    pub(super) fn into_stored<'a>(self, names: impl Iterator<Item = &'a str>) -> Vec<Value> {
        vec![match self {
            Self::Failed { id, cause } => Value::dict([("id", id.into()), ("error", cause.into())]),
            Self::Item(Item { id, values }) => Value::dict([("id", id.into())].into_iter().chain(names.zip(values))),
        }]
    }

    /// `None` if this is no item with those outputs.
    pub(super) fn from_stored<'a>(values: &[Value], names: impl Iterator<Item = &'a str>) -> Option<Self> {
        let [fields] = values else { return None };
        let id = fields.get("id")?.as_str()?.into();
        Some(match fields.get("error") {
            Some(cause) => Self::Failed { id, cause: cause.as_str()?.into() },
            None => {
                Self::Item(Item { id, values: names.map(|name| fields.get(name).cloned()).collect::<Option<_>>()? })
            }
        })
    }
}
