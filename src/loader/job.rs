//! What a front asks of the engine.

use std::ops::{Range, RangeInclusive};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::catalog::Catalog;
use super::filter::Limits;
use super::folders::Folders;
use super::policy::Policy;
use super::record::{Defect, Record};
use super::schedule::Schedule;
use crate::audio::{AudioReader, Downmix};
use crate::error::{Error, Result};
use crate::io::map_reads;
use crate::output::{Maker, Transforms};
use crate::progress::Progress;
use crate::table::{Cell, Opening, Row, Shard, Table};

pub(crate) type Checked<T> = Result<T, (Defect, Error)>;

/// A front's settings.
pub(crate) trait Blueprint: Send + Sync {
    fn num_threads(&self) -> Option<usize>;

    /// Checks the settings, and opens the tables. It does not communicate.
    fn job(&self, rank: usize, threads: usize, progress: &Progress) -> Result<Job>;
}

/// The settings that mean the same to every front.
pub(crate) struct Common {
    pub(crate) policy: Policy,
    pub(crate) batch_ranks: Option<usize>,
    pub(crate) micro_batches: usize,
    pub(crate) prefetch_batches: usize,
    pub(crate) folders: Folders,
}

/// Tables that are mixed, counted and reported as one: a manifest, or the shards of a corpus.
pub(crate) struct Source {
    pub(crate) name: String,
    pub(crate) tables: Range<usize>,
    /// As the user stated it.
    pub(crate) weight: Option<f64>,
}

impl Source {
    /// The user asked for a share of it, so it has to have rows.
    pub(super) fn is_weighted(&self) -> bool {
        self.weight.is_some_and(|weight| weight > 0.0)
    }

    /// No step holds its rows, so no limit of its own applies to them.
    pub(super) fn is_unused(&self) -> bool {
        self.weight == Some(0.0)
    }
}

pub(crate) struct Job {
    pub(crate) common: Common,
    pub(crate) tables: Vec<Table>,
    pub(crate) sources: Vec<Source>,
    pub(crate) sample_rate: u32,
    pub(crate) downmix: Downmix,
    pub(crate) limits: Limits,
    pub(crate) outputs: Vec<(String, Box<dyn Maker>)>,
    /// Those of a row's cells.
    pub(crate) cell_names: Vec<String>,
    pub(crate) transforms: Transforms,
    /// The corpus that `transforms` draws noise from.
    pub(crate) noise: Option<Arc<dyn Blueprint>>,
    /// What a clip's length depends on, beside its table.
    pub(crate) clip_settings: String,
    /// What a row's tokens and lengths depend on, beside its table.
    pub(crate) row_settings: String,
    /// What a cached item's values depend on.
    pub(crate) item_settings: String,
    /// Of the features, for a cache's side file.
    pub(crate) dtype: String,
    /// The keys that shape the plan, with their values, so that an error can say which has changed.
    pub(crate) plan_keys: Vec<(&'static str, String)>,
    pub(crate) rules: Box<dyn Rules>,
}

impl Job {
    pub(crate) fn source_of(&self, table: u32) -> usize {
        self.sources.partition_point(|source| source.tables.end <= table as usize)
    }

    pub(crate) fn channels(&self) -> usize {
        self.downmix.channels()
    }
}

/// The lengths that all of these outputs take.
pub(crate) fn fitting(outputs: &[(String, Box<dyn Maker>)]) -> RangeInclusive<u64> {
    let ranges = outputs.iter().map(|(_, maker)| maker.samples());
    ranges.fold(1..=u64::MAX, |all, one| *all.start().max(one.start())..=*all.end().min(one.end()))
}

/// Where `cache` keeps what it has of the noise corpus, which is its indexes.
pub(crate) fn noise_cache(cache: &Path) -> PathBuf {
    cache.join("index/noise")
}

/// Where the fronts differ.
pub(crate) trait Rules: std::any::Any + Send + Sync {
    /// A row's lengths in text tokens and in units. `former` is given what only the first release found wrong.
    fn count_tokens(&self, job: &Job, cells: &[Cell], former: &mut Option<Defect>) -> Checked<[u32; 2]>;

    /// The row's samples, held to the length that the plan took them to have. An error makes a bad row.
    fn read<'a>(
        &self,
        job: &Job,
        table: &Table,
        row: &Row,
        record: &Record,
        audio: &'a mut AudioReader,
    ) -> Result<std::borrow::Cow<'a, [f32]>>;

    /// What a row fills of the audio, text and unit tensors, or 0 for one that a batch lacks.
    fn widths(&self, record: &Record) -> [u64; 3];

    fn schedule(&self, job: &Job, catalog: &Arc<Catalog>) -> Result<Box<dyn Schedule>>;
}

/// Each rank starts at a shard of its own, so that ranks which share an index folder share out the listing.
pub(crate) fn open_tables(shards: &[Shard], opening: &Opening, rank: usize, threads: usize) -> Result<Vec<Table>> {
    let first = rank.saturating_mul(threads) % shards.len().max(1);
    let open =
        |turn: usize| opening.progress.advance(0).and_then(|()| shards[(first + turn) % shards.len()].open(opening));
    let mut tables = map_reads((threads, 1), shards.len(), open)?;
    tables.rotate_right(first);
    Ok(tables)
}
