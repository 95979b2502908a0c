//! Where a loader stands, in a form that holds on any rank count.

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::io::check_version;
use crate::loader::batch::Place;
use crate::loader::engine::{Engine, Saved};

const FORMAT_VERSION: u32 = 1;

/// A [`Loader`](crate::Loader)'s cursor and fingerprint. It is the same on every rank; store it with any serde format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct State {
    format_version: u32,
    /// The epoch, from 0.
    pub epoch: u64,
    /// The steps of it that have been delivered.
    pub step: u64,
    /// The micro-batches of the next step that have been delivered.
    pub micro_batch: usize,
    micro_batches: usize,
    batch_ranks: usize,
    fingerprint: String,
    saved_with: String,
}

impl State {
    pub(super) fn of(engine: &Engine, saved_with: &str) -> Self {
        let cursor = engine.cursor();
        Self {
            format_version: FORMAT_VERSION,
            epoch: cursor.epoch - 1,
            step: cursor.place.step,
            micro_batch: cursor.place.micro_batch,
            micro_batches: engine.dataset.job.common.micro_batches,
            batch_ranks: cursor.batch_ranks,
            fingerprint: engine.dataset.fingerprint.clone(),
            saved_with: saved_with.into(),
        }
    }

    /// For a loader that cuts a step into so many `micro_batches`.
    pub(super) fn saved(&self, micro_batches: usize, strict: bool) -> Result<Saved<'_>> {
        check_version(self.format_version.into(), FORMAT_VERSION)
            .map_err(|cause| Error::invalid(format!("the loader's state: {cause}")))?;
        let Self { epoch, step, micro_batch: done, micro_batches: all, batch_ranks, .. } = *self;
        let (Some(epoch), Some(share), true) =
            (epoch.checked_add(1), done.checked_mul(micro_batches), batch_ranks > 0 && done < all)
        else {
            return Err(Error::invalid(
                "the loader's state is damaged: its epoch, batch_ranks or micro_batch is out of range",
            ));
        };
        let (epoch, place) = match share % all {
            0 => (epoch, Place { step, micro_batch: share / all }),
            _ if !strict => (epoch.saturating_add(1), Place::default()),
            _ => {
                return Err(Error::invalid(format!(
                    "the state was saved after {done} of a step's {all} micro-batches, and no micro-batch starts there \
                     when there are {micro_batches}; set micro_batches to {all} or a multiple of it"
                )));
            }
        };
        Ok(Saved { epoch, place, batch_ranks, fingerprint: &self.fingerprint, summary: &self.saved_with })
    }
}
