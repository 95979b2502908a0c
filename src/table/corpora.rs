//! A setting that is one corpus, or a list of them.

use std::fmt;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer, StrDeserializer};
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::corpus::Corpus;

pub(crate) fn one_or_several<'de, D: Deserializer<'de>>(value: D) -> Result<Vec<Corpus>, D::Error> {
    struct Corpora;

    impl<'de> Visitor<'de> for Corpora {
        type Value = Vec<Corpus>;

        fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
            formatter.write_str("a corpus's path, its keys, or a list of corpora")
        }

        fn visit_str<E: serde::de::Error>(self, path: &str) -> Result<Self::Value, E> {
            Ok(vec![Corpus::deserialize(StrDeserializer::<E>::new(path))?])
        }

        fn visit_map<M: MapAccess<'de>>(self, keys: M) -> Result<Self::Value, M::Error> {
            Ok(vec![Corpus::deserialize(MapAccessDeserializer::new(keys))?])
        }

        fn visit_seq<S: SeqAccess<'de>>(self, corpora: S) -> Result<Self::Value, S::Error> {
            Vec::deserialize(SeqAccessDeserializer::new(corpora))
        }
    }

    value.deserialize_any(Corpora)
}
