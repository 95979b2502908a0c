//! Speech translation batches from SeamlessM4T's recipes and manifests. It is a front on the engine of
//! [`loader`](crate::loader).

mod batch;
mod blueprint;
mod fingerprint;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzzing;
mod loader;
mod manifest_list;
mod plan;
mod recipe;
mod sample_corpus;
mod sequence;
mod state;

pub use self::batch::{SeqsBatch, SpeechBatch};
pub(crate) use self::blueprint::SpeechBlueprint;
pub use self::loader::{SpeechBatches, SpeechLoader};
pub use self::recipe::{AudioRecipe, Mix, Recipe, TextRecipe, UnitRecipe};
pub(crate) use self::sample_corpus::{SampleCorpus, write_sample_corpus};
pub use self::state::LoaderState;
pub use crate::audio::{Channels, Fbank, FbankOptions};
#[doc(inline)]
pub use crate::loader::{OnBadRow, RowCounts, SkippedRow};
pub use crate::table::ColumnNames;
pub use crate::text::Vocabulary;
