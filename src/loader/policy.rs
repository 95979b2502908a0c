//! How many bad rows a job bears, and the ranges of the settings that both fronts have.

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

/// So many never end a job, however small its data.
const ALWAYS_TOLERATED: u64 = 10;

/// What a row that cannot be used does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum OnBadRow {
    /// It is counted, reported and left out, up to `max_bad_fraction`.
    #[default]
    Skip,
    /// It ends the job.
    Fail,
}

#[derive(Clone, Copy)]
pub(crate) struct Policy {
    pub(crate) on_bad_row: OnBadRow,
    pub(crate) max_bad_fraction: f64,
}

impl Policy {
    pub(crate) fn check(self) -> Result<()> {
        match self.max_bad_fraction {
            0.0..=1.0 => Ok(()),
            other => Err(Error::mismatch("max_bad_fraction", "0 to 1", other)),
        }
    }

    /// Whether `bad` of so many `rows` end the job.
    pub(super) fn are_too_many(self, bad: u64, rows: u64) -> bool {
        match self.on_bad_row {
            OnBadRow::Fail => bad > 0,
            OnBadRow::Skip => bad > ALWAYS_TOLERATED && bad as f64 > self.max_bad_fraction * rows as f64,
        }
    }
}

/// Each of these keys is off or from 1 up, and some have a most.
pub(crate) fn check_counts(counts: &[(&str, Option<usize>)]) -> Result<()> {
    for &(key, count) in counts {
        let most = match key {
            "micro_batches" => 1 << 16,
            "num_threads" => 1 << 12,
            _ => usize::MAX,
        };
        match count {
            Some(0) => return Err(Error::mismatch(key, "at least 1", 0)),
            Some(count) if count > most => return Err(Error::mismatch(key, format!("at most {most}"), count)),
            _ => {}
        }
    }
    Ok(())
}
