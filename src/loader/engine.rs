//! What both loaders are: a dataset, and a cursor into its plan.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::bad_rows::{BadRows, FailedRows};
use super::batch::{Batch, Place};
use super::dataset::Dataset;
use super::fetch::Fetcher;
use super::filter::RowCounts;
use super::job::Blueprint;
use super::replay::survey;
use super::skipped::SkippedRow;
use crate::comm::Group;
use crate::digest::{digest, hex};
use crate::error::{Error, Result, warn};
use crate::timing::Timings;
use crate::workers::lock;

/// Where a loader stands.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cursor {
    /// From 1.
    pub(crate) epoch: u64,
    pub(crate) place: Place,
    pub(crate) batch_ranks: usize,
    /// No batch has been taken since a state was restored.
    pub(crate) just_restored: bool,
    /// The restored place, while just one batch has been taken from there. That may have been a peek.
    peeked_from: Option<Place>,
    /// The epoch moved on with the last batch, and the iteration that gave it has yet to end.
    pub(crate) just_turned: bool,
}

impl Cursor {
    fn top_of(epoch: u64, batch_ranks: usize) -> Self {
        Self {
            epoch,
            place: Place::default(),
            batch_ranks,
            just_restored: false,
            peeked_from: None,
            just_turned: false,
        }
    }

    pub(crate) fn with_just_turned(self, just_turned: bool) -> Self {
        Self { just_turned, ..self }
    }
}

/// What a state of either loader holds.
pub(crate) struct Saved<'a> {
    pub(crate) epoch: u64,
    pub(crate) place: Place,
    pub(crate) batch_ranks: usize,
    pub(crate) fingerprint: &'a str,
    pub(crate) summary: &'a str,
}

/// A loader's counts, for any thread at any time.
#[derive(Clone)]
pub struct Observer(Arc<Mutex<(Arc<Dataset>, FailedRows)>>);

impl Observer {
    fn observed(&self) -> (Arc<Dataset>, FailedRows) {
        lock(&self.0).clone()
    }

    /// The rows as the index found them, with those that have since failed on this rank as bad audio.
    pub fn row_counts(&self) -> RowCounts {
        let (dataset, failed) = self.observed();
        dataset.counts.with_failures(failed.len())
    }

    /// The rows that are not kept.
    pub fn skipped_rows(&self) -> Vec<SkippedRow> {
        let (dataset, failed) = self.observed();
        skipped_rows(&dataset, &failed).collect()
    }

    /// The text that a row of the tokens in `output` spells.
    pub fn decode_text(&self, output: &str, ids: &[i64]) -> Result<String> {
        let (dataset, _) = self.observed();
        let decoded =
            dataset.job.outputs.iter().find(|(name, _)| name == output).and_then(|(_, maker)| maker.decode(ids));
        decoded.unwrap_or_else(|| {
            Err(Error::invalid(format!("cannot decode {output:?}: the loader has no `tokens` output of that name")))
        })
    }

    /// Where the time has gone.
    pub fn timings(&self) -> Timings {
        self.observed().0.timings()
    }
}

fn skipped_rows<'a>(dataset: &'a Dataset, failed: &FailedRows) -> impl Iterator<Item = SkippedRow> + use<'a> {
    dataset.skipped_rows().chain(failed.rows().into_iter().map(|row| dataset.skipped(row, "bad_audio")))
}

pub(crate) struct Engine {
    pub(crate) dataset: Arc<Dataset>,
    pub(crate) observer: Observer,
    /// The dataset in words, for a state to hold.
    pub(crate) summary: String,
    group: Group,
    cursor: Cursor,
    /// What fixes `batch_ranks`, so that a restored state cannot change it.
    batch_ranks_source: Option<&'static str>,
    bad_rows: BadRows,
    fetcher: Option<Fetcher>,
}

/// The recipe's or the cache's `batch_ranks`, and whose it is.
fn fixed_batch_ranks(dataset: &Dataset, report: bool) -> Result<Option<(usize, &'static str)>> {
    let stated = dataset.job.common.batch_ranks;
    let Some(cache) = &dataset.job.common.folders.cache else { return Ok(stated.map(|ranks| (ranks, "the recipe's"))) };
    let (cached, others) = survey(cache, dataset)?;
    match (cached, others.into_iter().next()) {
        (None, Some(stale)) => return Err(stale),
        (_, Some(stale)) if report => warn(format_args!("the job will fail if it reaches {stale}")),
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

impl Engine {
    /// Stands at the start of epoch 1. A collective where `group` is connected.
    pub(crate) fn new(blueprint: Arc<dyn Blueprint>, group: &Group) -> Result<Self> {
        const TASK: &str = "making a loader";
        let dataset = Dataset::open(blueprint, group)?;
        let (shared, report) = (group.or_alone(), group.rank() == 0);
        let [for_rows, for_cache] = [(); 2].map(|()| Arc::clone(&dataset));
        let bad_rows = shared.agree(TASK, dataset.storage.run_watched(move || BadRows::new(&for_rows, report)))?;
        let fixed = dataset.storage.run_watched(move || fixed_batch_ranks(&for_cache, report));
        let (batch_ranks, batch_ranks_source) = shared.agree(TASK, fixed)?.unzip();
        let batch_ranks = batch_ranks.unwrap_or(group.size());
        shared.expect_same("batch_ranks", batch_ranks)?;
        Ok(Self {
            observer: Observer(Arc::new(Mutex::new((Arc::clone(&dataset), bad_rows.failed.clone())))),
            summary: dataset.summary(),
            dataset,
            group: group.clone(),
            cursor: Cursor::top_of(1, batch_ranks),
            batch_ranks_source,
            bad_rows,
            fetcher: None,
        })
    }

    pub(crate) fn skipped_rows(&self) -> impl Iterator<Item = SkippedRow> {
        skipped_rows(&self.dataset, &self.bad_rows.failed)
    }

    pub(crate) fn cursor(&self) -> Cursor {
        self.cursor
    }

    /// The batch at the cursor, or `None` once the epoch is over; and the place after it. The caller then goes there
    /// with [`advance`](Self::advance), or stops the threads.
    pub(crate) fn fetch(&mut self) -> (Result<Option<Batch>>, Place) {
        let (asked, Cursor { epoch, place, batch_ranks, .. }) = (Instant::now(), self.cursor);
        // A forked child starts threads of its own, and must not touch the locks that its parent's held.
        std::mem::forget(self.fetcher.take_if(|fetcher| fetcher.is_inherited()));
        let storage = &self.dataset.storage;
        let start = || Fetcher::new(&self.dataset, &self.group, epoch, batch_ranks, place);
        let mut fetcher = match self.fetcher.take().map_or_else(start, Ok) {
            Ok(fetcher) => fetcher,
            Err(error) => return (Err(error), place),
        };
        let (batch, place) = (storage.run(|| fetcher.next(&mut self.bad_rows)), fetcher.place());
        self.fetcher = matches!(batch, Ok(Some(_))).then_some(fetcher);
        self.dataset.clock.waited_since(asked);
        (batch, place)
    }

    pub(crate) fn advance(&mut self, place: Place) {
        let peeked_from = self.cursor.just_restored.then_some(self.cursor.place);
        self.cursor = Cursor { place, just_restored: false, peeked_from, ..self.cursor };
    }

    /// Whether the batch that was just fetched was the epoch's last.
    pub(crate) fn is_exhausted(&mut self) -> bool {
        self.fetcher.as_mut().is_none_or(Fetcher::is_exhausted)
    }

    pub(crate) fn stop_threads(&mut self) {
        self.fetcher = None;
    }

    /// What has been made ahead is kept if it still comes next.
    pub(crate) fn seek(&mut self, cursor: Cursor) {
        let Cursor { epoch, place, batch_ranks, .. } = cursor;
        let is_same_plan = (epoch, batch_ranks) == (self.cursor.epoch, self.cursor.batch_ranks);
        self.fetcher.take_if(|fetcher| !is_same_plan || fetcher.place() != place);
        self.cursor = cursor;
    }

    pub(crate) fn start_epoch(&mut self, epoch: u64) {
        self.stop_threads();
        self.seek(Cursor::top_of(epoch, self.cursor.batch_ranks));
    }

    /// The same; but naming an epoch that has just been restored, and at most peeked at, keeps the restored place.
    pub(crate) fn set_epoch(&mut self, epoch: u64) {
        let restored = self.cursor.just_restored.then_some(self.cursor.place).or(self.cursor.peeked_from);
        match restored.filter(|_| epoch == self.cursor.epoch) {
            Some(place) => self.seek(Cursor { place, just_restored: true, peeked_from: None, ..self.cursor }),
            None => self.start_epoch(epoch),
        }
    }

    /// The steps of the cursor's epoch. If it cannot be planned there are none, and fetching says why.
    pub(crate) fn steps(&self) -> u64 {
        self.dataset.schedule.count(self.cursor.epoch, self.cursor.batch_ranks).unwrap_or(0)
    }

    /// Gives the dataset to go on with, if the state is for its counterpart.
    fn check(&self, saved: &Saved) -> Result<Option<(Arc<Dataset>, BadRows)>> {
        let mut other = None;
        if saved.fingerprint != self.dataset.fingerprint {
            let counterpart = self.dataset.counterpart().filter(|other| other.has_data_of(saved.fingerprint));
            let dataset = counterpart.unwrap_or_else(|| self.dataset.clone());
            if dataset.fingerprint != saved.fingerprint {
                return Err(dataset.refuse_state(saved.fingerprint, saved.summary));
            }
            let bad_rows = dataset.storage.run(|| BadRows::new(&dataset, false))?;
            other = Some((dataset, bad_rows));
        }
        match (self.batch_ranks_source, self.cursor.batch_ranks) {
            (Some(source), own) if saved.batch_ranks != own => Err(Error::mismatch(
                "the state's batch_ranks (a job must resume with the value that it started with)",
                format!("{source} {own}"),
                saved.batch_ranks,
            )),
            _ => Ok(other),
        }
    }

    /// A collective. Unless `strict`, a state for another plan gives the start of the epoch after its own.
    pub(crate) fn restore(&mut self, saved: Result<Saved>, strict: bool) -> Result<()> {
        let fresh = Cursor { just_restored: true, ..Cursor::top_of(1, self.cursor.batch_ranks) };
        let mut other = None;
        let cursor = saved.and_then(|saved| match self.check(&saved) {
            Ok(found) => {
                other = found;
                Ok(Cursor { epoch: saved.epoch, place: saved.place, batch_ranks: saved.batch_ranks, ..fresh })
            }
            Err(error) if strict => Err(error),
            Err(_) => {
                if self.group.rank() == 0 {
                    warn("the state is for other data or settings, so the rest of its epoch is skipped");
                }
                Ok(Cursor { epoch: saved.epoch.saturating_add((saved.place != Place::default()).into()), ..fresh })
            }
        });
        let shared = self.group.or_alone();
        let cursor = shared.agree("restoring a loader", cursor)?;
        let Cursor { epoch, place: Place { step, micro_batch }, batch_ranks, .. } = cursor;
        shared.expect_same(
            "the state to restore",
            format_args!("epoch {epoch}, step {step}, micro-batch {micro_batch}, batch_ranks {batch_ranks}"),
        )?;
        shared.expect_same("the state's rows", &other.as_ref().map_or(&self.dataset, |other| &other.0).fingerprint)?;
        self.stop_threads();
        if let Some((dataset, bad_rows)) = other {
            dataset.report_former_rows("state", &self.group);
            *lock(&self.observer.0) = (Arc::clone(&dataset), bad_rows.failed.clone());
            (self.summary, self.dataset, self.bad_rows) = (dataset.summary(), dataset, bad_rows);
        }
        self.seek(cursor);
        Ok(())
    }

    /// Names and digests that are equal on ranks which follow one plan.
    pub(crate) fn agreement(&self) -> Vec<(String, String)> {
        let Dataset { schedule, job, .. } = &*self.dataset;
        let transforms = job.transforms.identity(job.sample_rate).concat();
        let noise = self.dataset.noise.iter().map(|noise| ("the noise".into(), noise.dataset().fingerprint.clone()));
        let settings = format!("{} {}{transforms}", schedule.settings(), job.common.micro_batches);
        // A cache on one host alone can give it another `batch_ranks`.
        let own = [("the settings", hex(&digest([settings]))), ("batch_ranks", self.cursor.batch_ranks.to_string())];
        self.dataset.source_digests().chain(noise).chain(own.map(|(name, value)| (name.into(), value))).collect()
    }
}
