//! The rows that a job leaves out, with their locations.

use std::path::PathBuf;

use serde::Serialize;

use super::dataset::Dataset;
use crate::plan::RowRef;

/// A row that is in no batch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct SkippedRow {
    /// Its manifest, folder or shard.
    pub manifest: PathBuf,
    /// Its line there, counted from 1; in a folder or a shard, its place among the rows.
    pub line: u64,
    /// The field of [`RowCounts`](super::RowCounts) that counts it, such as `bad_audio`.
    pub reason: &'static str,
}

impl Dataset {
    pub(super) fn skipped(&self, row: RowRef, reason: &'static str) -> SkippedRow {
        let manifest = self.job.tables[row.source as usize].path.clone();
        SkippedRow { manifest, line: self.catalog.record(row).line.into(), reason }
    }

    /// Those that the index shows, in order.
    pub(super) fn skipped_rows(&self) -> impl Iterator<Item = SkippedRow> {
        let rows = self.catalog.rows(0..self.catalog.tables());
        rows.filter_map(|(row, record)| Some(self.skipped(row, self.catalog.limits.judge(record).reason()?)))
    }
}
