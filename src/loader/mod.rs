//! Batches from any corpus, for any audio model: [`Loader`] and its [`Settings`].
//!
//! An **index** holds each row's lengths. The **plan** orders, mixes and batches on those alone, so every rank works
//! out the same global batches. Each rank then **fetches** its own slice.
//! [`SpeechLoader`](crate::speech::SpeechLoader) is a second front on the same engine.

mod bad_rows;
mod batch;
mod canvas;
mod catalog;
mod dataset;
pub(crate) mod engine;
mod fetch;
mod filter;
mod folders;
mod former;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzzing;
mod general;
mod index;
mod inspect;
mod item;
mod job;
mod load;
mod neighbours;
mod noise;
mod opening;
mod policy;
mod portable;
mod preview;
mod record;
mod replay;
mod rows;
mod schedule;
mod skipped;
mod sound;
mod summary;
mod warm;

pub use self::batch::Batch;
pub(crate) use self::batch::Place;
pub(crate) use self::catalog::Catalog;
pub(crate) use self::engine::{Engine, Saved};
pub(crate) use self::filter::Limits;
pub use self::filter::RowCounts;
pub(crate) use self::folders::Folders;
pub use self::general::{Batches, Channels, Loader, Settings, State};
pub(crate) use self::inspect::{Inspection, inspect};
pub(crate) use self::job::{Blueprint, Checked, Common, Job, Rules, Source, open_tables};
pub use self::policy::OnBadRow;
pub(crate) use self::policy::{Policy, check_counts};
pub(crate) use self::portable::{Indexing, scaffold_of, write_portable_index};
pub(crate) use self::record::{Defect, Record};
pub(crate) use self::rows::clip_of;
pub(crate) use self::schedule::{Schedule, Share, Step, Steps};
pub use self::skipped::SkippedRow;
pub(crate) use self::warm::{WarmOptions, Warming, Written, warm};
pub use crate::output::{
    Augment, ColumnOutput, Crops, FbankOutput, FbankPreset, Noise, Output, SpecAugment, TokensOutput, WaveformOutput,
    WhisperOutput,
};
pub use crate::table::Corpus;
