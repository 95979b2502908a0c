//! A job with its index open: everything about it that does not change as it runs.

use std::sync::Arc;

use super::catalog::Catalog;
use super::filter::RowCounts;
use super::index::{IndexFile, Indexer, open_indexes};
use super::item::Loaded;
use super::job::{Blueprint, Job};
use super::record::Record;
use super::rows::Scratch;
use super::schedule::Schedule;
use crate::cache::Origin;
use crate::comm::{Group, Status};
use crate::digest::{digest, hex};
use crate::error::{Error, Result};
use crate::plan::RowRef;
use crate::timing::{Clock, Stage};

pub(crate) struct Dataset {
    pub(crate) job: Arc<Job>,
    pub(super) indexer: Arc<Indexer>,
    pub(super) catalog: Arc<Catalog>,
    pub(crate) schedule: Box<dyn Schedule>,
    /// Of all sources.
    pub(super) counts: RowCounts,
    pub(super) threads: usize,
    pub(crate) clock: Clock,
    /// A digest of the data, a dash, and a digest of the settings that shape the plan.
    pub(crate) fingerprint: String,
}

impl Dataset {
    /// A collective where `group` is connected.
    pub(super) fn open(blueprint: Arc<dyn Blueprint>, group: &Group) -> Result<Arc<Self>> {
        const TASK: &str = "reading the recipe";
        let (rank, threads, group) = (group.rank(), group.worker_threads(blueprint.num_threads()), group.or_alone());
        let job = group.supervise(Status::new(TASK, 0), move |progress| blueprint.job(rank, threads, progress))?;
        let job = Arc::new(job);
        let indexer = Arc::new(Indexer::new(&job));
        let indexes = open_indexes(&indexer, &group, threads)?;
        let data = hex(&digest(indexes.iter().map(IndexFile::digest)));
        let catalog =
            Arc::new(Catalog::new(indexes, job.limits, job.sources.iter().map(|source| source.tables.clone())));
        let schedule = group.agree(TASK, job.rules.schedule(&job, &catalog))?;
        let fingerprint = format!("{data}-{}", hex(&digest([schedule.settings()])));
        let (counts, clock) = (catalog.counts.iter().fold(RowCounts::default(), RowCounts::plus), Clock::default());
        let dataset = Self { job, indexer, catalog, schedule, counts, threads, clock, fingerprint };
        if let Err(error) = group.expect_same("the recipe's fingerprint", dataset.origin(0).fingerprint) {
            // Every rank is here, and all go on to find the source that differs, if one does.
            if matches!(error, Error::Mismatch { .. }) {
                dataset.name_differing_source(&group)?;
            }
            return Err(error);
        }
        group.expect_same("micro_batches", dataset.job.common.micro_batches)?;
        Ok(Arc::new(dataset))
    }

    fn name_differing_source(&self, group: &Group) -> Result<()> {
        let all = group.all_gather(&self.source_digests().collect::<Vec<_>>())?;
        for (rank, theirs) in all.iter().enumerate() {
            if let Some(((name, ours), (_, other))) = all[0].iter().zip(theirs).find(|(a, b)| a.1 != b.1) {
                let what = format!("the rows of {name} on rank {rank} (the file or its index differs)");
                return Err(Error::mismatch(what, format!("rank 0's {ours}"), other));
            }
        }
        Ok(())
    }

    /// Each source's name without its folder, and a digest of its rows.
    pub(super) fn source_digests(&self) -> impl Iterator<Item = (String, String)> {
        self.job.sources.iter().map(|source| {
            let name = source.name.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
            (name.into(), hex(&digest(self.catalog.indexes[source.tables.clone()].iter().map(IndexFile::digest))))
        })
    }

    /// What a cache of these batches says about itself. Its fingerprint also covers the items' content.
    pub(super) fn origin(&self, batch_ranks: usize) -> Origin {
        let fingerprint = format!("{}-{}", self.fingerprint, hex(&digest([&self.job.item_settings])));
        Origin { fingerprint, batch_ranks, dtype: self.job.dtype.clone() }
    }

    pub(super) fn seconds(&self, record: &Record) -> f64 {
        f64::from(record.samples) / f64::from(self.job.sample_rate)
    }

    /// An error that names the row.
    pub(super) fn blame(&self, row: RowRef, cause: impl std::fmt::Display) -> Error {
        Error::line(&self.job.tables[row.source as usize].path, self.catalog.record(row).line.into(), cause)
    }

    /// Fails only for what is not the row's fault.
    pub(super) fn load(&self, row: RowRef, scratch: &mut Scratch) -> Result<Loaded> {
        self.clock.job(Stage::Decode, || {
            let (table, record) = (row.source as usize, self.catalog.record(row));
            let line = self.indexer.read_line(table, record, scratch)?;
            self.job.load(&self.job.tables[table], &line, record, scratch).map_err(|cause| self.blame(row, cause))
        })
    }
}
