//! A corpus in a recipe: a path, or a map.
//!
//! The visitors are written out because serde's `untagged` would replace each error with one that says nothing.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::corpus::Corpus;
use super::reading::Reading;

/// Null means absent.
type Pairs = Option<BTreeMap<String, Option<Scalar>>>;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Keys {
    path: Option<Paths>,
    #[serde(skip_serializing_if = "Option::is_none")]
    format: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    root: Option<PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    columns: Pairs,
    #[serde(skip_serializing_if = "Option::is_none")]
    set: Pairs,
    #[serde(skip_serializing_if = "Option::is_none")]
    weight: Option<f64>,
}

impl Serialize for Corpus {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if let [path] = &self.paths[..]
            && *self == Self::new(path)
        {
            return path.serialize(serializer);
        }
        let Self { paths, reading: Reading { format, root, columns, set }, weight } = self.clone();
        let [columns, set] = [columns, set].map(|pairs| {
            (!pairs.is_empty()).then(|| pairs.into_iter().map(|(name, value)| (name, Some(Scalar(value)))).collect())
        });
        Keys { path: Some(Paths(paths)), format, root, columns, set, weight }.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Corpus {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let corpus = deserializer.deserialize_any(CorpusVisitor)?;
        corpus.validate().map_err(D::Error::custom).map(|()| corpus)
    }
}

struct CorpusVisitor;

impl<'de> Visitor<'de> for CorpusVisitor {
    type Value = Corpus;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a corpus: a path, or a map with `path`")
    }

    fn visit_str<E: Error>(self, path: &str) -> Result<Corpus, E> {
        Ok(Corpus::new(path))
    }

    fn visit_map<M: MapAccess<'de>>(self, keys: M) -> Result<Corpus, M::Error> {
        let Keys { path, format, root, columns, set, weight } = Keys::deserialize(MapAccessDeserializer::new(keys))?;
        let [columns, set] = [columns, set]
            .map(|pairs| pairs.into_iter().flatten().filter_map(|(name, value)| Some((name, value?.0))).collect());
        let paths = path.map(|paths| paths.0).unwrap_or_default();
        Ok(Corpus { paths, reading: Reading { format, root, columns, set }, weight })
    }
}

/// One, or a list.
#[derive(Serialize)]
struct Paths(Vec<PathBuf>);

impl<'de> Deserialize<'de> for Paths {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(PathsVisitor).map(Self)
    }
}

struct PathsVisitor;

impl<'de> Visitor<'de> for PathsVisitor {
    type Value = Vec<PathBuf>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a path, or a list of paths")
    }

    fn visit_str<E: Error>(self, path: &str) -> Result<Self::Value, E> {
        Ok(vec![path.into()])
    }

    fn visit_seq<S: SeqAccess<'de>>(self, paths: S) -> Result<Self::Value, S::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(paths))
    }
}

/// Text, though it may be written as a number or a boolean.
#[derive(Serialize)]
struct Scalar(String);

impl<'de> Deserialize<'de> for Scalar {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::String(text) => Ok(Self(text)),
            scalar if scalar.is_number() || scalar.is_boolean() => Ok(Self(scalar.to_string())),
            other => Err(D::Error::custom(format!("expected text or a number, found {other}"))),
        }
    }
}
