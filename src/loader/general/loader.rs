//! The general loader's epochs and state.

use std::fmt;
use std::sync::Arc;

use super::settings::Settings;
use super::state::State;
use crate::comm::Group;
use crate::error::Result;
use crate::loader::batch::{Batch, Place};
use crate::loader::engine::Engine;
use crate::loader::filter::RowCounts;
use crate::loader::skipped::SkippedRow;
use crate::timing::Timings;

/// Turns corpora into this rank's batches. Every rank gets the same number of them.
///
/// [`new`](Self::new) and restoring are collectives where the group is connected; nothing else communicates.
///
/// ```no_run
/// use rankwise::Loader;
/// use rankwise::loader::{Corpus, Settings};
///
/// fn main() -> std::process::ExitCode {
///     rankwise::run(|group| {
///         let mut settings = Settings::new(Corpus::new("LibriSpeech/train-clean-100"));
///         settings.batch_seconds = Some(200.0);
///         let mut loader = Loader::new(&settings, group)?;
///         for _epoch in 0..10 {
///             for batch in loader.iter() {
///                 println!("{:?}", batch?.tensor("audio")?);
///             }
///         }
///         Ok(())
///     })
/// }
/// ```
pub struct Loader {
    pub(crate) engine: Engine,
}

impl Loader {
    /// Opens the corpora's index, building it if need be, and stands at the start of epoch 0.
    pub fn new(settings: &Settings, group: &Group) -> Result<Self> {
        let engine = Engine::new(Arc::new(settings.clone()), group)?;
        Ok(Self { engine })
    }

    /// The epoch's batches from its start; or from a state that has just been restored, even after a peek at one batch.
    ///
    /// The epoch moves on when its last batch is delivered. The iterator ends after an error, and dropping it stops
    /// the threads.
    pub fn iter(&mut self) -> Batches<'_> {
        self.begin_epoch();
        Batches { loader: self, ended: false }
    }

    pub(crate) fn begin_epoch(&mut self) {
        self.engine.set_epoch(self.engine.cursor().epoch);
    }

    /// An error leaves the cursor where it was.
    pub(crate) fn next_batch(&mut self) -> Result<Option<Batch>> {
        let cursor = self.engine.cursor();
        if cursor.just_turned {
            self.engine.seek(cursor.with_just_turned(false));
            return Ok(None);
        }
        let (batch, place) = self.engine.fetch();
        let batch = batch?;
        self.engine.advance(place);
        if self.engine.is_exhausted() {
            self.engine.start_epoch(cursor.epoch.saturating_add(1));
            self.engine.seek(self.engine.cursor().with_just_turned(batch.is_some()));
        }
        Ok(batch)
    }

    /// The batches in this epoch: `micro_batches` for each step.
    #[expect(clippy::len_without_is_empty, reason = "an epoch is never empty")]
    pub fn len(&self) -> usize {
        (self.engine.steps() as usize).saturating_mul(self.engine.dataset.job.common.micro_batches)
    }

    /// The epoch, from 0.
    pub fn epoch(&self) -> u64 {
        self.engine.cursor().epoch - 1
    }

    /// Goes to the start of `epoch`. Straight after [`restore`](Self::restore), naming the restored epoch keeps the
    /// restored place, so that a training loop need not treat its first epoch apart.
    pub fn set_epoch(&mut self, epoch: u64) {
        self.engine.set_epoch(epoch.saturating_add(1));
    }

    /// The cursor, which counts the batches that have been delivered.
    pub fn state(&self) -> State {
        State::of(&self.engine, &self.engine.summary)
    }

    /// Goes on from `state`, which any rank count may have saved. The data and the plan must be the same.
    pub fn restore(&mut self, state: &State) -> Result<()> {
        self.engine.restore(state.saved(self.engine.dataset.job.common.micro_batches, true), true)
    }

    /// The same; but where the data or the plan has changed, it starts the epoch after the state's.
    pub fn restore_next_epoch(&mut self, state: &State) -> Result<()> {
        self.engine.restore(state.saved(self.engine.dataset.job.common.micro_batches, false), false)
    }

    /// The rows of all corpora as the index found them, with those that have since failed on this rank as bad audio.
    pub fn row_counts(&self) -> RowCounts {
        self.engine.observer.row_counts()
    }

    /// The rows that [`row_counts`](Self::row_counts) does not count as kept.
    pub fn skipped_rows(&self) -> impl Iterator<Item = SkippedRow> {
        self.engine.skipped_rows()
    }

    /// The text that one row of the `tokens` output named `output` spells. Bos, eos and padding at its end are left out.
    pub fn decode_text(&self, output: &str, ids: &[i64]) -> Result<String> {
        self.engine.observer.decode_text(output, ids)
    }

    /// Where the time has gone.
    pub fn timings(&self) -> Timings {
        self.engine.observer.timings()
    }
}

impl Loader {
    pub(crate) fn count_batch(&mut self) {
        let cursor = self.engine.cursor();
        let Place { step, micro_batch } = cursor.place;
        self.engine.stop_threads();
        if micro_batch + 1 < self.engine.dataset.job.common.micro_batches {
            self.engine.advance(Place { step, micro_batch: micro_batch + 1 });
        } else if step.saturating_add(1) < self.engine.steps() {
            self.engine.advance(Place { step: step + 1, micro_batch: 0 });
        } else {
            self.engine.start_epoch(cursor.epoch.saturating_add(1));
        }
    }
}

impl fmt::Debug for Loader {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let step = self.engine.cursor().place.step;
        formatter.debug_struct("Loader").field("epoch", &self.epoch()).field("step", &step).finish_non_exhaustive()
    }
}

/// The iterator of [`Loader::iter`].
#[derive(Debug)]
pub struct Batches<'a> {
    loader: &'a mut Loader,
    ended: bool,
}

impl Batches<'_> {
    /// The loader, for its [state](Loader::state).
    pub fn loader(&self) -> &Loader {
        self.loader
    }
}

impl Iterator for Batches<'_> {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Self::Item> {
        let batch = if self.ended { None } else { self.loader.next_batch().transpose() };
        self.ended = !matches!(batch, Some(Ok(_)));
        batch
    }
}

impl Drop for Batches<'_> {
    fn drop(&mut self) {
        self.loader.engine.stop_threads();
    }
}
