//! A row's fields, in a header's order or by name.

use std::borrow::Cow;
use std::collections::BTreeSet;

use serde_json::{Map, Value};

use super::header::is_named;
use super::row::Cell;

pub(super) type Object = Map<String, Value>;

pub(super) enum Fields<'a> {
    InOrder(Vec<Cow<'a, str>>),
    Named(Object),
}

/// Where a cell comes from.
#[derive(Default)]
pub(super) enum Source {
    #[default]
    Absent,
    /// `place` is that among the table's names. Objects may still have a field that is not among those.
    Column {
        name: String,
        place: Option<usize>,
    },
    Constant(String),
}

impl Source {
    pub(super) fn is_known(&self) -> bool {
        matches!(self, Self::Column { place: Some(_), .. } | Self::Constant(_))
    }

    pub(super) fn is_column(&self, column: &str) -> bool {
        matches!(self, Self::Column { name, .. } if is_named(name, column))
    }

    pub(super) fn get<'a>(&'a self, fields: &Fields<'a>) -> Cell<'a> {
        match (self, fields) {
            (Self::Absent, _) => Cell::Missing,
            (Self::Constant(value), _) => Cell::Text(value.into()),
            (Self::Column { place, .. }, Fields::InOrder(cells)) => {
                place.and_then(|place| cells.get(place)).cloned().map_or(Cell::Missing, Cell::Text)
            }
            (Self::Column { name, .. }, Fields::Named(object)) => {
                field(object, name).cloned().map_or(Cell::Missing, Cell::from)
            }
        }
    }
}

/// A dot is part of a key where there is such a key; or else it leads into an object, or by number into an array.
pub(super) fn field<'a>(object: &'a Object, name: &str) -> Option<&'a Value> {
    let key = |key: &str| object.get(key).or_else(|| Some(object.iter().find(|(own, _)| is_named(own, key))?.1));
    key(name).or_else(|| name.match_indices('.').find_map(|(dot, _)| within(key(&name[..dot])?, &name[dot + 1..])))
}

fn within<'a>(value: &'a Value, name: &str) -> Option<&'a Value> {
    match (value, name.split_once('.')) {
        (Value::Object(object), _) => field(object, name),
        (Value::Array(items), Some((place, rest))) => within(items.get(place.parse::<usize>().ok()?)?, rest),
        (Value::Array(items), None) => items.get(name.parse::<usize>().ok()?),
        _ => None,
    }
}

/// Shows `each` the dotted name and the value of every field, but not of what is in an array.
pub(super) fn each_field(object: &Object, each: &mut dyn FnMut(&str, &Value)) {
    fn below(object: &Object, name: &mut String, each: &mut dyn FnMut(&str, &Value)) {
        let start = name.len();
        for (key, value) in object {
            name.push_str(key);
            each(name, value);
            if let Value::Object(inner) = value {
                name.push('.');
                below(inner, name, each);
            }
            name.truncate(start);
        }
    }
    below(object, &mut String::with_capacity(64), each);
}

/// The dotted names that some objects have. That of an array is there a second time, with [`Self::ITEMS`] after it.
#[derive(Default)]
pub(super) struct FieldNames(BTreeSet<String>);

impl FieldNames {
    pub(super) const ITEMS: &str = ".0";
    /// Keys may be data, with new ones in every row. Nested ones get half of the room.
    const MOST: usize = 4096;

    pub(super) fn add(&mut self, object: &Object) {
        each_field(object, &mut |name, value| {
            let has_room = self.0.len() < if object.contains_key(name) { Self::MOST } else { Self::MOST / 2 };
            if has_room && name.len() <= 256 && !self.0.contains(name) {
                self.0.insert(name.into());
            }
            if has_room && name.len() <= 256 && value.is_array() {
                self.0.insert(format!("{name}{}", Self::ITEMS));
            }
        });
    }

    /// Names that differ only in case count as one.
    pub(super) fn into_vec(self) -> Vec<String> {
        let mut seen = BTreeSet::new();
        self.0.into_iter().filter(|name| seen.insert(name.trim().to_ascii_lowercase())).collect()
    }
}

/// Whether NeMo's `_skipme` is true, as Python has it. Filters write their reason there, or an empty string.
pub(super) fn is_skipped(row: &Object) -> bool {
    match row.get("_skipme") {
        None | Some(Value::Null) => false,
        Some(Value::Bool(value)) => *value,
        Some(Value::Number(number)) => number.as_f64() != Some(0.0),
        Some(Value::String(text)) => !text.is_empty(),
        Some(Value::Array(items)) => !items.is_empty(),
        Some(Value::Object(fields)) => !fields.is_empty(),
    }
}
