//! What a recipe would load, from its index and plan alone.

use serde::Serialize;

use super::bad_rows::{BadRows, found_by_index};
use super::dataset::Dataset;
use super::filter::{RowCounts, Verdict};
use super::index::Record;
use super::recipe::Recipe;
use crate::comm::Group;
use crate::error::{Error, Result};
use crate::plan::slice;
use crate::tensor::DType;

const BAD_ROWS_SHOWN: usize = 20;
const MOST_BINS: f64 = 16.0;

#[derive(Serialize)]
pub(crate) struct Inspection {
    pub(crate) manifests: Vec<ManifestReport>,
    pub(crate) total: ManifestReport,
    pub(crate) batch_ranks: usize,
    /// In epoch 1, as are the rows and the padding.
    pub(crate) steps: u64,
    pub(crate) rows_per_epoch: u64,
    /// The share of each kind of tensor that is padding.
    pub(crate) audio_padding: f64,
    pub(crate) text_padding: f64,
    pub(crate) unit_padding: Option<f64>,
    pub(crate) histogram: Vec<Bin>,
    /// The first few, or all.
    pub(crate) bad_rows: Vec<String>,
    /// Every row that is left out, where that was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) skipped: Option<Vec<super::SkippedRow>>,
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

fn seconds(dataset: &Dataset, record: &Record) -> f64 {
    f64::from(record.samples) / f64::from(dataset.recipe.audio.sample_rate)
}

fn all_records(dataset: &Dataset) -> impl Iterator<Item = &Record> {
    dataset.indexes.iter().flat_map(|index| index.records())
}

fn summarize<'a>(dataset: &Dataset, name: &str, records: impl Iterator<Item = &'a Record>) -> ManifestReport {
    let mut report = ManifestReport { name: name.into(), ..Default::default() };
    for record in records {
        let verdict = dataset.limits.judge(record);
        report.rows += 1;
        report.counts.count(verdict);
        if verdict == Verdict::Kept {
            report.hours_kept += seconds(dataset, record) / 3600.0;
        }
    }
    report
}

fn histogram(dataset: &Dataset) -> Vec<Bin> {
    let kept = || all_records(dataset).filter(|record| dataset.limits.judge(record) == Verdict::Kept);
    let longest = kept().map(|record| seconds(dataset, record)).fold(0.0, f64::max);
    let width = (longest / MOST_BINS).max(0.25).log2().ceil().exp2();
    let bin = |number| Bin { up_to_seconds: f64::from(number) * width, rows: 0 };
    let mut bins: Vec<Bin> = (1..=(longest / width).ceil() as u32).map(bin).collect();
    kept().for_each(|record| bins[(seconds(dataset, record) / width).ceil() as usize - 1].rows += 1);
    bins
}

pub(crate) fn inspect(recipe: &Recipe, group: &Group, list_skipped: bool) -> Result<Inspection> {
    let dataset = Dataset::open(recipe, group, DType::F32)?;
    let batch_ranks = recipe.batch_ranks.unwrap_or(group.size());
    let (mut steps, mut rows_per_epoch, mut used, mut padded) = (0, 0, [0; 3], [0; 3]);
    for step in dataset.steps(1, batch_ranks) {
        (steps, rows_per_epoch) = (steps + 1, rows_per_epoch + step.len() as u64);
        let parts = batch_ranks.saturating_mul(recipe.micro_batches).min(step.len());
        for rows in (0..parts).map(|part| &step[slice(step.len(), part, parts)]) {
            let mut longest = [0; 3];
            for record in rows.iter().map(|&row| dataset.record(row)) {
                let lengths = [dataset.frames(record), u64::from(record.text) + 1, u64::from(record.units) + 1];
                for kind in 0..3 {
                    (used[kind], longest[kind]) = (used[kind] + lengths[kind], longest[kind].max(lengths[kind]));
                }
            }
            (0..3).for_each(|kind| padded[kind] += longest[kind] * rows.len() as u64);
        }
    }
    let padding = |kind: usize| (padded[kind] - used[kind]) as f64 / padded[kind].max(1) as f64;
    let manifests = dataset.sources.manifests.iter().zip(&dataset.indexes);
    Ok(Inspection {
        manifests: manifests
            .map(|(manifest, index)| summarize(&dataset, &manifest.name, index.records().iter()))
            .collect(),
        total: summarize(&dataset, "total", all_records(&dataset)),
        batch_ranks,
        steps,
        rows_per_epoch,
        audio_padding: padding(0),
        text_padding: padding(1),
        unit_padding: dataset.sources.reader.units.as_ref().map(|_| padding(2)),
        histogram: histogram(&dataset),
        bad_rows: found_by_index(&dataset, if list_skipped { usize::MAX } else { BAD_ROWS_SHOWN })?
            .iter()
            .map(Error::to_string)
            .collect(),
        skipped: list_skipped.then(|| dataset.skipped_rows().collect()),
        refusal: BadRows::new(&dataset, false).err(),
    })
}
