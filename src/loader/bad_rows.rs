//! Counting and reporting the rows that cannot be used, and ending the job when they are too many.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Arc, Mutex};

use super::dataset::Dataset;
use super::filter::RowCounts;
use super::policy::OnBadRow;
use super::rows::Scratch;
use crate::error::{Error, Result, warn};
use crate::plan::RowRef;
use crate::workers::lock;

/// Each up to this many gets a warning; after that, each time that their number doubles.
const NAMED: usize = 8;

/// Rows that the index kept, and that then failed to load.
#[derive(Clone, Default)]
pub(super) struct FailedRows(Arc<Mutex<BTreeSet<RowRef>>>);

impl FailedRows {
    pub(super) fn len(&self) -> u64 {
        lock(&self.0).len() as u64
    }

    pub(super) fn rows(&self) -> Vec<RowRef> {
        lock(&self.0).iter().copied().collect()
    }
}

/// Where a row came up.
#[derive(Clone, Copy)]
pub(super) struct Draw {
    pub(super) epoch: u64,
    pub(super) step: u64,
    pub(super) place: usize,
}

/// One source's failures.
#[derive(Clone, Default)]
struct Failures {
    rows: u64,
    first: Option<(RowRef, String)>,
    /// The steps and places that failed in this rank's share of the epoch. A row that is repeated costs each time.
    draws: BTreeSet<(u64, usize)>,
}

/// The limits hold for each source, since a small one may be a large share of every batch; and for all together.
pub(super) struct BadRows {
    dataset: Arc<Dataset>,
    pub(super) failed: FailedRows,
    /// By the source's place.
    failures: BTreeMap<usize, Failures>,
    /// What an epoch draws from each source.
    planned: Vec<u64>,
    epoch: u64,
}

/// The first `most` rows of `tables` that were found bad when they were indexed, each as its error.
pub(super) fn found_by_index(dataset: &Dataset, tables: Range<usize>, most: usize) -> Result<Vec<Error>> {
    let (mut errors, mut scratch) = (Vec::new(), Scratch::default());
    let bad = dataset.catalog.rows(tables).filter(|(_, record)| record.defect().is_some());
    for (row, record) in bad.take(most.min(dataset.counts.bad() as usize)) {
        let cause = dataset.indexer.diagnose(row.source as usize, record, &mut scratch)?.unwrap_or_else(|| {
            if dataset.present.as_ref().is_some_and(|present| present.catalog.record(row).defect().is_none()) {
                return Error::invalid("the release that wrote the state or the cache could not read it");
            }
            let index = dataset.indexer.paths[row.source as usize].display();
            Error::invalid(format!(
                "its audio could not be read when it was indexed; deleting {index} brings the row in, and makes caches \
                 and saved states stale"
            ))
        });
        errors.push(dataset.blame(row, cause));
    }
    Ok(errors)
}

impl BadRows {
    /// Applies the job's rule to what the index found. With `report`, warns of those rows.
    pub(super) fn new(dataset: &Arc<Dataset>, report: bool) -> Result<Self> {
        let (planned, failed) = (dataset.schedule.draws(), FailedRows::default());
        let ledger = Self { dataset: Arc::clone(dataset), failed, failures: BTreeMap::new(), planned, epoch: 0 };
        ledger.check()?;
        let sources = dataset.job.sources.iter().zip(&dataset.catalog.counts).enumerate();
        for (number, (place, (source, counts))) in sources.filter(|(_, (_, counts))| counts.kept == 0).enumerate() {
            let lost = || format!("no row of {} is kept: {}", source.name, ledger.reasons(counts, place..place + 1));
            if source.is_weighted() {
                return Err(Error::invalid(format!(
                    "{}; it has a weight, so fix its rows or remove it from the mix",
                    lost()
                )));
            } else if report && number < NAMED {
                warn(lost());
            } else if report && number == NAMED {
                warn("more manifests have no usable row; `rankwise inspect` shows them all");
            }
        }
        if let (true, copies @ 1..) = (report, dataset.schedule.unfit_copies()) {
            warn(format_args!(
                "{copies} copies of rows are left out, because augment.speed makes them too long or too short for an \
                 output"
            ));
        }
        let counts = &dataset.counts;
        if report && counts.bad() > 0 {
            let named = found_by_index(dataset, 0..dataset.catalog.tables(), NAMED)?;
            named.iter().for_each(|error| warn(format_args!("skipping {error}")));
            warn(format_args!(
                "{} of {} rows are bad, and are skipped; `rankwise inspect --skipped` lists them",
                counts.bad(),
                counts.total()
            ));
        }
        Ok(ledger)
    }

    /// The first row of each source that failed to load.
    pub(super) fn first_failures(&self) -> Vec<(RowRef, String)> {
        self.failures.values().filter_map(|failures| failures.first.clone()).collect()
    }

    fn of_source(&mut self, row: RowRef) -> &mut Failures {
        self.failures.entry(self.dataset.job.source_of(row.source)).or_default()
    }

    /// Whether the row had not failed before.
    fn insert(&mut self, row: RowRef) -> bool {
        let is_new = lock(&self.failed.0).insert(row);
        self.of_source(row).rows += u64::from(is_new);
        is_new
    }

    /// Notes a row that failed to load.
    pub(super) fn record(&mut self, row: RowRef, cause: &str) -> Result<()> {
        self.note(row, cause)?;
        self.check_all()?;
        self.check_source(self.dataset.job.source_of(row.source))
    }

    /// The same for a row of which only a window failed. Others may load, so it is no error if no sound row is left.
    pub(super) fn record_window(&mut self, row: RowRef, cause: &str) -> Result<()> {
        self.note(row, cause)?;
        self.check_source(self.dataset.job.source_of(row.source))
    }

    fn note(&mut self, row: RowRef, cause: &str) -> Result<()> {
        if self.dataset.job.common.policy.on_bad_row == OnBadRow::Fail {
            return Err(self.dataset.blame(row, cause));
        }
        self.of_source(row).first.get_or_insert_with(|| (row, cause.into()));
        if self.insert(row) {
            match self.failed.len() as usize {
                ..=NAMED => warn(format_args!("skipping {}", self.dataset.blame(row, cause))),
                count if count.is_power_of_two() => {
                    warn(format_args!(
                        "{count} rows have failed to load; the latest is {}",
                        self.dataset.blame(row, cause)
                    ));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// The same for a row of this rank's own share. The other ranks' failures are not known here, so this rank's are
    /// also held against its share of the epoch.
    pub(super) fn record_own(&mut self, row: RowRef, cause: &str, draw: Draw, ranks: usize) -> Result<()> {
        self.record(row, cause)?;
        if std::mem::replace(&mut self.epoch, draw.epoch) != draw.epoch {
            self.failures.values_mut().for_each(|failures| failures.draws.clear());
        }
        self.of_source(row).draws.insert((draw.step, draw.place));
        let source = self.dataset.job.source_of(row.source);
        [0..self.planned.len(), source..source + 1].into_iter().try_for_each(|sources| {
            let bad = self.failures.range(sources.clone()).map(|(_, failures)| failures.draws.len() as u64).sum();
            let share = self.planned[sources.clone()].iter().sum::<u64>().div_ceil(ranks as u64);
            self.bear(bad, share.max(bad), sources)
        })
    }

    /// Adds the rows that failed on other ranks, and have been reported there.
    pub(super) fn merge(&mut self, rows: Vec<RowRef>, firsts: Vec<(RowRef, String)>) {
        rows.into_iter().for_each(|row| _ = self.insert(row));
        for first in firsts {
            let known = &mut self.of_source(first.0).first;
            *known = known.take().into_iter().chain([first]).min();
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        self.check_all()?;
        (0..self.planned.len()).try_for_each(|source| self.check_source(source))
    }

    fn check_all(&self) -> Result<()> {
        let counts = self.dataset.counts.with_failures(self.failed.len());
        match self.dataset.job.common.policy.on_bad_row {
            OnBadRow::Fail if counts.bad() > 0 => Err(self.first(0..self.planned.len())),
            _ if counts.kept == 0 => Err(self.no_row_left()),
            _ => self.bear(counts.bad(), counts.total(), 0..self.planned.len()),
        }
    }

    fn check_source(&self, source: usize) -> Result<()> {
        if self.dataset.job.sources[source].is_unused() {
            return Ok(());
        }
        let failed = self.failures.get(&source).map_or(0, |failures| failures.rows);
        let counts = self.dataset.catalog.counts[source].with_failures(failed);
        self.bear(counts.bad(), counts.total(), source..source + 1)
    }

    fn bear(&self, bad: u64, rows: u64, sources: Range<usize>) -> Result<()> {
        match self.dataset.job.common.policy.are_too_many(bad, rows) {
            true => Err(Error::TooManyBadRows { bad, rows, first: Box::new(self.first(sources)) }),
            false => Ok(()),
        }
    }

    pub(super) fn no_row_left(&self) -> Error {
        let counts = self.dataset.counts.with_failures(self.failed.len());
        Error::invalid(format!("no row is left: {}", self.reasons(&counts, 0..self.planned.len())))
    }

    fn reasons(&self, counts: &RowCounts, sources: Range<usize>) -> String {
        if counts.total() == 0 {
            return "the data has no rows at all".into();
        }
        let mut text = format!("of {}", counts.total());
        let reasons = [
            (counts.bad(), "are bad"),
            (counts.audio_too_short, "have too little audio for min_seconds or for the features"),
            (counts.audio_too_long, "have too much audio (check the length limit, and that durations are in seconds)"),
            (counts.text_too_long, "have too much text"),
            (counts.units_too_long, "have too many units"),
        ];
        text.extend(reasons.iter().filter(|(rows, _)| *rows > 0).map(|(rows, reason)| format!(", {rows} {reason}")));
        text.extend((counts.bad() > 0).then(|| format!("; the first bad one is {}", self.first(sources))));
        if counts.bad_audio == counts.total() {
            text += "; if the audio is in another folder, set `root` (audio_root_dir in a SeamlessM4T recipe)";
        }
        text
    }

    /// Those sources have a bad row.
    fn first(&self, sources: Range<usize>) -> Error {
        let all = &self.dataset.job.sources;
        let tables = all[sources.start].tables.start..all[sources.end - 1].tables.end;
        let late = self.failures.range(sources).find_map(|(_, failures)| failures.first.as_ref());
        match (found_by_index(&self.dataset, tables, 1).map(|mut errors| errors.pop()), late) {
            (Ok(Some(error)) | Err(error), _) => error,
            (_, Some((row, cause))) => self.dataset.blame(*row, cause),
            _ => Error::invalid("not known"),
        }
    }
}
