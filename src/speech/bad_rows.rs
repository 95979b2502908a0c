//! Counting and reporting the rows that cannot be used, and ending the job when they are too many.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::dataset::Dataset;
use super::filter::RowCounts;
use super::recipe::{Mix, OnBadRow, Recipe};
use super::rows::Scratch;
use crate::error::{Error, Result, warn};
use crate::plan::RowRef;

/// So many never end a job, however small its data.
const ALWAYS_TOLERATED: u64 = 10;
/// Each up to this many gets a warning; after that, each time that their number doubles.
const NAMED: usize = 8;

pub(super) struct BadRows {
    dataset: Arc<Dataset>,
    /// Rows that the index kept, and that then failed to load.
    failed: BTreeSet<RowRef>,
    first_failure: Option<(RowRef, String)>,
    /// An epoch, and those of the rows that failed in this rank's slices of it.
    own: (u64, BTreeSet<RowRef>),
}

/// Whether `bad` of so many `rows` end the job.
pub(super) fn are_too_many(recipe: &Recipe, bad: u64, rows: u64) -> bool {
    match recipe.on_bad_row {
        OnBadRow::Fail => bad > 0,
        OnBadRow::Skip => bad > ALWAYS_TOLERATED && bad as f64 > recipe.max_bad_fraction * rows as f64,
    }
}

/// The first `most` rows that were found bad when they were indexed, each as its error.
pub(super) fn found_by_index(dataset: &Dataset, most: usize) -> Result<Vec<Error>> {
    let (mut errors, mut scratch) = (Vec::new(), Scratch::default());
    let wanted = most.min(dataset.counts.bad() as usize);
    for (source, index) in dataset.indexes.iter().enumerate() {
        let bad = (0..).zip(index.records()).filter(|(_, record)| record.defect().is_some());
        for (row, record) in bad.take(wanted - errors.len()) {
            let cause = dataset.sources.diagnose(source, record, &mut scratch)?;
            let cause = cause.unwrap_or_else(|| {
                let index = dataset.sources.index_paths[source].display();
                Error::invalid(format!(
                    "its audio could not be read when it was indexed; deleting {index} brings the row in, and makes \
                     caches and saved states stale"
                ))
            });
            errors.push(dataset.blame(RowRef { source: source as u32, row }, cause));
        }
    }
    Ok(errors)
}

impl BadRows {
    /// Applies the recipe's rule to what the index found. With `report`, warns of those rows.
    pub(super) fn new(dataset: &Arc<Dataset>, report: bool) -> Result<Self> {
        let ledger = Self {
            dataset: Arc::clone(dataset),
            failed: BTreeSet::new(),
            first_failure: None,
            own: Default::default(),
        };
        ledger.check()?;
        let counts = &dataset.counts;
        if report && counts.bad() > 0 {
            found_by_index(dataset, NAMED)?.iter().for_each(|error| warn(format_args!("skipping {error}")));
            warn(format_args!("{} of {} rows are bad, and are skipped", counts.bad(), counts.total()));
        }
        Ok(ledger)
    }

    pub(super) fn counts(&self) -> RowCounts {
        let (counts, failed) = (&self.dataset.counts, self.failed.len() as u64);
        RowCounts { kept: counts.kept.saturating_sub(failed), bad_audio: counts.bad_audio + failed, ..counts.clone() }
    }

    pub(super) fn failed(&self) -> impl Iterator<Item = RowRef> {
        self.failed.iter().copied()
    }

    pub(super) fn first_failure(&self) -> Option<(RowRef, String)> {
        self.first_failure.clone()
    }

    /// Notes a row that failed to load. Each counts once, however often it comes up.
    pub(super) fn record(&mut self, row: RowRef, cause: &str) -> Result<()> {
        if self.dataset.recipe.on_bad_row == OnBadRow::Fail {
            return Err(self.dataset.blame(row, cause));
        }
        self.first_failure.get_or_insert_with(|| (row, cause.into()));
        if self.failed.insert(row) {
            match self.failed.len() {
                ..=NAMED => warn(format_args!("skipping {}", self.dataset.blame(row, cause))),
                count if count.is_power_of_two() => {
                    warn(format_args!("{count} rows have failed to load, lately {}", self.dataset.blame(row, cause)));
                }
                _ => {}
            }
        }
        self.check()
    }

    /// The same for a row of this rank's own slice. The other ranks' failures are not known here, so this rank's are
    /// also held against its share of the epoch.
    pub(super) fn record_own(&mut self, row: RowRef, cause: &str, epoch: u64, ranks: usize) -> Result<()> {
        self.record(row, cause)?;
        if self.own.0 != epoch {
            self.own = (epoch, BTreeSet::new());
        }
        self.own.1.insert(row);
        let (recipe, sizes) =
            (&self.dataset.recipe, self.dataset.indexes.iter().map(|index| index.records().len() as u64));
        let in_epoch = match recipe.mix {
            Mix::RoundRobin => sizes.len() as u64 * sizes.max().unwrap_or(0),
            _ => sizes.sum(),
        };
        match (self.own.1.len() as u64, in_epoch.div_ceil(ranks as u64)) {
            (bad, rows) if are_too_many(recipe, bad, rows) => {
                Err(Error::TooManyBadRows { bad, rows, first: Box::new(self.first()) })
            }
            _ => Ok(()),
        }
    }

    /// Adds the rows that failed on other ranks, and have been reported there.
    pub(super) fn merge(&mut self, rows: Vec<RowRef>, first: Option<(RowRef, String)>) {
        self.failed.extend(rows);
        self.first_failure = self.first_failure.take().into_iter().chain(first).min();
    }

    pub(super) fn check(&self) -> Result<()> {
        let (counts, recipe) = (self.counts(), &self.dataset.recipe);
        let (bad, rows) = (counts.bad(), counts.total());
        match recipe.on_bad_row {
            OnBadRow::Fail if bad > 0 => Err(self.first()),
            _ if counts.kept == 0 => Err(self.no_row_left()),
            _ if are_too_many(recipe, bad, rows) => {
                Err(Error::TooManyBadRows { bad, rows, first: Box::new(self.first()) })
            }
            _ => Ok(()),
        }
    }

    pub(super) fn no_row_left(&self) -> Error {
        let counts = self.counts();
        let RowCounts { audio_too_short, audio_too_long, text_too_long, units_too_long, .. } = counts;
        let first = if counts.bad() > 0 { format!("; the first bad one is {}", self.first()) } else { String::new() };
        Error::invalid(format!(
            "no row is left: of {}, {} are bad, {audio_too_short} have too little audio, {audio_too_long} too much \
             audio, {text_too_long} too much text and {units_too_long} too many units{first}",
            counts.total(),
            counts.bad(),
        ))
    }

    /// There is a bad row.
    fn first(&self) -> Error {
        match (found_by_index(&self.dataset, 1).map(|mut errors| errors.pop()), &self.first_failure) {
            (Ok(Some(error)) | Err(error), _) => error,
            (_, Some((row, cause))) => self.dataset.blame(*row, cause),
            _ => Error::invalid("not known"),
        }
    }
}
