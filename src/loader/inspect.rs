//! What a recipe would load, from its index and plan, and a try of each corpus's first row.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;

use super::bad_rows::{BadRows, found_by_index};
use super::dataset::Dataset;
use super::filter::RowCounts;
use super::item::Loaded;
use super::job::{Blueprint, Source};
use super::preview;
use super::record::Record;
use super::rows::Scratch;
use super::schedule::Share;
use super::skipped::SkippedRow;
use crate::comm::Group;
use crate::error::{Error, Result};
use crate::plan::RowRef;

const BAD_ROWS_SHOWN: usize = 20;
const MOST_TRIED: usize = 20;
const MOST_BINS: f64 = 16.0;

#[derive(Serialize)]
pub(crate) struct Inspection {
    pub(crate) manifests: Vec<ManifestReport>,
    pub(crate) total: ManifestReport,
    pub(crate) batch_ranks: usize,
    /// In the first epoch, as are the rows and the padding.
    pub(crate) steps: u64,
    pub(crate) rows_per_epoch: u64,
    /// The share of each kind of tensor that is padding.
    pub(crate) audio_padding: f64,
    pub(crate) text_padding: Option<f64>,
    pub(crate) unit_padding: Option<f64>,
    pub(crate) histogram: Vec<Bin>,
    /// The first few, or all.
    pub(crate) bad_rows: Vec<String>,
    /// Where a corpus states durations the index opens no audio, so a wrong `root` shows only here.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) first_rows_that_fail: Vec<String>,
    /// Every row that is left out, where that was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) skipped: Option<Vec<SkippedRow>>,
    /// The files of the rows that were saved, where that was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) saved: Option<Vec<PathBuf>>,
    /// Why a loader would refuse this data.
    #[serde(skip)]
    pub(crate) refusal: Option<Error>,
}

#[derive(Default, Serialize)]
pub(crate) struct ManifestReport {
    pub(crate) name: String,
    pub(crate) rows: u64,
    pub(crate) hours_kept: f64,
    #[serde(flatten)]
    pub(crate) counts: RowCounts,
}

/// The kept clips that last from the previous bin's seconds to this one's.
#[derive(Serialize)]
pub(crate) struct Bin {
    pub(crate) up_to_seconds: f64,
    pub(crate) rows: u64,
}

fn kept_seconds(dataset: &Dataset, tables: Range<usize>) -> impl Iterator<Item = f64> {
    let is_kept = |record: &&Record| dataset.catalog.keeps(record);
    dataset.catalog.rows(tables).map(|(_, record)| record).filter(is_kept).map(|record| dataset.seconds(record))
}

fn summarize(dataset: &Dataset, name: &str, tables: Range<usize>, counts: &RowCounts) -> ManifestReport {
    let hours_kept = kept_seconds(dataset, tables).fold(0.0, |hours, seconds| hours + seconds / 3600.0);
    ManifestReport { name: name.into(), rows: counts.total(), hours_kept, counts: counts.clone() }
}

fn histogram(dataset: &Dataset) -> Vec<Bin> {
    let kept = || kept_seconds(dataset, 0..dataset.catalog.tables());
    let longest = kept().fold(0.0, f64::max);
    let width = (longest / MOST_BINS).max(0.25).log2().ceil().exp2();
    let bin = |number| Bin { up_to_seconds: f64::from(number) * width, rows: 0 };
    let mut bins: Vec<Bin> = (1..=(longest / width).ceil() as u32).map(bin).collect();
    kept().for_each(|seconds| bins[(seconds / width).ceil() as usize - 1].rows += 1);
    bins
}

fn first_rows_that_fail(dataset: &Dataset) -> Vec<String> {
    let (catalog, mut scratch) = (&dataset.catalog, Scratch::default());
    let first = |source: &Source| catalog.rows(source.tables.clone()).find(|(_, record)| catalog.keeps(record));
    let failure = |(row, _)| match dataset.load(&RowRef::into(row), None, &mut scratch) {
        Ok(Loaded::Item(_)) => None,
        Ok(Loaded::Failed { cause, .. }) => Some(dataset.blame(row, cause).to_string()),
        Err(error) => Some(error.to_string()),
    };
    dataset.job.sources.iter().filter_map(first).take(MOST_TRIED).filter_map(failure).collect()
}

#[derive(Default)]
struct Epoch {
    steps: u64,
    rows: u64,
    /// Of the audio, text and unit tensors.
    used: [u64; 3],
    padded: [u64; 3],
}

fn first_epoch(dataset: &Dataset, batch_ranks: usize) -> Result<Epoch> {
    let (mut epoch, micro_batches) = (Epoch::default(), dataset.job.common.micro_batches);
    for step in dataset.schedule.steps(1, batch_ranks, 0)? {
        (epoch.steps, epoch.rows) = (epoch.steps + 1, epoch.rows + step.len() as u64);
        // Further ranks would have no row.
        let ranks = batch_ranks.min(step.len());
        for part in 0..ranks * micro_batches {
            let share = Share { rank: part / micro_batches, ranks, micro_batch: part % micro_batches, micro_batches };
            let (rows, mut longest) = (step.picks(dataset.schedule.places(step.len(), share)), [0; 3]);
            for pick in &rows {
                let mut widths = dataset.job.rules.widths(dataset.catalog.record(pick.row));
                widths[0] = dataset.job.transforms.len(widths[0], pick.speed);
                for (kind, width) in widths.into_iter().enumerate() {
                    (epoch.used[kind], longest[kind]) = (epoch.used[kind] + width, longest[kind].max(width));
                }
            }
            (0..3).for_each(|kind| epoch.padded[kind] += longest[kind] * rows.len() as u64);
        }
    }
    Ok(epoch)
}

pub(crate) fn inspect(
    blueprint: Arc<dyn Blueprint>,
    group: &Group,
    list_skipped: bool,
    save_in: Option<&Path>,
) -> Result<Inspection> {
    let dataset = Dataset::open(blueprint, group)?;
    dataset.storage.run(|| examine(Arc::clone(&dataset), group, list_skipped, save_in))
}

fn examine(dataset: Arc<Dataset>, group: &Group, list_skipped: bool, save_in: Option<&Path>) -> Result<Inspection> {
    let (batch_ranks, tables) = (dataset.job.common.batch_ranks.unwrap_or(group.size()), 0..dataset.catalog.tables());
    let refusal = BadRows::new(&dataset, false).err();
    // Data that is refused may have no plan, and its report is wanted most of all.
    let epoch =
        first_epoch(&dataset, batch_ranks).or_else(|error| refusal.as_ref().map(|_| Epoch::default()).ok_or(error))?;
    let padding = |kind: usize| {
        (epoch.padded[kind] > 0).then(|| (epoch.padded[kind] - epoch.used[kind]) as f64 / epoch.padded[kind] as f64)
    };
    let sources = dataset.job.sources.iter().zip(&dataset.catalog.counts);
    let bad_rows = found_by_index(&dataset, tables.clone(), if list_skipped { usize::MAX } else { BAD_ROWS_SHOWN })?;
    let saved = save_in
        .filter(|_| refusal.is_none())
        .map(|folder| group.on_root("saving rows", || preview::save(&dataset, batch_ranks, folder)));
    Ok(Inspection {
        saved: saved.transpose()?,
        manifests: sources
            .map(|(source, counts)| summarize(&dataset, &source.name, source.tables.clone(), counts))
            .collect(),
        total: summarize(&dataset, "total", tables, &dataset.counts),
        batch_ranks,
        steps: epoch.steps,
        rows_per_epoch: epoch.rows,
        audio_padding: padding(0).unwrap_or(0.0),
        text_padding: padding(1),
        unit_padding: padding(2),
        histogram: histogram(&dataset),
        bad_rows: bad_rows.iter().map(Error::to_string).collect(),
        first_rows_that_fail: if group.rank() == 0 { first_rows_that_fail(&dataset) } else { Vec::new() },
        skipped: list_skipped.then(|| dataset.skipped_rows().collect()),
        refusal,
    })
}
