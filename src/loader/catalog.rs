//! Every row's lengths, and whether it is kept.

use std::ops::Range;

use super::filter::{Limits, RowCounts, Verdict};
use super::index::IndexFile;
use super::record::Record;
use crate::plan::RowRef;

pub(crate) struct Catalog {
    /// One for each table.
    pub(super) indexes: Vec<IndexFile>,
    pub(crate) limits: Limits,
    /// One for each source.
    pub(crate) counts: Vec<RowCounts>,
}

impl Catalog {
    pub(super) fn new(indexes: Vec<IndexFile>, limits: Limits, sources: impl Iterator<Item = Range<usize>>) -> Self {
        let count = |tables: Range<usize>| {
            let mut counts = RowCounts::default();
            indexes[tables].iter().flat_map(IndexFile::records).for_each(|record| counts.count(limits.judge(record)));
            counts
        };
        Self { counts: sources.map(count).collect(), indexes, limits }
    }

    pub(crate) fn tables(&self) -> usize {
        self.indexes.len()
    }

    pub(crate) fn records(&self, table: usize) -> &[Record] {
        self.indexes[table].records()
    }

    pub(crate) fn record(&self, row: RowRef) -> &Record {
        &self.records(row.source as usize)[row.row as usize]
    }

    pub(crate) fn keeps(&self, record: &Record) -> bool {
        self.limits.judge(record) == Verdict::Kept
    }

    /// The rows of `tables`, in order.
    pub(super) fn rows(&self, tables: Range<usize>) -> impl Iterator<Item = (RowRef, &Record)> {
        tables.flat_map(move |table| {
            (0..).zip(self.records(table)).map(move |(row, record)| (RowRef { source: table as u32, row }, record))
        })
    }

    /// The rows that each source keeps.
    pub(crate) fn kept(&self) -> Vec<u64> {
        self.counts.iter().map(|counts| counts.kept).collect()
    }
}
