//! SeamlessM4T's loader: its batches, epochs and state.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use super::batch::SpeechBatch;
use super::blueprint::{SpeechBlueprint, SpeechRules};
use super::recipe::Recipe;
use super::sequence::Tokenizers;
use super::state::LoaderState;
use crate::comm::Group;
use crate::error::{Error, Result};
use crate::loader::engine::Cursor;
use crate::loader::{Engine, Place, RowCounts, SkippedRow};
use crate::tensor::DType;
use crate::text::Vocabulary;
use crate::timing::Timings;

/// Turns a recipe's manifests into this rank's batches. Every rank gets the same number of them.
///
/// [`new`](Self::new) and [`restore`](Self::restore) are collectives where the group is connected; nothing else
/// communicates.
///
/// ```no_run
/// use rankwise::DType;
/// use rankwise::speech::{Recipe, SpeechLoader};
///
/// fn main() -> std::process::ExitCode {
///     rankwise::run(|group| {
///         let mut loader = SpeechLoader::new(&Recipe::load("recipe.yaml", "train_data")?, group, DType::F16)?;
///         for _epoch in 1..=3 {
///             while let Some(batch) = loader.next_batch()? {
///                 println!("{:?}", batch.speech_to_text.src_tokens);
///             }
///             loader.reset();
///         }
///         Ok(())
///     })
/// }
/// ```
pub struct SpeechLoader {
    pub(crate) engine: Engine,
    /// What comes next, if it has been looked at, and where the cursor goes once it is delivered.
    peeked: Option<(Result<Option<SpeechBatch>>, Place)>,
}

impl SpeechLoader {
    /// Opens the recipe's index, building it if need be, and stands at the start of epoch 1.
    ///
    /// `dtype` is that of the features: `F32`, `F16` or `BF16`.
    pub fn new(recipe: &Recipe, group: &Group, dtype: DType) -> Result<Self> {
        let engine = Engine::new(Arc::new(SpeechBlueprint(recipe.clone(), dtype)), group)?;
        Ok(Self { engine, peeked: None })
    }

    /// The batch at the cursor, or `None` once the epoch is over. An error leaves the cursor where it was.
    pub fn next_batch(&mut self) -> Result<Option<SpeechBatch>> {
        let (batch, place) = self.peeked.take().unwrap_or_else(|| self.fetch());
        batch.inspect(|_| self.engine.advance(place))
    }

    /// The batch at the cursor, which stays there. An error is kept for [`next_batch`](Self::next_batch).
    #[cfg(feature = "torch")]
    pub(crate) fn peek(&mut self) -> Option<&SpeechBatch> {
        let next = self.peeked.take().unwrap_or_else(|| self.fetch());
        self.peeked.insert(next).0.as_ref().ok()?.as_ref()
    }

    fn fetch(&mut self) -> (Result<Option<SpeechBatch>>, Place) {
        let (batch, place) = self.engine.fetch();
        (
            batch.and_then(|batch| batch.map(SpeechBatch::of).transpose()).inspect_err(|_| self.engine.stop_threads()),
            place,
        )
    }

    /// The batches from the cursor to the end of the epoch. The iterator ends after an error; dropping it stops the
    /// threads, and loses no batch.
    pub fn iterate_batches(&mut self) -> SpeechBatches<'_> {
        SpeechBatches { loader: self, ended: false }
    }

    /// Starts the next epoch if any batch of this one was taken, and otherwise does nothing.
    pub fn reset(&mut self) {
        if self.engine.cursor().place != Place::default() {
            self.start_epoch(self.epoch().saturating_add(1));
        }
    }

    /// Goes to the start of `epoch`, from 1. Straight after [`restore`](Self::restore), naming the restored epoch keeps
    /// the restored step, so that a training loop need not treat its first epoch apart.
    pub fn set_epoch(&mut self, epoch: u64) -> Result<()> {
        if epoch == 0 {
            return Err(Error::invalid("epochs count from 1 in this loader; if yours count from 0, pass epoch + 1"));
        }
        if !(self.engine.cursor().just_restored && epoch == self.epoch()) {
            self.start_epoch(epoch);
        }
        Ok(())
    }

    fn start_epoch(&mut self, epoch: u64) {
        self.peeked = None;
        self.engine.start_epoch(epoch);
    }

    pub(crate) fn seek(&mut self, cursor: Cursor) {
        self.peeked = None;
        self.engine.seek(cursor);
    }

    /// The epoch, from 1.
    pub fn epoch(&self) -> u64 {
        self.engine.cursor().epoch
    }

    /// Counts the steps in this epoch, by planning all of it. Each step is `micro_batches` batches.
    pub fn steps(&self) -> u64 {
        self.engine.steps()
    }

    /// The cursor. It can be saved between steps only, not between a step's micro-batches.
    pub fn state(&self) -> Result<LoaderState> {
        let Cursor { epoch, place: Place { step, micro_batch }, batch_ranks, .. } = self.engine.cursor();
        if micro_batch > 0 {
            let all = self.engine.dataset.job.common.micro_batches;
            return Err(Error::invalid(format!(
                "state is saved between steps, not after {micro_batch} of {all} micro-batches"
            )));
        }
        Ok(LoaderState::new(epoch, step, batch_ranks, &self.engine.dataset.fingerprint, &self.engine.summary))
    }

    /// Goes on from `state`, which any rank count may have saved. The data and the plan must be the same.
    pub fn restore(&mut self, state: &LoaderState) -> Result<()> {
        self.engine.restore(state.saved(), true).map(|()| self.peeked = None)
    }

    /// The same; but where the data or the plan has changed, it starts the epoch after the state's.
    pub fn restore_next_epoch(&mut self, state: &LoaderState) -> Result<()> {
        self.engine.restore(state.saved(), false).map(|()| self.peeked = None)
    }

    /// Where the time has gone.
    pub fn timings(&self) -> Timings {
        self.engine.observer.timings()
    }

    fn tokenizers(&self) -> &Tokenizers {
        let rules: &dyn Any = &*self.engine.dataset.job.rules;
        &rules.downcast_ref::<SpeechRules>().expect("a recipe made the job").tokenizers
    }

    /// The text vocabulary.
    pub fn text_vocabulary(&self) -> &Vocabulary {
        &self.tokenizers().text.vocabulary
    }

    /// The unit vocabulary, where the recipe has units.
    pub fn unit_vocabulary(&self) -> Option<&Vocabulary> {
        self.tokenizers().units.as_ref().map(|units| &units.vocabulary)
    }

    pub(crate) fn manifest_paths(&self) -> Vec<std::path::PathBuf> {
        self.engine.dataset.job.tables.iter().map(|table| table.path.clone()).collect()
    }

    /// The text that `ids` spell, as in a row of a batch or of a model's output. Languages, eos and padding are left out.
    pub fn decode_text(&self, ids: &[i64]) -> Result<String> {
        self.tokenizers().text.decode(ids)
    }

    pub(crate) fn encode_text(&self, text: &str) -> Result<Vec<i64>> {
        let mut ids = Vec::new();
        self.tokenizers().text.encode(text, &mut ids).map(|()| ids)
    }

    /// The rows of all manifests as the index found them, with those that have since failed on this rank as bad audio.
    pub fn row_counts(&self) -> RowCounts {
        self.engine.observer.row_counts()
    }

    /// The rows that [`row_counts`](Self::row_counts) does not count as kept.
    pub fn skipped_rows(&self) -> impl Iterator<Item = SkippedRow> {
        self.engine.skipped_rows()
    }
}

impl fmt::Debug for SpeechLoader {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("SpeechLoader")
            .field("epoch", &self.epoch())
            .field("step", &self.engine.cursor().place.step)
            .finish_non_exhaustive()
    }
}

/// The iterator of [`SpeechLoader::iterate_batches`].
#[derive(Debug)]
pub struct SpeechBatches<'a> {
    loader: &'a mut SpeechLoader,
    ended: bool,
}

impl Iterator for SpeechBatches<'_> {
    type Item = Result<SpeechBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.ended {
            return None;
        }
        let batch = self.loader.next_batch().transpose();
        self.ended = !matches!(batch, Some(Ok(_)));
        batch
    }
}

impl Drop for SpeechBatches<'_> {
    fn drop(&mut self) {
        self.loader.engine.stop_threads();
    }
}
