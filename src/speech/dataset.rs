//! A recipe with its index open: everything about a job that does not change as it runs.

use std::sync::Arc;

use super::filter::{Limits, RowCounts, Verdict};
use super::fingerprint;
use super::index::{IndexFile, Record, Sources, open_indexes};
use super::item::Loaded;
use super::recipe::{Mix, Recipe};
use super::rows::Scratch;
use crate::cache::Origin;
use crate::comm::{Group, Status};
use crate::error::{Error, Result};
use crate::format::{digest, hex};
use crate::plan::{Batching, Lengths, Mixing, Planner, RowRef, Steps, quotas};
use crate::tensor::{DType, Tensor};
use crate::timing::{Clock, Stage};

/// Stated durations are rounded, so such a row is planned as if it were up to this many frames longer.
const STATED_SLACK: u64 = 10;

pub(super) struct Dataset {
    pub(super) recipe: Recipe,
    pub(super) sources: Arc<Sources>,
    pub(super) indexes: Vec<IndexFile>,
    pub(super) limits: Limits,
    pub(super) counts: RowCounts,
    pub(super) dtype: DType,
    /// One element, which features are padded with.
    pub(super) pad: Tensor,
    pub(super) threads: usize,
    pub(super) clock: Clock,
    planner: Planner,
    /// A digest of the data, a dash, and a digest of the settings that shape the plan.
    pub(super) fingerprint: String,
}

fn batching(recipe: &Recipe) -> Result<Batching> {
    match (recipe.fixed_batch_size, recipe.max_frames_per_batch, recipe.max_tgt_text_tokens_per_batch) {
        (Some(rows), ..) => Ok(Batching::Fixed(rows)),
        (_, Some(budget), _) => Ok(Batching::Geometric { budget }),
        (.., Some(budget)) => Ok(Batching::Linear { budget }),
        _ => Err(Error::invalid("set fixed_batch_size, max_frames_per_batch or max_tgt_text_tokens_per_batch")),
    }
}

fn mixing(recipe: &Recipe, kept: &[u64]) -> Result<Mixing> {
    let most = kept.iter().copied().max().unwrap_or(0).max(1) as f64;
    let weights = match (recipe.mix, &recipe.mix_weights, recipe.mix_temperature) {
        (Mix::Weights, Some(weights), _) if weights.len() == kept.len() => weights.clone(),
        (Mix::Weights, Some(weights), _) => {
            return Err(Error::mismatch(
                "mix_weights",
                format!("one for each of {} manifests", kept.len()),
                weights.len(),
            ));
        }
        (Mix::Temperature, _, Some(heat)) => kept.iter().map(|&rows| (rows as f64 / most).powf(heat.recip())).collect(),
        (Mix::Once, ..) => return Ok(Mixing::Once),
        _ => return Ok(Mixing::RoundRobin),
    };
    match quotas(&weights, kept) {
        Some(quotas) => Ok(Mixing::Quotas(quotas)),
        None if kept.iter().all(|&rows| rows == 0) => Ok(Mixing::Once), // refused later, with the rows' reasons
        None => Err(Error::invalid("mix_weights: no manifest with a weight above 0 has a row that is kept")),
    }
}

impl Dataset {
    /// A collective where `group` is connected.
    pub(super) fn open(recipe: &Recipe, group: &Group, dtype: DType) -> Result<Arc<Self>> {
        const TASK: &str = "reading the recipe";
        let (threads, group) = (group.worker_threads(recipe.num_threads), group.or_alone());
        let own = recipe.clone();
        let (sources, batching, pad) = group.supervise(Status::new(TASK, 0), move |progress| {
            own.validate()?;
            let (batching, pad) = (batching(&own)?, Tensor::from_f32(&[own.fbank_feats_pad_idx], dtype, vec![])?);
            Ok((Arc::new(Sources::open(&own, progress)?), batching, pad))
        })?;
        let indexes = open_indexes(&sources, &group, threads)?;

        let (limits, mut counts) = (Limits::new(recipe, &sources.reader.fbank), RowCounts::default());
        let count_kept = |index: &IndexFile| {
            let before = counts.kept;
            index.records().iter().for_each(|record| counts.count(limits.judge(record)));
            counts.kept - before
        };
        let kept: Vec<u64> = indexes.iter().map(count_kept).collect();
        let mixing = group.agree(TASK, mixing(recipe, &kept))?;
        let planner = Planner { seed: recipe.seed, shuffle_window: recipe.shuffle_window, mixing, batching };
        let settings = fingerprint::of_plan(&planner, &limits);
        let fingerprint =
            format!("{}-{}", hex(&digest(indexes.iter().map(IndexFile::digest))), hex(&digest([settings])));

        let (recipe, clock) = (recipe.clone(), Clock::default());
        let dataset =
            Self { recipe, sources, indexes, limits, counts, dtype, pad, threads, clock, planner, fingerprint };
        group.expect_same("the recipe's fingerprint", dataset.origin(0).fingerprint)?;
        group.expect_same("micro_batches", dataset.recipe.micro_batches)?;
        Ok(Arc::new(dataset))
    }

    /// What a cache of these batches says about itself. Its fingerprint also covers the items' content.
    pub(super) fn origin(&self, batch_ranks: usize) -> Origin {
        let (reader, dtype) = (&self.sources.reader, self.dtype.to_string());
        let content = fingerprint::of_items(&reader.token_settings, &reader.audio, self.dtype);
        Origin { fingerprint: format!("{}-{}", self.fingerprint, hex(&digest([content]))), batch_ranks, dtype }
    }

    pub(super) fn steps(self: &Arc<Self>, epoch: u64, batch_ranks: usize) -> Steps {
        self.planner.steps(Arc::clone(self) as _, epoch, batch_ranks)
    }

    pub(super) fn record(&self, row: RowRef) -> &Record {
        &self.indexes[row.source as usize].records()[row.row as usize]
    }

    pub(super) fn frames(&self, record: &Record) -> u64 {
        self.sources.reader.fbank.frames(record.samples as usize) as u64
    }

    fn planned_frames(&self, record: &Record) -> u64 {
        self.frames(record) + if record.is_stated() { STATED_SLACK } else { 0 }
    }

    /// An error that names the row.
    pub(super) fn blame(&self, row: RowRef, cause: impl std::fmt::Display) -> Error {
        Error::line(&self.sources.manifests[row.source as usize].path, self.record(row).line.into(), cause)
    }

    /// Fails only for what is not the row's fault.
    pub(super) fn load(&self, row: RowRef, scratch: &mut Scratch) -> Result<Loaded> {
        self.clock.job(Stage::Decode, || self.load_untimed(row, scratch))
    }

    fn load_untimed(&self, row: RowRef, scratch: &mut Scratch) -> Result<Loaded> {
        let (record, manifest) = (self.record(row), &self.sources.manifests[row.source as usize]);
        let line = self.sources.read_line(row.source as usize, record, scratch)?;
        let cells = manifest.columns.split(&line).map_err(|cause| self.blame(row, cause))?;
        let id = if cells.id.is_empty() { format!("{}:{}", manifest.name, record.line) } else { cells.id.to_string() };
        let planned = self.sources.reader.fbank.least_samples(self.planned_frames(record) + 1) - 1;
        let most_samples = match self.planner.batching {
            Batching::Geometric { .. } => planned,
            // No budget depends on the clip's length, so any within the limit will do.
            _ => planned.max(self.limits.most_samples),
        };
        Ok(match self.sources.reader.load(id.clone(), &cells, most_samples, self.dtype, scratch) {
            Ok(item) => Loaded::Item(item),
            Err(cause) => Loaded::Failed { id, cause: cause.to_string() },
        })
    }
}

impl Lengths for Dataset {
    fn rows(&self) -> Vec<u32> {
        self.indexes.iter().map(|index| index.records().len() as u32).collect()
    }

    fn length(&self, row: RowRef) -> Option<u32> {
        let record = self.record(row);
        (self.limits.judge(record) == Verdict::Kept).then(|| match self.planner.batching {
            Batching::Geometric { .. } => self.planned_frames(record) as u32,
            _ => record.text,
        })
    }

    fn expect(&self, source: u32, rows: &[u32]) {
        let records = self.indexes[source as usize].records();
        std::hint::black_box(rows.iter().fold(0, |any, &row| any | records[row as usize].samples));
    }
}
