//! Turning this rank's slices of the plan into batches: ahead of time, in order, in bounded memory.
//!
//! Each row is a job of its own, so that all threads work on the oldest batch. Whichever ends last collates.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use super::bad_rows::BadRows;
use super::batch::{Place, SpeechBatch};
use super::dataset::Dataset;
use super::item::Loaded;
use super::replay::Replay;
use super::rows::Scratch;
use crate::cache::{DEFAULT_RETRY, retry};
use crate::comm::Group;
use crate::error::{Error, Result};
use crate::plan::{RowRef, Steps, slice};
use crate::timing::Stage;
use crate::workers::{Pending, Workers, lock};

struct Step {
    number: u64,
    rows: Vec<RowRef>,
    /// Where its items are, if they need not be computed.
    replay: Option<Arc<Replay>>,
}

/// One batch's share of a step.
#[derive(Clone)]
struct Part {
    dataset: Arc<Dataset>,
    step: Arc<Step>,
    micro_batch: usize,
    places: Range<usize>,
}

#[derive(Default)]
struct Fetched {
    /// `None` if no row loaded.
    batch: Option<SpeechBatch>,
    failures: Vec<(RowRef, String)>,
}

impl Part {
    fn assemble(&self, loaded: impl IntoIterator<Item = Loaded>) -> Result<Fetched> {
        let (mut items, mut failures) = (Vec::new(), Vec::new());
        for (loaded, &row) in loaded.into_iter().zip(&self.step.rows[self.places.clone()]) {
            match loaded {
                Loaded::Item(item) => items.push(item),
                Loaded::Failed { cause, .. } => failures.push((row, cause)),
            }
        }
        let (dataset, place) = (&self.dataset, Place { step: self.step.number, micro_batch: self.micro_batch });
        let collate = |items| SpeechBatch::collate(items, &dataset.sources.reader, &dataset.pad, place);
        let batch = (!items.is_empty()).then(|| dataset.clock.job(Stage::Collate, || collate(items)));
        Ok(Fetched { batch: batch.transpose()?, failures })
    }

    fn replay(&self, replay: &Replay) -> Result<Fetched> {
        let load = || replay.load(self.step.number, self.step.rows.len(), self.places.clone());
        self.assemble(self.dataset.clock.job(Stage::Decode, load)?)
    }

    /// One of the jobs gives the result, unless there are none.
    fn start(&self, workers: &Workers<Scratch>) -> Vec<Pending<Option<Fetched>>> {
        if let Some(replay) = self.step.replay.clone().filter(|_| !self.places.is_empty()) {
            let part = self.clone();
            return vec![workers.submit(move |_| part.replay(&replay).map(Some))];
        }
        let shared = Arc::new((self.clone(), Mutex::new(Vec::new())));
        let start = |place: usize| {
            let shared = Arc::clone(&shared);
            workers.submit(move |scratch| {
                let (part, done) = &*shared;
                let loaded = part.dataset.load(part.step.rows[place], scratch)?;
                let mut done = lock(done);
                done.push((place, loaded));
                if done.len() < part.places.len() {
                    return Ok(None);
                }
                done.sort_unstable_by_key(|&(place, _)| place);
                part.assemble(done.drain(..).map(|(_, loaded)| loaded)).map(Some)
            })
        };
        self.places.clone().map(start).collect()
    }

    fn finish(&self, jobs: Vec<Pending<Option<Fetched>>>) -> Result<Fetched> {
        // The last job first, so that this thread sleeps once and not once a row.
        let mut outcomes = jobs.into_iter().rev().map(Pending::wait);
        let fetched = outcomes.find_map(Result::transpose).unwrap_or_else(|| Ok(Fetched::default()));
        match &self.step.replay {
            Some(replay) => retry(DEFAULT_RETRY, fetched, || self.replay(replay)),
            None => fetched,
        }
    }
}

/// The rest of one epoch. Dropping it stops its threads.
pub(super) struct Fetcher {
    dataset: Arc<Dataset>,
    rank: usize,
    ranks: usize,
    epoch: u64,
    batch_ranks: usize,
    replay: Option<Arc<Replay>>,
    plan: Steps,
    /// The next batch to deliver.
    place: Place,
    /// The steps taken from the plan, from that batch's on.
    planned: VecDeque<Arc<Step>>,
    /// The batches being made, from that one on.
    started: VecDeque<(Part, Vec<Pending<Option<Fetched>>>)>,
    workers: Workers<Scratch>,
}

impl Fetcher {
    pub(super) fn new(
        dataset: &Arc<Dataset>,
        group: &Group,
        epoch: u64,
        batch_ranks: usize,
        place: Place,
    ) -> Result<Self> {
        let open = |cache| Replay::open(cache, epoch, &dataset.origin(batch_ranks), group.rank() == 0);
        let replay = dataset.recipe.cache_dir.as_deref().map(open).transpose()?.flatten().map(Arc::new);
        let mut plan = dataset.steps(epoch, batch_ranks);
        let skipped = plan.by_ref().take(place.step as usize).count() as u64;
        if skipped < place.step {
            return Err(Error::mismatch("the step to resume at", format!("at most {skipped}"), place.step));
        }
        Ok(Self {
            dataset: Arc::clone(dataset),
            rank: group.rank(),
            ranks: group.size(),
            epoch,
            batch_ranks,
            replay,
            plan,
            place,
            planned: VecDeque::new(),
            started: VecDeque::new(),
            workers: Workers::new(dataset.threads)?,
        })
    }

    pub(super) fn is_inherited(&self) -> bool {
        self.workers.is_inherited()
    }

    pub(super) fn place(&self) -> Place {
        self.place
    }

    /// After an error the fetcher must be dropped.
    pub(super) fn next(&mut self, bad_rows: &mut BadRows) -> Result<Option<SpeechBatch>> {
        self.start_ahead();
        let Some((part, jobs)) = self.started.pop_front() else { return Ok(None) };
        let Fetched { batch, failures } = part.finish(jobs)?;
        failures.iter().try_for_each(|(row, cause)| bad_rows.record_own(*row, cause, self.epoch, self.ranks))?;
        let batch = match batch {
            Some(batch) => batch,
            None => SpeechBatch { is_filler: vec![true], step: self.place.step, ..self.filler(bad_rows)? },
        };
        self.place.micro_batch += 1;
        if self.place.micro_batch == self.dataset.recipe.micro_batches {
            self.place = Place { step: self.place.step + 1, micro_batch: 0 };
            self.planned.pop_front();
        }
        Ok(Some(batch))
    }

    fn start_ahead(&mut self) {
        let micro_batches = self.dataset.recipe.micro_batches;
        while self.started.len() <= self.dataset.recipe.prefetch_batches.unwrap_or(0) {
            let ahead = self.place.micro_batch + self.started.len();
            let (Some(step), micro_batch) = (self.step_ahead(ahead / micro_batches), ahead % micro_batches) else {
                break;
            };
            let places = slice(step.rows.len(), self.rank * micro_batches + micro_batch, self.ranks * micro_batches);
            let part = Part { dataset: Arc::clone(&self.dataset), step, micro_batch, places };
            let jobs = part.start(&self.workers);
            self.started.push_back((part, jobs));
        }
    }

    fn step_ahead(&mut self, ahead: usize) -> Option<Arc<Step>> {
        while self.planned.len() <= ahead {
            let rows = self.plan.next()?;
            self.planned.push_back(self.step(self.place.step + self.planned.len() as u64, rows));
        }
        Some(Arc::clone(&self.planned[ahead]))
    }

    fn step(&self, number: u64, rows: Vec<RowRef>) -> Arc<Step> {
        Arc::new(Step { number, rows, replay: self.replay.clone().filter(|replay| replay.holds(number)) })
    }

    /// The first row that loads from this step on, going round to the epoch's start if need be.
    fn filler(&mut self, bad_rows: &mut BadRows) -> Result<SpeechBatch> {
        let mut ahead = 0;
        while let Some(step) = self.step_ahead(ahead) {
            if let Some(batch) = self.first_that_loads(step, bad_rows)? {
                return Ok(batch);
            }
            ahead += 1;
        }
        for (number, rows) in (0..self.place.step).zip(self.dataset.steps(self.epoch, self.batch_ranks)) {
            if let Some(batch) = self.first_that_loads(self.step(number, rows), bad_rows)? {
                return Ok(batch);
            }
        }
        Err(bad_rows.no_row_left())
    }

    fn first_that_loads(&self, step: Arc<Step>, bad_rows: &mut BadRows) -> Result<Option<SpeechBatch>> {
        let (dataset, micro_batch) = (Arc::clone(&self.dataset), self.place.micro_batch);
        let mut part = Part { dataset, step, micro_batch, places: 0..0 };
        for place in 0..part.step.rows.len() {
            part.places = place..place + 1;
            let Fetched { batch, failures } = part.finish(part.start(&self.workers))?;
            failures.iter().try_for_each(|(row, cause)| bad_rows.record(*row, cause))?;
            if batch.is_some() {
                return Ok(batch);
            }
        }
        Ok(None)
    }
}
