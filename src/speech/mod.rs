//! Speech translation batches from SeamlessM4T's recipes and manifests.
//!
//! An **index** holds each row's lengths. The **plan** orders, mixes and buckets on those alone, so every rank works
//! out the same global batches. Each rank then **fetches** its own slice.

mod bad_rows;
mod batch;
mod dataset;
mod fetch;
mod filter;
mod fingerprint;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzzing;
mod index;
mod inspect;
mod item;
mod loader;
mod manifest;
mod recipe;
mod replay;
mod rows;
mod sample_corpus;
mod skipped;
mod state;
mod warm;

pub use self::batch::{SeqsBatch, SpeechBatch};
pub use self::filter::RowCounts;
pub(crate) use self::inspect::{Inspection, inspect};
pub use self::loader::{SpeechBatches, SpeechLoader};
pub use self::recipe::{AudioRecipe, ColumnNames, Mix, OnBadRow, Recipe, TextRecipe, UnitRecipe};
pub(crate) use self::sample_corpus::{SampleCorpus, write_sample_corpus};
pub use self::skipped::SkippedRow;
pub use self::state::LoaderState;
pub(crate) use self::warm::{WarmOptions, Warming, Written, warm};
pub use crate::audio::{Channels, Fbank, FbankOptions};
pub use crate::text::Vocabulary;
