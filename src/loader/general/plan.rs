//! Plan version 2 over a job's tables.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use crate::error::{Error, Result};
use crate::loader::catalog::Catalog;
use crate::loader::job::Job;
use crate::loader::record::Record;
use crate::loader::schedule::{Schedule, Share, Step, Steps};
use crate::plan::{BAND_VERSION, BandPlan, BandSettings, Bands, RowRef, Size, slice};

/// A temperature's shares are rounded to so many parts, since `powf` differs in its last bit between machines.
const SHARE_PARTS: f64 = (1u64 << 24) as f64;

pub(super) enum Mix {
    Once,
    Weights(Vec<f64>),
    Temperature(f64),
}

impl Mix {
    fn shares(&self, kept: &[u64]) -> Option<Vec<f64>> {
        let most = kept.iter().copied().max().unwrap_or(0).max(1) as f64;
        match self {
            Self::Once => None,
            Self::Weights(weights) => Some(weights.clone()),
            Self::Temperature(heat) => {
                let share = |rows: u64| ((rows as f64 / most).powf(heat.recip()) * SHARE_PARTS).round().max(1.0);
                Some(kept.iter().map(|&rows| if rows == 0 { 0.0 } else { share(rows) }).collect())
            }
        }
    }
}

type KeyedPlan = ((u64, usize), Arc<BandPlan>);

pub(super) struct Banded {
    bands: Arc<Bands>,
    size: Size,
    shares: Option<Vec<f64>>,
    seed: u64,
    shuffle: bool,
    /// The number of each table's first row, counting through all tables.
    starts: Arc<[u32]>,
    kept: Vec<u64>,
    /// The shortest and the longest clip that is kept. Other limits that keep the same rows give the same plan.
    kept_samples: (u32, u32),
    /// The plan that was last asked for, with its epoch and `batch_ranks`.
    last: Mutex<Option<KeyedPlan>>,
}

fn locate(starts: &[u32], number: u32) -> RowRef {
    let table = starts.partition_point(|&start| start <= number) - 1;
    RowRef { source: table as u32, row: number - starts[table] }
}

impl Banded {
    pub(super) fn new(
        job: &Job,
        catalog: &Catalog,
        planned: &dyn Fn(&Record) -> u32,
        size: Size,
        mix: &Mix,
        (seed, shuffle): (u64, bool),
    ) -> Result<Self> {
        let mut starts = vec![0u32];
        for table in 0..catalog.tables() {
            let end = starts[table].checked_add(catalog.records(table).len() as u32);
            starts.push(end.ok_or_else(|| Error::invalid("the corpora have 2^32 rows or more"))?);
        }
        let rows: Vec<u32> =
            job.sources.iter().map(|source| starts[source.tables.end] - starts[source.tables.start]).collect();
        let kept_samples = std::cell::Cell::new((u32::MAX, 0));
        let length = |number| {
            let record = Some(catalog.record(locate(&starts, number))).filter(|record| catalog.keeps(record))?;
            kept_samples.update(|(least, most)| (least.min(record.samples), most.max(record.samples)));
            Some(planned(record))
        };
        let (bands, kept) = (Arc::new(Bands::new(&rows, &length, size, shuffle)), catalog.kept());
        let (shares, kept_samples) = (mix.shares(&kept), kept_samples.get());
        Ok(Self {
            bands,
            size,
            shares,
            seed,
            shuffle,
            starts: starts.into(),
            kept,
            kept_samples,
            last: Mutex::default(),
        })
    }

    fn plan(&self, epoch: u64, batch_ranks: usize) -> Result<Arc<BandPlan>> {
        // Never waited for, since a forked child may inherit it locked.
        let mut last = self.last.try_lock().ok();
        if let Some(Some((_, plan))) =
            last.as_deref().filter(|last| matches!(last, Some((key, _)) if *key == (epoch, batch_ranks)))
        {
            return Ok(Arc::clone(plan));
        }
        let Self { seed, shuffle, size, .. } = *self;
        let settings = BandSettings { seed, shuffle, size, shares: self.shares.clone(), batch_ranks };
        let plan = Arc::new(BandPlan::new(&self.bands, &settings, epoch - 1)?);
        if let Some(last) = &mut last {
            **last = Some(((epoch, batch_ranks), Arc::clone(&plan)));
        }
        Ok(plan)
    }
}

/// A step whose rows are worked out only where they are asked for.
struct BandStep {
    plan: Arc<BandPlan>,
    starts: Arc<[u32]>,
    number: u64,
}

impl Step for BandStep {
    fn len(&self) -> usize {
        self.plan.step_len(self.number)
    }

    fn rows(&self, places: Range<usize>) -> Vec<RowRef> {
        self.plan.rows(self.number, places).into_iter().map(|row| locate(&self.starts, row)).collect()
    }
}

impl Schedule for Banded {
    fn settings(&self) -> String {
        let Self { seed, shuffle, kept_samples: (least, most), .. } = *self;
        let size = match self.size {
            Size::Rows(rows) => format!("{rows} rows"),
            Size::Budget(samples) => format!("{samples} samples"),
        };
        let share = |source: usize| self.shares.as_ref().map_or(0, |shares| shares[source].to_bits());
        let sources = self.kept.iter().enumerate().map(|(source, kept)| format!(" {kept}:{:x}", share(source)));
        format!("plan {BAND_VERSION} seed {seed} shuffle {shuffle} {size} of {least} to {most}")
            + &sources.collect::<String>()
    }

    fn count(&self, epoch: u64, batch_ranks: usize) -> Result<u64> {
        Ok(self.plan(epoch, batch_ranks)?.steps())
    }

    fn steps(&self, epoch: u64, batch_ranks: usize, first: u64) -> Result<Steps> {
        let (plan, starts) = (self.plan(epoch, batch_ranks)?, Arc::clone(&self.starts));
        if first > plan.steps() {
            return Err(Error::mismatch("the step to resume at", format!("at most {}", plan.steps()), first));
        }
        Ok(Box::new((first..plan.steps()).map(move |number| {
            Box::new(BandStep { plan: Arc::clone(&plan), starts: Arc::clone(&starts), number }) as Box<dyn Step>
        })))
    }

    /// Micro-batches are cut first, so what is left of a step after some of them is the same on any rank count.
    fn places(&self, len: usize, share: Share) -> Range<usize> {
        let micro_batch = slice(len, share.micro_batch, share.micro_batches);
        let own = slice(micro_batch.len(), share.rank, share.ranks);
        micro_batch.start + own.start..micro_batch.start + own.end
    }

    fn draws(&self) -> Vec<u64> {
        let Some(shares) = &self.shares else { return self.kept.clone() };
        let (rows, total) = (self.kept.iter().sum::<u64>() as f64, shares.iter().sum::<f64>());
        shares.iter().map(|share| (rows * (share / total)).ceil() as u64).collect()
    }
}
