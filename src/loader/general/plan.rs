//! Plan version 2 over a job's tables.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use crate::error::{Error, Result};
use crate::loader::catalog::Catalog;
use crate::loader::job::{Job, fitting};
use crate::loader::record::Record;
use crate::loader::schedule::{Schedule, Share, Step, Steps};
use crate::output::Crops;
use crate::plan::{BAND_VERSION, BandPlan, BandSettings, Bands, Drawn, Pick, RowRef, Size, slice};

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
    numbering: Arc<Numbering>,
    kept: Vec<u64>,
    unfit_copies: u64,
    /// The shortest and the longest clip that is kept. Other limits that keep the same rows give the same plan.
    kept_samples: (u32, u32),
    /// The plan that was last asked for, with its epoch and `batch_ranks`.
    last: Mutex<Option<KeyedPlan>>,
}

/// The plan's numbers, which count through all tables, and through each row's speeds.
struct Numbering {
    /// Each table's first, and the one after the last.
    starts: Vec<u32>,
    speeds: Vec<f64>,
}

impl Numbering {
    fn new(catalog: &Catalog, speeds: &[f64]) -> Result<Self> {
        let mut starts = vec![0u32];
        for table in 0..catalog.tables() {
            let end = (starts[table] as usize + catalog.records(table).len() * speeds.len()).try_into();
            starts.push(end.map_err(|_| Error::invalid("the corpora have 2^32 rows or more, with their copies"))?);
        }
        Ok(Self { starts, speeds: speeds.into() })
    }

    fn locate(&self, number: u32) -> (RowRef, f64) {
        let table = self.starts.partition_point(|&start| start <= number) - 1;
        let (own, speeds) = (number - self.starts[table], self.speeds.len() as u32);
        (RowRef { source: table as u32, row: own / speeds }, self.speeds[(own % speeds) as usize])
    }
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
        let (transforms, fitting) = (&job.transforms, fitting(&job.outputs));
        let numbering = Numbering::new(catalog, transforms.speeds())?;
        let starts = &numbering.starts;
        let rows: Vec<u32> =
            job.sources.iter().map(|source| starts[source.tables.end] - starts[source.tables.start]).collect();
        let kept_samples = std::cell::Cell::new((u32::MAX, 0));
        let length = |number| {
            let (row, speed) = numbering.locate(number);
            let record = Some(catalog.record(row)).filter(|record| catalog.keeps(record))?;
            kept_samples.update(|(least, most)| (least.min(record.samples), most.max(record.samples)));
            let fits = fitting.contains(&transforms.len(record.samples.into(), speed));
            fits.then(|| transforms.len(planned(record).into(), speed).try_into().unwrap_or(u32::MAX))
        };
        let (mut bands, kept) = (Bands::new(&rows, &length, size, shuffle), catalog.kept());
        let copies = kept.iter().sum::<u64>() * numbering.speeds.len() as u64;
        let unfit_copies = copies - bands.places().iter().sum::<u64>();
        if let (Some(crop), Crops::ByDuration) = (transforms.crop, transforms.crops) {
            bands = bands.spread_by(&|number| catalog.record(numbering.locate(number).0).samples, crop);
        }
        Ok(Self {
            shares: mix.shares(&bands.places()),
            kept_samples: kept_samples.get(),
            bands: Arc::new(bands),
            numbering: Arc::new(numbering),
            size,
            seed,
            shuffle,
            kept,
            unfit_copies,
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
    numbering: Arc<Numbering>,
    /// From 0.
    epoch: u64,
    number: u64,
}

impl Step for BandStep {
    fn len(&self) -> usize {
        self.plan.step_len(self.number)
    }

    fn picks(&self, places: Range<usize>) -> Vec<Pick> {
        let pick = |Drawn { row, pass, copy }| {
            let (row, speed) = self.numbering.locate(row);
            Pick { row, epoch: self.epoch, pass, window: copy, speed }
        };
        self.plan.drawn(self.number, places).map(pick).collect()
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
        let (plan, numbering) = (self.plan(epoch, batch_ranks)?, Arc::clone(&self.numbering));
        if first > plan.steps() {
            return Err(Error::mismatch("the step to resume at", format!("at most {}", plan.steps()), first));
        }
        Ok(Box::new((first..plan.steps()).map(move |number| {
            Box::new(BandStep { plan: Arc::clone(&plan), numbering: Arc::clone(&numbering), epoch: epoch - 1, number })
                as Box<dyn Step>
        })))
    }

    /// Micro-batches are cut first, so what is left of a step after some of them is the same on any rank count.
    fn places(&self, len: usize, share: Share) -> Range<usize> {
        let micro_batch = slice(len, share.micro_batch, share.micro_batches);
        let own = slice(micro_batch.len(), share.rank, share.ranks);
        micro_batch.start + own.start..micro_batch.start + own.end
    }

    fn draws(&self) -> Vec<u64> {
        let places = self.bands.places();
        let Some(shares) = &self.shares else { return places };
        let (rows, total) = (places.iter().sum::<u64>() as f64, shares.iter().sum::<f64>());
        shares.iter().map(|share| (rows * (share / total)).ceil() as u64).collect()
    }

    fn unfit_copies(&self) -> u64 {
        self.unfit_copies
    }
}
