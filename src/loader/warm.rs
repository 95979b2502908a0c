//! Writing a recipe's batches to a cache.
//!
//! A file is a whole step, so the ranks share out steps, not rows, and no feature crosses the network. What a file
//! holds never depends on who wrote it.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::bad_rows::{BadRows, Draw};
use super::dataset::Dataset;
use super::item::Loaded;
use super::job::{Blueprint, noise_cache};
use super::replay::{Holding, read_items, stale, survey};
use super::rows::Scratch;
use super::schedule::Step;
use crate::cache::{BatchFileWriter, EncodedItem, EpochFolder, Origin};
use crate::comm::{Group, Status};
use crate::error::{Error, Result, warn};
use crate::io::FileLock;
use crate::progress::Progress;
use crate::timing::{Stage, Timings};
use crate::workers::Workers;

const TASK: &str = "preparing a cache";

pub(crate) struct WarmOptions<'a> {
    pub(crate) cache: &'a Path,
    pub(crate) epochs: u64,
    /// Whether epochs that hold other batches are replaced, and damaged files of finished ones.
    pub(crate) overwrite: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Warming {
    pub(crate) epochs: u64,
    pub(crate) batch_ranks: usize,
    pub(crate) steps: u64,
    /// The other steps' files were there.
    #[serde(flatten)]
    pub(crate) written: Written,
    pub(crate) seconds: f64,
    /// Of all ranks. Collating is the packing of items, and waiting is that of the threads that write.
    pub(crate) timings: Timings,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Written {
    pub(crate) steps_written: u64,
    pub(crate) rows: u64,
    pub(crate) failed_rows: u64,
    pub(crate) audio_hours: f64,
    pub(crate) bytes: u64,
    /// In writing and syncing, on all ranks.
    pub(crate) write_seconds: f64,
}

impl Written {
    fn add(&mut self, other: Self) {
        self.steps_written += other.steps_written;
        self.rows += other.rows;
        self.failed_rows += other.failed_rows;
        self.audio_hours += other.audio_hours;
        self.bytes += other.bytes;
        self.write_seconds += other.write_seconds;
    }
}

/// The blueprint has no `cache_dir`.
pub(crate) fn warm(blueprint: Arc<dyn Blueprint>, group: &Group, options: &WarmOptions) -> Result<Warming> {
    let start = Instant::now();
    group.expect_same(
        "the options of warm",
        format_args!("{} epochs, overwrite {}", options.epochs, options.overwrite),
    )?;
    let (dataset, kept) = (Dataset::open(blueprint, group)?, Some(options.cache).filter(|_| !options.overwrite));
    let dataset = Arc::clone(&dataset.storage).run(|| dataset.as_cached_in(kept, group))?;
    let warming = dataset.storage.run(|| warm_epochs(&dataset, group, options))?;
    Ok(Warming { seconds: start.elapsed().as_secs_f64(), ..warming })
}

fn warm_epochs(dataset: &Arc<Dataset>, group: &Group, options: &WarmOptions) -> Result<Warming> {
    let cache = options.cache;
    let mut bad_rows = group.agree(TASK, BadRows::new(dataset, group.rank() == 0))?;
    group.expect_shared_folder(cache)?;
    let busy = || Error::file(cache, "another job is warming this cache; wait for it to finish, or use another folder");
    let lock = (group.rank() == 0).then(|| FileLock::try_take(cache, "")?.ok_or_else(busy));
    let _lock = group.agree(TASK, lock.transpose())?;
    let origin = dataset.origin(group.on_root(TASK, || choose_batch_ranks(dataset, group.size(), options))?);
    let copy_indexes = |of: &Dataset, to: &Path| of.indexer.copy_indexes(&of.catalog.indexes, to);
    group.on_root(TASK, || {
        copy_indexes(dataset, cache)?;
        dataset.noise.as_ref().map_or(Ok(()), |noise| copy_indexes(noise.dataset(), &noise_cache(cache)))
    })?;

    let mut total = Warming { epochs: options.epochs, batch_ranks: origin.batch_ranks, ..Default::default() };
    for epoch in 1..=options.epochs {
        let job = EpochJob {
            dataset: Arc::clone(dataset),
            folder: EpochFolder::new(cache, epoch),
            origin: origin.clone(),
            epoch,
            overwrite: options.overwrite,
        };
        bad_rows = Arc::new(job).run(group, bad_rows, &mut total)?;
    }
    if let (0, Some(leftover)) =
        (group.rank(), survey(cache, dataset).ok().and_then(|(_, stale)| stale.into_iter().next()))
    {
        warn(leftover);
    }
    let timings = group.all_gather(&dataset.timings())?.into_iter().fold(Timings::default(), Timings::plus);
    Ok(Warming { timings, ..total })
}

/// Also refuses stale epochs, before anything is written.
fn choose_batch_ranks(dataset: &Dataset, ranks: usize, options: &WarmOptions) -> Result<usize> {
    let batch_ranks = dataset.job.common.batch_ranks.or(survey(options.cache, dataset)?.0).unwrap_or(ranks);
    for &epoch in EpochFolder::epochs(options.cache)?.range(1..=options.epochs).filter(|_| !options.overwrite) {
        let folder = EpochFolder::new(options.cache, epoch);
        if let Holding::Stale(reason) = Holding::exactly(&folder, &dataset.origin(batch_ranks))? {
            return Err(stale(&folder, &reason));
        }
    }
    Ok(batch_ranks)
}

/// What an epoch's folder has already.
#[derive(Clone, Serialize, Deserialize)]
struct Found {
    present: BTreeSet<u64>,
    /// Those that need no look. The files of an unfinished epoch may never have reached the disk.
    trusted: BTreeSet<u64>,
    steps: u64,
}

struct EpochJob {
    dataset: Arc<Dataset>,
    folder: EpochFolder,
    origin: Origin,
    epoch: u64,
    overwrite: bool,
}

impl EpochJob {
    fn run(self: Arc<Self>, group: &Group, mut bad_rows: BadRows, total: &mut Warming) -> Result<BadRows> {
        let (rank, ranks, job) = (group.rank(), group.size(), Arc::clone(&self));
        let found = group
            .supervise(Status::new(TASK, 0), move |progress| (rank == 0).then(|| job.prepare(progress)).transpose())?;
        let Some(found) = group.broadcast(found, 0)? else { return Ok(bad_rows) };
        total.steps += found.steps;
        let steps = found.steps;
        let to_do: Vec<u64> = (0..steps).filter(|step| !found.trusted.contains(step)).collect();
        let own: BTreeSet<u64> = to_do.iter().copied().skip(rank).step_by(ranks).collect();
        let (task, job) = (format!("epoch {}", self.epoch), Arc::clone(&self));
        let (written, mut bad_rows) = group.supervise(Status::new(&task, to_do.len() as u64), move |progress| {
            let missing = job.without_sound_files(&own, &found.present, progress)?;
            let (mut written, syncing) = (job.write(&missing, ranks, &mut bad_rows, progress)?, Instant::now());
            job.folder.sync(own.into_iter(), progress)?;
            written.0.write_seconds += syncing.elapsed().as_secs_f64();
            Ok((written, bad_rows))
        })?;

        let own = (written, bad_rows.failed.rows(), bad_rows.first_failures());
        let mut with_failures = BTreeSet::new();
        for ((written, steps), failed, first) in group.all_gather(&own)? {
            bad_rows.merge(failed, first);
            with_failures.extend(steps);
            total.written.add(written);
        }
        group.agree(&task, bad_rows.check())?;
        if !to_do.is_empty() {
            let finish = || self.folder.write_side_file(Some(&self.origin), Some(steps), with_failures);
            group.on_root("finishing an epoch", finish)?;
        }
        Ok(bad_rows)
    }

    /// Anything but this recipe's own files is cleared; by now that is known to be allowed.
    fn prepare(&self, progress: &Progress) -> Result<Found> {
        let steps = match Holding::exactly(&self.folder, &self.origin) {
            Ok(Holding::Ours { steps, .. }) => self.folder.remove_temporary_files().map(|()| steps)?,
            Err(error @ Error::Io { .. }) => return Err(error),
            _ => self.folder.begin(Some(&self.origin), progress).map(|()| None)?,
        };
        let planned = self.dataset.schedule.count(self.epoch, self.origin.batch_ranks)?;
        let (present, mut trusted) = (self.folder.steps()?, BTreeSet::new());
        if let Some(side) = self.folder.side_file()?.filter(|_| steps == Some(planned) && !self.overwrite) {
            trusted = &present - &side.steps_with_failed_rows;
        }
        if steps.is_some() && (0..planned).any(|step| !trusted.contains(&step)) {
            // No file changes under a mark that calls it complete.
            self.folder.write_side_file(Some(&self.origin), None, BTreeSet::new())?;
        }
        Ok(Found { present, trusted, steps: planned })
    }

    fn plan(&self) -> Result<impl Iterator<Item = (u64, Box<dyn Step>)>> {
        Ok((0..).zip(self.dataset.schedule.steps(self.epoch, self.origin.batch_ranks, 0)?))
    }

    /// Those of `steps` whose file is missing or damaged, or holds a failed row, which gets another try.
    fn without_sound_files(
        &self,
        steps: &BTreeSet<u64>,
        present: &BTreeSet<u64>,
        progress: &Progress,
    ) -> Result<BTreeSet<u64>> {
        let (mut missing, threads) = (steps.clone(), self.dataset.threads);
        if steps.is_disjoint(present) {
            return Ok(missing);
        }
        let checks =
            self.plan()?.filter(|(step, _)| steps.contains(step) && present.contains(step)).map(|(step, rows)| {
                let (path, job) = (self.folder.batch_path(step), Arc::clone(&self.dataset.job));
                move |_: &mut ()| {
                    let all_loaded = |items: Vec<Loaded>| items.iter().all(|item| matches!(item, Loaded::Item(_)));
                    Ok(read_items(&job, &path, rows.len(), 0..rows.len()).is_ok_and(all_loaded).then_some(step))
                }
            });
        for sound in Workers::new(threads)?.in_order(2 * threads, checks) {
            progress.advance(sound?.is_some_and(|step| missing.remove(&step)).into())?;
        }
        Ok(missing)
    }

    /// Also returns the steps in which a row failed.
    ///
    /// Rows stream from the workers into the files, so memory does not grow with the global batch.
    fn write(
        &self,
        steps: &BTreeSet<u64>,
        ranks: usize,
        bad_rows: &mut BadRows,
        progress: &Progress,
    ) -> Result<(Written, BTreeSet<u64>)> {
        let own = self.plan()?.filter(|(step, _)| steps.contains(step)).take(steps.len());
        let jobs = own.flat_map(|(step, rows)| {
            let last = rows.len() - 1;
            rows.picks(0..last + 1).into_iter().enumerate().map(move |(place, pick)| {
                let dataset = Arc::clone(&self.dataset);
                move |scratch: &mut Scratch| {
                    let loaded = dataset.load(&pick, None, scratch)?;
                    let failure = match &loaded {
                        Loaded::Item(_) => None,
                        Loaded::Failed { cause, .. } => Some(cause.clone()),
                    };
                    let names = dataset.job.output_names();
                    let item = dataset.clock.job(Stage::Collate, || EncodedItem::new(loaded.into_stored(names)))?;
                    Ok((step, place, place == last, pick, failure, item))
                }
            })
        });
        let (workers, mut written, mut open) = (Workers::new(self.dataset.threads)?, Written::default(), None);
        let (mut with_failures, mut asked) = (BTreeSet::new(), Instant::now());
        for encoded in
            workers.in_growing_order(|| (16 * self.dataset.threads).max(self.dataset.storage.rows_ahead()), jobs)
        {
            self.dataset.clock.waited_since(asked);
            let writing = Instant::now();
            let (step, place, ends_step, pick, failure, item) = encoded?;
            match failure {
                None => {
                    let (job, record) = (&self.dataset.job, self.dataset.catalog.record(pick.row));
                    let samples = job.transforms.len(record.samples.into(), pick.speed);
                    written.audio_hours += samples as f64 / f64::from(job.sample_rate) / 3600.0;
                }
                Some(cause) => {
                    bad_rows.record_own(pick.row, &cause, Draw { epoch: self.epoch, step, place }, ranks)?;
                    written.failed_rows += 1;
                    with_failures.insert(step);
                }
            }
            let mut file = open.take().map_or_else(|| BatchFileWriter::create(&self.folder.batch_path(step)), Ok)?;
            file.add(&item)?;
            written.rows += 1;
            if ends_step {
                written.bytes += file.commit()?;
                written.steps_written += 1;
            } else {
                open = Some(file);
            }
            progress.advance(ends_step.into())?;
            asked = Instant::now();
            written.write_seconds += (asked - writing).as_secs_f64();
        }
        Ok((written, with_failures))
    }
}
