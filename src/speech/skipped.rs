//! The rows that a recipe leaves out, with their locations.

use std::path::PathBuf;

use serde::Serialize;

use super::dataset::Dataset;
use crate::plan::RowRef;

/// A row that is in no batch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct SkippedRow {
    /// Its manifest.
    pub manifest: PathBuf,
    /// Its line there, counted from 1.
    pub line: u64,
    /// The field of [`RowCounts`](super::RowCounts) that counts it, such as `bad_audio`.
    pub reason: &'static str,
}

impl Dataset {
    pub(super) fn skipped(&self, row: RowRef, reason: &'static str) -> SkippedRow {
        let manifest = self.sources.manifests[row.source as usize].path.clone();
        SkippedRow { manifest, line: self.record(row).line.into(), reason }
    }

    /// Those that the index shows, in order.
    pub(super) fn skipped_rows(&self) -> impl Iterator<Item = SkippedRow> {
        (0..).zip(&self.indexes).flat_map(move |(source, index)| {
            let reasons =
                (0..).zip(index.records()).filter_map(|(row, record)| Some((row, self.limits.judge(record).reason()?)));
            reasons.map(move |(row, reason)| self.skipped(RowRef { source, row }, reason))
        })
    }
}
