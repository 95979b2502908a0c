//! Turning this rank's slices of the plan into batches: ahead of time, in order, in bounded memory.
//!
//! Each row is a job of its own, so that all threads work on the oldest batch. Whichever ends last collates.

use std::collections::VecDeque;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use super::bad_rows::{BadRows, Draw};
use super::batch::{Batch, Place};
use super::canvas::{Canvas, Ready};
use super::dataset::Dataset;
use super::item::Loaded;
use super::neighbours::Neighbours;
use super::replay::Replay;
use super::rows::Scratch;
use super::schedule::{self, Share, Steps};
use crate::cache::{DEFAULT_RETRY, retry};
use crate::comm::Group;
use crate::error::{Error, Result, warn};
use crate::plan::{Pick, RowRef};
use crate::timing::Stage;
use crate::workers::{Pending, Prefetch, Workers, lock};

/// One short step says nothing of the others.
const STEPS_TO_JUDGE: usize = 3;
/// Beyond `prefetch_batches`. As waveforms, they are 128 MB.
const MOST_SAMPLES_AHEAD: u64 = 32_000_000;

struct Step {
    number: u64,
    rows: Box<dyn schedule::Step>,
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
    /// Those at the places.
    picks: Arc<[Pick]>,
}

#[derive(Default)]
struct Fetched {
    /// `None` if no row loaded.
    batch: Option<Batch>,
    /// With their places in the step.
    failures: Vec<(usize, RowRef, String)>,
}

impl Part {
    fn new(dataset: &Arc<Dataset>, step: &Arc<Step>, micro_batch: usize, places: Range<usize>) -> Self {
        let picks = step.rows.picks(places.clone()).into();
        Self { dataset: Arc::clone(dataset), step: Arc::clone(step), micro_batch, places, picks }
    }

    fn assemble(&self, loaded: Vec<Loaded>, ready: Option<Ready>) -> Result<Fetched> {
        let (mut items, mut failures) = (Vec::new(), Vec::new());
        for ((loaded, pick), place) in loaded.into_iter().zip(&*self.picks).zip(self.places.clone()) {
            match loaded {
                Loaded::Item(item) => items.push(item),
                Loaded::Failed { cause, .. } => failures.push((place, pick.row, cause)),
            }
        }
        let (dataset, place) = (&self.dataset, Place { step: self.step.number, micro_batch: self.micro_batch });
        let collate = |items| Batch::collate(items, &dataset.job.outputs, ready, place);
        let batch = (!items.is_empty()).then(|| dataset.clock.job(Stage::Collate, || collate(items)));
        Ok(Fetched { batch: batch.transpose()?, failures })
    }

    fn replay(&self, replay: &Replay) -> Result<Fetched> {
        let load = || replay.load(&self.dataset.job, self.step.number, self.step.rows.len(), self.places.clone());
        let loaded = self.dataset.clock.job(Stage::Decode, load)?;
        let masked = loaded.into_iter().zip(&*self.picks).map(|(loaded, pick)| self.dataset.masked(loaded, pick));
        let fetched = masked.collect::<Result<Vec<_>>>().and_then(|loaded| self.assemble(loaded, None));
        fetched.map_err(|cause| Error::file(&replay.path(self.step.number), cause))
    }

    /// One of the jobs gives the result, unless there are none.
    fn start(&self, workers: &Workers<Scratch>) -> Vec<Pending<Option<Fetched>>> {
        if let Some(replay) = self.step.replay.clone().filter(|_| !self.places.is_empty()) {
            let part = self.clone();
            return vec![workers.submit(move |_| part.replay(&replay).map(Some))];
        }
        let shared = Arc::new((self.clone(), Canvas::for_picks(&self.dataset, &self.picks), Mutex::new(Vec::new())));
        let all_neighbours = Neighbours::among(&self.dataset, &self.picks);
        let start = |place: usize| {
            let (shared, neighbours) = (Arc::clone(&shared), all_neighbours.get(&self.picks[place].row).cloned());
            workers.submit(move |scratch| {
                let (part, canvas, done) = &*shared;
                let pick = &part.picks[place];
                if let Some(neighbours) = neighbours {
                    part.dataset.clock.job(Stage::Read, || neighbours.offer(&part.dataset, pick.row, scratch));
                }
                let slot = canvas.as_ref().map(|canvas| (canvas, place));
                let loaded = part.dataset.masked(part.dataset.load(pick, slot, scratch)?, pick)?;
                let mut done = lock(done);
                done.push((place, loaded));
                if done.len() < part.places.len() {
                    return Ok(None);
                }
                done.sort_unstable_by_key(|&(place, _)| place);
                let mut loaded: Vec<_> = done.drain(..).map(|(_, loaded)| loaded).collect();
                let ready = canvas.as_ref().map_or(Ok(None), |canvas| canvas.finish(&mut loaded))?;
                part.assemble(loaded, ready).map(Some)
            })
        };
        (0..self.picks.len()).map(start).collect()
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
    started: Prefetch<Started>,
    /// Of all ranks' batches in the steps so far, how many had no row, and how many there were.
    empty_batches: Option<(usize, usize)>,
    workers: Workers<Scratch>,
}

/// A batch that is being made, and its jobs.
type Started = (Part, Vec<Pending<Option<Fetched>>>);

impl Fetcher {
    pub(super) fn new(
        dataset: &Arc<Dataset>,
        group: &Group,
        epoch: u64,
        batch_ranks: usize,
        place: Place,
    ) -> Result<Self> {
        dataset.storage.forget_reads();
        let open = |cache: PathBuf| {
            let (origin, report) = (dataset.origin(batch_ranks), group.rank() == 0);
            dataset.storage.run_watched(move || Replay::open(&cache, epoch, &origin, report))
        };
        let replay = dataset.job.common.folders.cache.clone().map(open).transpose()?.flatten().map(Arc::new);
        let plan = dataset.schedule.steps(epoch, batch_ranks, place.step)?;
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
            started: Prefetch::default(),
            empty_batches: (group.rank() == 0).then_some((0, 0)),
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
    pub(super) fn next(&mut self, bad_rows: &mut BadRows) -> Result<Option<Batch>> {
        let mut started = std::mem::take(&mut self.started);
        let oldest = started.next(|started| self.start_another(started));
        self.started = started;
        let Some((part, jobs)) = oldest else { return Ok(None) };
        let Fetched { batch, failures } = part.finish(jobs)?;
        for (place, row, cause) in failures {
            bad_rows.record_own(row, &cause, Draw { epoch: self.epoch, step: self.place.step, place }, self.ranks)?;
        }
        let batch = match batch {
            Some(batch) => batch,
            None => {
                let mut filler = self.filler(bad_rows)?;
                (filler.is_filler, filler.step) = (vec![true], self.place.step);
                filler
            }
        };
        self.place.micro_batch += 1;
        if self.place.micro_batch == self.dataset.job.common.micro_batches {
            self.place = Place { step: self.place.step + 1, micro_batch: 0 };
            self.planned.pop_front();
            self.watch_for_filler(part.step.rows.len());
        }
        Ok(Some(batch))
    }

    pub(super) fn is_exhausted(&mut self) -> bool {
        self.step_ahead(0).is_none()
    }

    /// Warns once an epoch where steps are cut so fine that much of the job idles.
    fn watch_for_filler(&mut self, rows: usize) {
        let (micro_batches, batch_ranks) = (self.dataset.job.common.micro_batches, self.batch_ranks);
        let batches = self.ranks * micro_batches;
        let Some((empty, all)) = self.empty_batches.as_mut().filter(|_| batches > batch_ranks) else { return };
        (*empty, *all) = (*empty + batches.saturating_sub(rows), *all + batches);
        if *all >= STEPS_TO_JUDGE * batches && *empty * 4 > *all {
            warn(format_args!(
                "{}% of the batches are filler: steps are sized for batch_ranks {batch_ranks}, and are cut into \
                 {batches} batches; use fewer ranks or micro_batches, or start anew with a larger batch_ranks",
                *empty * 100 / *all,
            ));
            self.empty_batches = None;
        }
    }

    fn start_another(&mut self, started: &VecDeque<Started>) -> Option<Started> {
        if started.len() > self.dataset.job.common.prefetch_batches && !self.needs_more_reads(started) {
            return None;
        }
        let (micro_batches, ahead) = (self.dataset.job.common.micro_batches, self.place.micro_batch + started.len());
        let (step, micro_batch) = (self.step_ahead(ahead / micro_batches)?, ahead % micro_batches);
        let share = Share { rank: self.rank, ranks: self.ranks, micro_batch, micro_batches };
        let part = Part::new(&self.dataset, &step, micro_batch, self.dataset.schedule.places(step.rows.len(), share));
        let jobs = part.start(&self.workers);
        Some((part, jobs))
    }

    /// Slow storage needs more reads under way than a few batches have.
    fn needs_more_reads(&self, started: &VecDeque<Started>) -> bool {
        let (dataset, wanted) = (&self.dataset, self.dataset.storage.rows_ahead());
        let (mut reads, mut samples) = (0, 0);
        for (part, jobs) in started.iter().take(wanted) {
            let len =
                |pick: &Pick| dataset.job.transforms.len(dataset.catalog.record(pick.row).samples.into(), pick.speed);
            (reads, samples) = (reads + jobs.len().max(1), samples + part.picks.iter().map(len).sum::<u64>());
        }
        reads < wanted && samples * (dataset.job.channels() as u64) < MOST_SAMPLES_AHEAD
    }

    fn step_ahead(&mut self, ahead: usize) -> Option<Arc<Step>> {
        while self.planned.len() <= ahead {
            let rows = self.plan.next()?;
            self.planned.push_back(self.step(self.place.step + self.planned.len() as u64, rows));
        }
        Some(Arc::clone(&self.planned[ahead]))
    }

    fn step(&self, number: u64, rows: Box<dyn schedule::Step>) -> Arc<Step> {
        Arc::new(Step { number, rows, replay: self.replay.clone().filter(|replay| replay.holds(number)) })
    }

    /// The first row that loads from this step on, going round to the epoch's start if need be.
    fn filler(&mut self, bad_rows: &mut BadRows) -> Result<Batch> {
        let mut ahead = 0;
        while let Some(step) = self.step_ahead(ahead) {
            if let Some(batch) = self.first_that_loads(step, bad_rows)? {
                return Ok(batch);
            }
            ahead += 1;
        }
        for (number, rows) in (0..self.place.step).zip(self.dataset.schedule.steps(self.epoch, self.batch_ranks, 0)?) {
            if let Some(batch) = self.first_that_loads(self.step(number, rows), bad_rows)? {
                return Ok(batch);
            }
        }
        Err(bad_rows.no_row_left())
    }

    fn first_that_loads(&self, step: Arc<Step>, bad_rows: &mut BadRows) -> Result<Option<Batch>> {
        for place in 0..step.rows.len() {
            let part = Part::new(&self.dataset, &step, self.place.micro_batch, place..place + 1);
            let Fetched { batch, failures } = part.finish(part.start(&self.workers))?;
            failures.iter().try_for_each(|(_, row, cause)| bad_rows.record(*row, cause))?;
            if batch.is_some() {
                return Ok(batch);
            }
        }
        Ok(None)
    }
}
