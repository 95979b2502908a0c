//! Reading one section of a recipe's YAML file.

use std::fmt;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};

use serde::de::{DeserializeOwned, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, Visitor};

use super::location::is_url;
use super::text::{read_yaml_with, suggest};
use crate::error::{Error, IoContext, Result};
use crate::secrets::hidden_path;

/// The section, and the folder that its relative paths start at. Other sections are not looked at.
pub(crate) fn read_section<T: DeserializeOwned>(path: &Path, name: &str) -> Result<(T, PathBuf)> {
    let (section, others) = read_yaml_with(path, Section(name, PhantomData))?;
    let Some(section) = section else {
        let nearest = suggest(name, others.iter().map(String::as_str));
        return Err(Error::file(path, format!("there is no section {name:?}{nearest}")));
    };
    let whole = if is_url(path) { hidden_path(path) } else { std::path::absolute(path).at("read", path)? };
    Ok((section, whole.parent().unwrap_or(Path::new("/")).into()))
}

/// Adds `advice` to an error about one of `keys`, which belong to the other form of recipe.
pub(crate) fn advise_on_keys(mut error: Error, keys: &[&str], advice: &str) -> Error {
    if let Error::Line { cause, .. } = &mut error
        && keys.iter().any(|key| cause.starts_with(&format!("unknown key {key:?}")))
    {
        *cause = format!("{cause}; {advice}");
    }
    error
}

/// Picks one section from the top level, and lists the others' names.
struct Section<'a, T>(&'a str, PhantomData<T>);

impl<'de, T: DeserializeOwned> DeserializeSeed<'de> for Section<'_, T> {
    type Value = (Option<T>, Vec<String>);

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'de, T: DeserializeOwned> Visitor<'de> for Section<'_, T> {
    type Value = (Option<T>, Vec<String>);

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("sections such as train_data")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut sections: M) -> Result<Self::Value, M::Error> {
        let (mut section, mut others) = (None, Vec::new());
        while let Some(name) = sections.next_key::<String>()? {
            if name == self.0 {
                section = Some(sections.next_value()?);
            } else {
                sections.next_value::<IgnoredAny>()?;
                others.push(name);
            }
        }
        Ok((section, others))
    }
}
