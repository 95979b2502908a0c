//! Replaying a cache: each rank reads its slice of each file.

use std::fmt;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use super::batch_file::{BatchFile, DEFAULT_RETRY, retry};
use super::column::{Column, Columns};
use super::epoch::EpochFolder;
use crate::comm::Group;
use crate::error::{Error, Result, warn};
use crate::io::{Storage, is_url, locate_folder, mended};
use crate::plan::slice;
use crate::timing::{Clock, Stage, Timings, in_stage};
use crate::workers::{Pending, Prefetch, Workers};

/// The batches that slow storage is given a start of.
const MOST_AHEAD: usize = 32;

/// How a [`CachedBatchLoader`] reads.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ReplayOptions {
    /// Items for each rank, from the start of each file, as in AudioCraft. The default splits each whole file evenly.
    pub batch_size: Option<usize>,
    /// The fewest steps that an epoch may have: 1.
    pub min_length: u64,
    /// Reading threads. The default is this rank's cores.
    pub threads: Option<usize>,
    /// Batches read ahead. The default is two for each thread, or up to 32 where storage is slow.
    pub prefetch: Option<usize>,
    /// How long to retry a file that should be there and cannot be read: 10 seconds.
    pub retry: Duration,
}

impl Default for ReplayOptions {
    fn default() -> Self {
        Self { batch_size: None, min_length: 1, threads: None, prefetch: None, retry: DEFAULT_RETRY }
    }
}

/// This rank's part of one step.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct CachedBatch {
    /// What was given to [`save`](super::CachedBatchWriter::save), for this rank's items.
    pub columns: Vec<Column>,
    /// The step within its epoch, from 0.
    pub step: u64,
    /// The file had no item left for this rank, which got a copy of the first. Leave it out of losses and metrics.
    pub is_filler: bool,
}

/// Replays what [`CachedBatchWriter`](super::CachedBatchWriter), `rankwise warm` or AudioCraft wrote, on any rank count.
#[derive(Debug)]
pub struct CachedBatchLoader {
    cache: PathBuf,
    group: Group,
    options: ReplayOptions,
    epoch: Option<Arc<Epoch>>,
    clock: Arc<Clock>,
    storage: Arc<Storage>,
}

#[derive(Debug)]
struct Epoch {
    folder: EpochFolder,
    steps: u64,
    rank: usize,
    ranks: usize,
    batch_size: Option<usize>,
    unused_items_warning: Once,
    clock: Arc<Clock>,
    storage: Arc<Storage>,
}

impl CachedBatchLoader {
    /// A loader for the cache in `folder`. It reads nothing before [`start_epoch`](Self::start_epoch).
    pub fn new(folder: impl Into<PathBuf>, group: &Group, options: &ReplayOptions) -> Result<Self> {
        if options.batch_size == Some(0) {
            return Err(Error::mismatch("batch_size", "at least 1", 0));
        }
        let (folder, storage) = (mended(&folder.into()), group.new_storage()?);
        Ok(Self {
            cache: if is_url(&folder) { storage.run(|| locate_folder(&folder))? } else { folder },
            storage,
            group: group.clone(),
            options: options.clone(),
            epoch: None,
            clock: Arc::default(),
        })
    }

    /// Picks the epoch. This is a collective where the group is connected: ranks agree on the length, so that they
    /// take the same steps even while the epoch is being written.
    pub fn start_epoch(&mut self, epoch: u64) -> Result<()> {
        let (folder, group) = (EpochFolder::new(&self.cache, epoch), self.group.or_alone());
        self.epoch = None;
        let operation = format!("opening epoch {epoch} of a cache");
        let shared = folder.clone();
        let steps = group.agree(&operation, self.storage.run_watched(move || shared.promised_steps()))?;
        let steps = group.all_gather_as(&operation, Ok(&steps))?.into_iter().fold(self.options.min_length, u64::max);
        let (rank, ranks, batch_size) = (self.group.rank(), self.group.size(), self.options.batch_size);
        let (unused_items_warning, clock, storage) = (Once::new(), Arc::clone(&self.clock), Arc::clone(&self.storage));
        self.epoch =
            Some(Arc::new(Epoch { folder, steps, rank, ranks, batch_size, unused_items_warning, clock, storage }));
        Ok(())
    }

    /// The steps in the epoch.
    pub fn steps(&self) -> Result<u64> {
        self.epoch().map(|epoch| epoch.steps)
    }

    /// The epoch's batches, read ahead in the background.
    pub fn iter(&self) -> Result<CachedBatches> {
        self.iter_from(0)
    }

    /// The epoch's batches from `step` on. Earlier files are not opened.
    pub fn iter_from(&self, step: u64) -> Result<CachedBatches> {
        let epoch = Arc::clone(self.epoch()?);
        if step > epoch.steps {
            return Err(Error::mismatch("the step to resume at", format!("at most {}", epoch.steps), step));
        }
        self.storage.forget_reads();
        let threads = self.group.worker_threads(self.options.threads);
        Ok(CachedBatches {
            left: step..epoch.steps,
            epoch,
            workers: Workers::new(threads)?,
            threads,
            started: Prefetch::default(),
            ahead: self.options.prefetch,
            retry: self.options.retry,
        })
    }

    /// Where the time of all its iterators has gone.
    pub fn timings(&self) -> Timings {
        self.storage.counted(self.clock.timings())
    }

    fn epoch(&self) -> Result<&Arc<Epoch>> {
        self.epoch.as_ref().ok_or_else(|| Error::invalid("call start_epoch first"))
    }
}

impl Epoch {
    fn load(&self, step: u64) -> Result<CachedBatch> {
        self.clock.job(Stage::Decode, || self.load_untimed(step))
    }

    fn load_untimed(&self, step: u64) -> Result<CachedBatch> {
        let file = BatchFile::open(&self.folder.batch_path(step))?;
        let own = self.own_items(&file, step)?;
        let is_filler = own.is_empty();
        let own = if is_filler { 0..1 } else { own };
        let (mut columns, in_file) = (Columns::new(own.len(), file.bytes()), |cause| Error::file(file.path(), cause));
        for item in file.read(own) {
            let item = item?;
            in_stage(Stage::Collate, || columns.push(item)).map_err(in_file)?;
        }
        Ok(CachedBatch { columns: in_stage(Stage::Collate, || columns.finish()).map_err(in_file)?, step, is_filler })
    }

    fn own_items(&self, file: &BatchFile, step: u64) -> Result<Range<usize>> {
        let (items, ranks) = (file.items(), self.ranks);
        let Some(size) = self.batch_size else { return Ok(slice(items, self.rank, ranks)) };
        let needed = size.saturating_mul(ranks);
        if items > needed && self.rank == 0 {
            let path = file.path().display();
            let message = format!("{path} holds {items} items, and {ranks} ranks with batches of {size} use {needed}");
            self.unused_items_warning.call_once(|| warn(message));
        }
        match items >= needed {
            true => Ok(self.rank * size..(self.rank + 1) * size),
            // An epoch's last batch is often short.
            false if step > 0 && step + 1 == self.steps => Ok(slice(items, self.rank, ranks)),
            false => {
                let cause = format!("it holds {items} items, and {ranks} ranks with batches of {size} need {needed}");
                Err(Error::file(file.path(), cause))
            }
        }
    }
}

/// One epoch's batches, in order. It ends after an error. Dropping it stops its threads.
pub struct CachedBatches {
    epoch: Arc<Epoch>,
    workers: Workers,
    threads: usize,
    left: Range<u64>,
    /// The first steps of `left`.
    started: Prefetch<Pending<CachedBatch>>,
    ahead: Option<usize>,
    retry: Duration,
}

impl Iterator for CachedBatches {
    type Item = Result<CachedBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        let asked = Instant::now();
        if self.workers.is_inherited() {
            std::mem::forget(std::mem::take(&mut self.started));
            match Workers::new(self.threads) {
                Ok(workers) => self.workers = workers,
                Err(error) => return self.left.by_ref().last().map(|_| Err(error)),
            }
        }
        let step = self.left.clone().next()?;
        let batch = Arc::clone(&self.epoch.storage).run(|| {
            let ahead = self.ahead.unwrap_or((2 * self.threads).max(self.epoch.storage.rows_ahead().min(MOST_AHEAD)));
            let first = self.started.next(|started| {
                let step = self.left.clone().take(ahead.saturating_add(1)).nth(started.len())?;
                let epoch = Arc::clone(&self.epoch);
                Some(self.workers.submit(move |()| epoch.load(step)))
            });
            let first = first.map_or_else(|| self.epoch.load(step), Pending::wait);
            retry(self.retry, first, || self.epoch.load(step))
        });
        self.left.start += 1;
        if batch.is_err() {
            self.left.start = self.left.end;
        }
        self.epoch.clock.waited_since(asked);
        Some(batch)
    }
}

impl fmt::Debug for CachedBatches {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("CachedBatches").field("left", &self.left).finish_non_exhaustive()
    }
}
