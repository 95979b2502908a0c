//! The loader's plan for any dataset: [`BatchSampler`] turns lengths into each rank's batches of indices.

mod pass;
mod state;

use std::fmt;
use std::sync::Arc;

pub use self::pass::{Batch, Cursor, Pass};
use self::state::Fingerprint;
pub use self::state::{Settings, State};
use crate::comm::Group;
use crate::error::{Error, Result, warn};
use crate::plan::{BandPlan, BandSettings, Bands, Size};

/// Gives this rank's batches of indices. An epoch holds each index once, and every rank gets as many batches.
///
/// [`new`](Self::new) and [`restore`](Self::restore) are collectives where the group is connected; nothing else
/// communicates.
///
/// ```
/// use rankwise::sampler::Settings;
/// use rankwise::{BatchSampler, Group};
///
/// let lengths = [120, 48, 50, 118, 49, 51];
/// let mut settings = Settings::default();
/// settings.batch_tokens = Some(240);
/// let mut sampler = BatchSampler::new(&lengths, &settings, &Group::solo()?)?;
/// for _epoch in 0..3 {
///     for batch in sampler.iter() {
///         assert!(batch.indices.iter().all(|&index| lengths[index] as usize * batch.indices.len() <= 240));
///     }
/// }
/// assert_eq!(sampler.epoch(), 3);
/// # Ok::<(), rankwise::Error>(())
/// ```
#[derive(Clone)]
pub struct BatchSampler {
    bands: Arc<Bands>,
    rows: u32,
    settings: Settings,
    size: Size,
    fingerprint: Fingerprint,
    group: Group,
    cursor: Cursor,
}

impl BatchSampler {
    /// Stands at the start of epoch 0. Every rank must give the lengths of the whole dataset, in the same order.
    pub fn new(lengths: &[u32], settings: &Settings, group: &Group) -> Result<Self> {
        let shared = group.or_alone();
        let rows = u32::try_from(lengths.len()).ok().filter(|&rows| rows > 0);
        let rows = rows.ok_or_else(|| {
            Error::invalid(format!("a sampler takes 1 to {} lengths, and was given {}", u32::MAX, lengths.len()))
        });
        let (rows, size) = shared.agree("making a sampler", rows.and_then(|rows| Ok((rows, settings.size()?))))?;
        let sampler = Self {
            bands: Arc::new(Bands::new(&[rows], &|row| Some(lengths[row as usize]), size, settings.shuffle)),
            rows,
            settings: settings.clone(),
            size,
            fingerprint: Fingerprint::new(lengths, settings),
            group: group.clone(),
            cursor: Cursor {
                rank: group.rank(),
                world_size: group.size(),
                fixed_ranks: settings.batch_ranks,
                epoch: 0,
                step: 0,
                just_restored: false,
                just_peeked: false,
            },
        };
        sampler.agreement().iter().try_for_each(|(what, value)| shared.expect_same(what, value))?;
        Ok(sampler)
    }

    /// The epoch's batches: from its top, or straight after [`restore`](Self::restore) from the restored step, even
    /// after a peek at one batch. The epoch moves on with the last of them.
    pub fn iter(&mut self) -> impl Iterator<Item = Batch> + Send {
        let mut pass = self.begin();
        std::iter::from_fn(move || self.deliver(&mut pass))
    }

    /// The batches in a whole epoch, which are as many in every epoch.
    #[allow(clippy::len_without_is_empty)] // it never is
    pub fn len(&self) -> usize {
        self.plan(&self.cursor).steps() as usize
    }

    /// The epoch, from 0.
    pub fn epoch(&self) -> u64 {
        self.cursor.epoch
    }

    /// Goes to the start of `epoch`. Straight after [`restore`](Self::restore), naming the restored epoch keeps the
    /// restored step, so that a training loop need not treat its first epoch apart.
    pub fn set_epoch(&mut self, epoch: u64) {
        let Cursor { step, just_restored, just_peeked, .. } = self.cursor;
        let just_restored = (just_restored || just_peeked) && epoch == self.cursor.epoch;
        let step = if just_restored { step.saturating_sub(just_peeked.into()) } else { 0 };
        self.cursor = Cursor { epoch, step, just_restored, just_peeked: false, ..self.cursor };
    }

    /// Where it stands, after the batches that have been delivered.
    pub fn state(&self) -> State {
        State::new(self.cursor.epoch, self.cursor.step, self.cursor.batch_ranks(), &self.fingerprint)
    }

    /// Goes on from `state`, which any rank count may have saved. The lengths and the settings must be the same.
    pub fn restore(&mut self, state: &State) -> Result<()> {
        let State { epoch, step, batch_ranks, .. } = *state;
        let cursor = Cursor {
            fixed_ranks: Some(batch_ranks),
            epoch,
            step,
            just_restored: true,
            just_peeked: false,
            ..self.cursor
        };
        let checked =
            state.check(&self.fingerprint, self.settings.batch_ranks).and_then(|()| match self.plan(&cursor).steps() {
                steps if step < steps => Ok(()),
                steps => {
                    Err(Error::invalid(format!("the sampler's state is damaged: it is at step {step} of {steps}")))
                }
            });
        let shared = self.group.or_alone();
        shared.agree("restoring a sampler", checked)?;
        shared.expect_same(
            "the state to restore",
            format_args!("epoch {epoch}, step {step}, batch_ranks {batch_ranks}"),
        )?;
        self.cursor = cursor;
        Ok(())
    }

    fn plan(&self, cursor: &Cursor) -> BandPlan {
        let Settings { seed, shuffle, .. } = self.settings;
        let settings = BandSettings { seed, shuffle, size: self.size, shares: None, batch_ranks: cursor.batch_ranks() };
        BandPlan::new(&self.bands, &settings, cursor.epoch).expect("sizes and rank counts are checked as they come in")
    }
}

/// What the Python package needs. It is no part of the API.
#[doc(hidden)]
impl BatchSampler {
    pub fn begin(&mut self) -> Pass {
        self.set_epoch(self.cursor.epoch);
        let (plan, cursor) = (self.plan(&self.cursor), self.cursor);
        let (ranks, per_step) = (cursor.batch_ranks(), u64::from(self.rows).div_ceil(plan.steps()));
        if cursor.rank == 0 && cursor.world_size > ranks && cursor.world_size as u64 > per_step {
            warn(format_args!(
                "with batch_ranks at {ranks}, a step holds about {per_step} rows, so some of {} ranks get only \
                 filler; use fewer ranks, or start anew with a larger batch_ranks",
                cursor.world_size
            ));
        }
        Pass { plan, cursor, has_ended: false }
    }

    pub fn deliver(&mut self, pass: &mut Pass) -> Option<Batch> {
        pass.next().inspect(|_| self.cursor = pass.cursor)
    }

    pub fn take_place(&mut self, rank: usize, world_size: usize) -> Result<()> {
        if rank >= world_size {
            return Err(Error::invalid(format!(
                "there is no rank {rank} among {world_size}; rank must be below world_size"
            )));
        }
        let moved = Cursor { rank, world_size, ..self.cursor };
        // A step means nothing under another `batch_ranks`.
        let step = if moved.batch_ranks() == self.cursor.batch_ranks() { moved.step } else { 0 };
        self.cursor = Cursor { step, ..moved };
        Ok(())
    }

    pub fn cursor(&self) -> Cursor {
        self.cursor
    }

    /// `cursor` is from a sampler with the same lengths and settings.
    pub fn seek(&mut self, cursor: Cursor) {
        self.cursor = cursor;
    }

    /// Names and values that are equal on ranks that follow one plan.
    pub fn agreement(&self) -> Vec<(&'static str, String)> {
        self.fingerprint.parts().into_iter().chain([("batch_ranks", self.cursor.batch_ranks().to_string())]).collect()
    }
}

impl fmt::Debug for BatchSampler {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("BatchSampler")
            .field("epoch", &self.cursor.epoch)
            .field("step", &self.cursor.step)
            .finish_non_exhaustive()
    }
}
