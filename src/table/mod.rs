//! Corpora, as tables of rows.
//!
//! **Every table is a file of lines, a row a line**, so there is one index and one fetcher. A text manifest is read in
//! place, or through a plain copy. Any other kind of corpus is listed once, into such a file beside the index; its
//! audio stays where it lies. A new kind is one file with `detects` and `list`, and one line in `formats.rs`.

mod archive;
mod chunk;
mod column_names;
mod columns;
mod command;
mod corpora;
mod corpus;
mod corpus_keys;
mod dialect;
mod entry;
mod extensions;
mod fairseq;
mod fields;
mod folder;
mod formats;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzzing;
mod header;
mod kaldi;
mod lhotse;
mod listed;
mod listing;
mod manifest;
mod mapping;
mod nemo_tarred;
mod opened;
mod origin;
mod parquet;
mod pattern;
mod plain_text;
mod published;
mod quoted;
mod reading;
mod relative;
mod row;
mod seamless;
mod seamless_json;
mod shar;
mod shard;
mod shelf;
mod span_names;
mod transcode;
mod webdataset;

pub use self::column_names::ColumnNames;
pub(crate) use self::corpora::one_or_several;
pub use self::corpus::Corpus;
pub(crate) use self::opened::{Opening, Table};
pub(crate) use self::row::{Cell, Row};
pub(crate) use self::seamless::SeamlessColumns;
pub(crate) use self::shard::Shard;
