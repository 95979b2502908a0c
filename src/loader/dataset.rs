//! A job with its index open: everything about it that does not change as it runs.

use std::sync::Arc;

use bytes::Bytes;

use super::catalog::Catalog;
use super::filter::RowCounts;
use super::index::{IndexFile, Indexer};
use super::job::Job;
use super::record::Record;
use super::rows::Scratch;
use super::schedule::Schedule;
use crate::cache::Origin;
use crate::digest::{digest, hex};
use crate::error::{Error, Result};
use crate::io::Storage;
use crate::plan::RowRef;
use crate::rng::Stream;
use crate::timing::{Clock, Timings};

/// What noise is drawn from.
pub(super) trait NoiseSource: Send + Sync {
    fn dataset(&self) -> &Dataset;

    /// One of its rows, and `len` samples of each channel from that. An error ends the job.
    fn stretch(&self, len: usize, stream: &mut Stream, scratch: &mut Scratch) -> Result<(RowRef, Vec<f32>)>;
}

pub(crate) struct Dataset {
    pub(crate) job: Arc<Job>,
    pub(super) indexer: Arc<Indexer>,
    pub(super) catalog: Arc<Catalog>,
    pub(crate) schedule: Box<dyn Schedule>,
    pub(super) noise: Option<Box<dyn NoiseSource>>,
    /// Of all sources.
    pub(super) counts: RowCounts,
    pub(super) threads: usize,
    pub(crate) clock: Clock,
    /// Whatever reads for it runs in this.
    pub(super) storage: Arc<Storage>,
    /// A digest of the data, a dash, and a digest of the settings that shape the plan and the random transforms.
    pub(crate) fingerprint: String,
    /// The same without the masks, which a cache does not hold.
    pub(super) unmasked_fingerprint: String,
    /// Where this has only the rows that the first release kept: the same with all that are kept now.
    pub(super) present: Option<Arc<Dataset>>,
}

impl Dataset {
    /// Each source's name without its folder, and a digest of its rows.
    pub(super) fn source_digests(&self) -> impl Iterator<Item = (String, String)> {
        self.job.sources.iter().map(|source| {
            let name = source.name.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
            (name.into(), hex(&digest(self.catalog.indexes[source.tables.clone()].iter().map(IndexFile::digest))))
        })
    }

    /// What a cache of these batches says about itself. Its fingerprint also covers the items' content.
    pub(super) fn origin(&self, batch_ranks: usize) -> Origin {
        let fingerprint = format!("{}-{}", self.unmasked_fingerprint, hex(&digest([&self.job.item_settings])));
        Origin { fingerprint, batch_ranks, dtype: self.job.dtype.clone() }
    }

    pub(super) fn timings(&self) -> Timings {
        self.storage.counted(self.clock.timings())
    }

    pub(super) fn seconds(&self, record: &Record) -> f64 {
        f64::from(record.samples) / f64::from(self.job.sample_rate)
    }

    /// An error that names the row.
    pub(super) fn blame(&self, row: RowRef, cause: impl std::fmt::Display) -> Error {
        Error::line(&self.job.tables[row.source as usize].path, self.catalog.record(row).line.into(), cause)
    }

    /// The row's manifest and line.
    pub(super) fn place_of(&self, row: RowRef) -> String {
        format!("{}:{}", self.job.tables[row.source as usize].path.display(), self.catalog.record(row).line)
    }

    pub(super) fn read_line(&self, row: RowRef, scratch: &mut Scratch) -> Result<Bytes> {
        self.indexer.read_line(row.source as usize, self.catalog.record(row), scratch)
    }
}
