//! The loader: a dataset, and a cursor into its plan.

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use super::bad_rows::BadRows;
use super::batch::{Place, SpeechBatch};
use super::dataset::Dataset;
use super::fetch::Fetcher;
use super::filter::RowCounts;
use super::recipe::Recipe;
use super::replay::survey;
use super::skipped::SkippedRow;
use super::state::LoaderState;
use crate::comm::Group;
use crate::error::{Error, Result, warn};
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
    dataset: Arc<Dataset>,
    group: Group,
    batch_ranks: usize,
    /// What fixes `batch_ranks`, so that a restored state cannot change it.
    batch_ranks_source: Option<&'static str>,
    epoch: u64,
    place: Place,
    /// No batch has been taken since a state was restored.
    just_restored: bool,
    bad_rows: BadRows,
    fetcher: Option<Fetcher>,
    /// What comes next, if it has been looked at, and where the cursor goes once it is delivered.
    peeked: Option<(Result<Option<SpeechBatch>>, Place)>,
}

/// The recipe's or the cache's `batch_ranks`, and whose it is.
fn fixed_batch_ranks(dataset: &Dataset, report: bool) -> Result<Option<(usize, &'static str)>> {
    let stated = dataset.recipe.batch_ranks;
    let Some(cache) = &dataset.recipe.cache_dir else { return Ok(stated.map(|ranks| (ranks, "the recipe's"))) };
    let (cached, others) = survey(cache, dataset)?;
    match (cached, others.into_iter().next()) {
        (None, Some(stale)) => return Err(stale),
        (_, Some(stale)) if report => warn(format_args!("the job will end if it comes to {stale}")),
        _ => {}
    }
    match (stated, cached) {
        (Some(stated), Some(cached)) if stated != cached => {
            Err(Error::mismatch("batch_ranks", format!("{cached}, as in the cache {}", cache.display()), stated))
        }
        (Some(ranks), _) => Ok(Some((ranks, "the recipe's"))),
        (None, _) => Ok(cached.map(|ranks| (ranks, "the cache's"))),
    }
}

impl SpeechLoader {
    /// Opens the recipe's index, building it if need be, and stands at the start of epoch 1.
    ///
    /// `dtype` is that of the features: `F32`, `F16` or `BF16`.
    pub fn new(recipe: &Recipe, group: &Group, dtype: DType) -> Result<Self> {
        const TASK: &str = "making a loader";
        let dataset = Dataset::open(recipe, group, dtype)?;
        let (shared, report) = (group.or_alone(), group.rank() == 0);
        let bad_rows = shared.agree(TASK, BadRows::new(&dataset, report))?;
        let (batch_ranks, batch_ranks_source) = shared.agree(TASK, fixed_batch_ranks(&dataset, report))?.unzip();
        let batch_ranks = batch_ranks.unwrap_or(group.size());
        shared.expect_same("batch_ranks", batch_ranks)?;
        Ok(Self {
            dataset,
            group: group.clone(),
            batch_ranks,
            batch_ranks_source,
            epoch: 1,
            place: Place::default(),
            just_restored: false,
            bad_rows,
            fetcher: None,
            peeked: None,
        })
    }

    /// The batch at the cursor, or `None` once the epoch is over. An error leaves the cursor where it was.
    pub fn next_batch(&mut self) -> Result<Option<SpeechBatch>> {
        let (batch, place) = self.peeked.take().unwrap_or_else(|| self.fetch());
        batch.inspect(|_| (self.place, self.just_restored) = (place, false))
    }

    /// The batch at the cursor, which stays there. An error is kept for [`next_batch`](Self::next_batch).
    #[cfg(feature = "torch")]
    pub(crate) fn peek(&mut self) -> Option<&SpeechBatch> {
        let next = self.peeked.take().unwrap_or_else(|| self.fetch());
        self.peeked.insert(next).0.as_ref().ok()?.as_ref()
    }

    fn fetch(&mut self) -> (Result<Option<SpeechBatch>>, Place) {
        let asked = Instant::now();
        // A forked child starts threads of its own, and must not touch the locks that its parent's held.
        std::mem::forget(self.fetcher.take_if(|fetcher| fetcher.is_inherited()));
        let start = || Fetcher::new(&self.dataset, &self.group, self.epoch, self.batch_ranks, self.place);
        let mut fetcher = match self.fetcher.take().map_or_else(start, Ok) {
            Ok(fetcher) => fetcher,
            Err(error) => return (Err(error), self.place),
        };
        let (batch, place) = (fetcher.next(&mut self.bad_rows), fetcher.place());
        self.fetcher = matches!(batch, Ok(Some(_))).then_some(fetcher);
        self.dataset.clock.waited_since(asked);
        (batch, place)
    }

    /// The batches from the cursor to the end of the epoch. The iterator ends after an error; dropping it stops the
    /// threads, and loses no batch.
    pub fn iterate_batches(&mut self) -> SpeechBatches<'_> {
        SpeechBatches { loader: self, ended: false }
    }

    /// Starts the next epoch if any batch of this one was taken, and otherwise does nothing.
    pub fn reset(&mut self) {
        if self.place != Place::default() {
            self.move_to(self.epoch.saturating_add(1), 0);
        }
    }

    /// Goes to the start of `epoch`, from 1. Straight after [`restore`](Self::restore), naming the restored epoch keeps
    /// the restored step, so that a training loop need not treat its first epoch apart.
    pub fn set_epoch(&mut self, epoch: u64) -> Result<()> {
        if epoch == 0 {
            return Err(Error::invalid("epochs count from 1"));
        }
        if !(self.just_restored && epoch == self.epoch) {
            self.move_to(epoch, 0);
        }
        Ok(())
    }

    fn move_to(&mut self, epoch: u64, step: u64) {
        (self.epoch, self.place) = (epoch, Place { step, micro_batch: 0 });
        (self.fetcher, self.peeked, self.just_restored) = (None, None, false);
    }

    /// The epoch, from 1.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// Counts the steps in this epoch, by planning all of it. Each step is `micro_batches` batches.
    pub fn steps(&self) -> u64 {
        self.dataset.steps(self.epoch, self.batch_ranks).count() as u64
    }

    /// The cursor. It can be saved between steps only, not between a step's micro-batches.
    pub fn state(&self) -> Result<LoaderState> {
        let Place { step, micro_batch } = self.place;
        if micro_batch > 0 {
            let all = self.dataset.recipe.micro_batches;
            return Err(Error::invalid(format!(
                "state is saved between steps, not after {micro_batch} of {all} micro-batches"
            )));
        }
        Ok(LoaderState::new(self.epoch, step, self.batch_ranks, &self.dataset.fingerprint))
    }

    /// Goes on from `state`, which any rank count may have saved. The data and the plan must be the same.
    pub fn restore(&mut self, state: &LoaderState) -> Result<()> {
        let checked = state.check(&self.dataset.fingerprint).and_then(|()| match self.batch_ranks_source {
            Some(source) if state.batch_ranks != self.batch_ranks => Err(Error::mismatch(
                "the state's batch_ranks",
                format!("{source} {}", self.batch_ranks),
                state.batch_ranks,
            )),
            _ => Ok(()),
        });
        let LoaderState { epoch, step, batch_ranks, .. } = *state;
        let shared = self.group.or_alone();
        shared.agree("restoring a loader", checked)?;
        shared.expect_same(
            "the state to restore",
            format_args!("epoch {epoch}, step {step}, batch_ranks {batch_ranks}"),
        )?;
        self.move_to(epoch, step);
        (self.batch_ranks, self.just_restored) = (batch_ranks, true);
        Ok(())
    }

    /// Where the time has gone.
    pub fn timings(&self) -> Timings {
        self.dataset.clock.timings()
    }

    /// The text vocabulary.
    pub fn text_vocabulary(&self) -> &Vocabulary {
        &self.dataset.sources.reader.text.vocabulary
    }

    /// The unit vocabulary, where the recipe has units.
    pub fn unit_vocabulary(&self) -> Option<&Vocabulary> {
        self.dataset.sources.reader.units.as_ref().map(|units| &units.vocabulary)
    }

    pub(crate) fn manifest_paths(&self) -> Vec<std::path::PathBuf> {
        self.dataset.sources.manifests.iter().map(|manifest| manifest.path.clone()).collect()
    }

    pub(crate) fn encode_text(&self, text: &str) -> Result<Vec<i64>> {
        let mut ids = Vec::new();
        self.dataset.sources.reader.text.encode(text, &mut ids).map(|()| ids)
    }

    /// The rows of all manifests as the index found them, with those that have since failed on this rank as bad audio.
    pub fn row_counts(&self) -> RowCounts {
        self.bad_rows.counts()
    }

    /// The rows that [`row_counts`](Self::row_counts) does not count as kept.
    pub fn skipped_rows(&self) -> impl Iterator<Item = SkippedRow> {
        self.dataset.skipped_rows().chain(self.bad_rows.failed().map(|row| self.dataset.skipped(row, "bad_audio")))
    }
}

impl fmt::Debug for SpeechLoader {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("SpeechLoader")
            .field("epoch", &self.epoch)
            .field("step", &self.place.step)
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
        self.loader.fetcher = None;
    }
}
