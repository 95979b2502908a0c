//! Plan version 1 over a recipe's manifests.

use std::ops::Range;
use std::sync::Arc;

use super::fingerprint;
use super::recipe::{Mix, Recipe};
use crate::audio::Fbank;
use crate::error::{Error, Result};
use crate::loader::{Catalog, Record, Schedule, Share, Step, Steps};
use crate::plan::{Batching, Lengths, Mixing, Planner, RowRef, quotas, slice};

/// Stated durations are rounded, so such a row is planned as if it were up to this many frames longer.
const STATED_SLACK: u64 = 10;

pub(super) fn batching(recipe: &Recipe) -> Result<Batching> {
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

pub(super) fn planned_frames(fbank: &Fbank, record: &Record) -> u64 {
    fbank.frames(record.samples as usize) as u64 + if record.is_stated() { STATED_SLACK } else { 0 }
}

struct RowLengths {
    catalog: Arc<Catalog>,
    /// Where batches go by frames, and not by tokens.
    fbank: Option<Fbank>,
    /// `max_batch_size` takes away the narrow buckets, as it does upstream; so shorter rows count as this long.
    least: u32,
}

impl Lengths for RowLengths {
    fn rows(&self) -> Vec<u32> {
        (0..self.catalog.tables()).map(|table| self.catalog.records(table).len() as u32).collect()
    }

    fn length(&self, row: RowRef) -> Option<u32> {
        let record = Some(self.catalog.record(row)).filter(|record| self.catalog.keeps(record))?;
        Some(self.fbank.as_ref().map_or(record.text, |fbank| planned_frames(fbank, record) as u32).max(self.least))
    }

    fn expect(&self, source: u32, rows: &[u32]) {
        let records = self.catalog.records(source as usize);
        std::hint::black_box(rows.iter().fold(0, |any, &row| any | records[row as usize].samples));
    }
}

pub(super) struct Streamed {
    planner: Planner,
    lengths: Arc<RowLengths>,
}

impl Streamed {
    pub(super) fn new(recipe: &Recipe, fbank: &Fbank, catalog: &Arc<Catalog>) -> Result<Self> {
        let (batching, mixing) = (batching(recipe)?, mixing(recipe, &catalog.kept())?);
        let least = match (batching, recipe.max_batch_size) {
            (Batching::Linear { budget } | Batching::Geometric { budget }, Some(rows)) => {
                (budget / rows.saturating_add(1)).min(1 << 24) as u32 + 1
            }
            _ => 0,
        };
        let fbank = matches!(batching, Batching::Geometric { .. }).then(|| fbank.clone());
        Ok(Self {
            planner: Planner { seed: recipe.seed, shuffle_window: recipe.shuffle_window, mixing, batching },
            lengths: Arc::new(RowLengths { catalog: Arc::clone(catalog), fbank, least }),
        })
    }
}

impl Schedule for Streamed {
    fn settings(&self) -> String {
        fingerprint::of_plan(&self.planner, &self.lengths.catalog.limits, self.lengths.least)
    }

    fn count(&self, epoch: u64, batch_ranks: usize) -> Result<u64> {
        Ok(self.planner.steps(Arc::clone(&self.lengths) as _, epoch, batch_ranks).count() as u64)
    }

    fn steps(&self, epoch: u64, batch_ranks: usize, first: u64) -> Result<Steps> {
        let mut steps = self.planner.steps(Arc::clone(&self.lengths) as _, epoch, batch_ranks);
        match steps.by_ref().take(first as usize).count() as u64 {
            skipped if skipped < first => {
                Err(Error::mismatch("the step to resume at", format!("at most {skipped}"), first))
            }
            _ => Ok(Box::new(steps.map(|rows| Box::new(rows) as Box<dyn Step>))),
        }
    }

    fn places(&self, len: usize, Share { rank, ranks, micro_batch, micro_batches }: Share) -> Range<usize> {
        slice(len, rank * micro_batches + micro_batch, ranks * micro_batches)
    }

    fn draws(&self) -> Vec<u64> {
        let rows: Vec<u64> = self.lengths.rows().into_iter().map(u64::from).collect();
        match &self.planner.mixing {
            Mixing::RoundRobin => vec![rows.iter().copied().max().unwrap_or(0); rows.len()],
            Mixing::Once => rows,
            Mixing::Quotas(quotas) => quotas.iter().map(|quota| quota.per_epoch).collect(),
        }
    }
}
