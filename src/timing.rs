//! Where a loader's time goes.

use std::cell::Cell;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use serde::{Deserialize, Serialize};

/// The seconds that a loader has spent since it was made, and what it has read. All seconds but `waited` are summed over its threads.
///
/// If `waited` is a large share of a run, data is what holds it back; the largest of the others says why.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Timings {
    /// Opening and reading files.
    pub read: f64,
    /// Decoding, resampling and tokenising; of a cache, checking and unpacking its items.
    pub decode: f64,
    /// Filterbanks.
    pub features: f64,
    /// Padding and stacking.
    pub collate: f64,
    /// What the caller spent in asking for batches.
    pub waited: f64,
    /// Reads of files and requests to servers, those of indexing included. A row's own line does not count.
    #[serde(default)]
    pub requests: u64,
    /// What those gave.
    #[serde(default)]
    pub bytes: u64,
    /// Those among them that were made again, since the first had failed or was slow.
    #[serde(default)]
    pub retries: u64,
}

impl Timings {
    pub(crate) fn plus(self, other: Self) -> Self {
        Self {
            read: self.read + other.read,
            decode: self.decode + other.decode,
            features: self.features + other.features,
            collate: self.collate + other.collate,
            waited: self.waited + other.waited,
            requests: self.requests + other.requests,
            bytes: self.bytes + other.bytes,
            retries: self.retries + other.retries,
        }
    }
}

impl fmt::Display for Timings {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { read, decode, features, collate, waited, requests, bytes, retries } = self;
        write!(formatter, "read {read:.2} s, decode {decode:.2} s, features {features:.2} s, ")?;
        write!(formatter, "collate {collate:.2} s; waited {waited:.2} s; ")?;
        write!(formatter, "{requests} requests, {:.1} MB, {retries} retries", *bytes as f64 / 1e6)
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Stage {
    Read,
    Decode,
    Features,
    Collate,
}

thread_local! {
    /// This thread's nanoseconds in each stage, so that code deep in a job needs no clock passed to it.
    static SPENT: Cell<[u64; 4]> = const { Cell::new([0; 4]) };
}

/// Counts `work` towards `stage`, but for the stages within it.
pub(crate) fn in_stage<T>(stage: Stage, work: impl FnOnce() -> T) -> T {
    let (before, start) = (SPENT.get().iter().sum::<u64>(), Instant::now());
    let result = work();
    let mut spent = SPENT.get();
    let within = spent.iter().sum::<u64>() - before;
    spent[stage as usize] += (start.elapsed().as_nanos() as u64).saturating_sub(within);
    SPENT.set(spent);
    result
}

/// One loader's nanoseconds.
#[derive(Debug, Default)]
pub(crate) struct Clock {
    stages: [AtomicU64; 4],
    waited: AtomicU64,
}

impl Clock {
    /// Runs a job in `stage`, and takes in the time of all its stages. Jobs do not nest.
    pub(crate) fn job<T>(&self, stage: Stage, work: impl FnOnce() -> T) -> T {
        let before = SPENT.get();
        let result = in_stage(stage, work);
        for ((total, now), before) in self.stages.iter().zip(SPENT.get()).zip(before) {
            total.fetch_add(now - before, Ordering::Relaxed);
        }
        result
    }

    pub(crate) fn waited_since(&self, start: Instant) {
        self.waited.fetch_add(start.elapsed().as_nanos() as u64, Ordering::Relaxed);
    }

    pub(crate) fn timings(&self) -> Timings {
        let seconds = |nanoseconds: &AtomicU64| nanoseconds.load(Ordering::Relaxed) as f64 / 1e9;
        let [read, decode, features, collate] = self.stages.each_ref().map(seconds);
        Timings { read, decode, features, collate, waited: seconds(&self.waited), ..Timings::default() }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_stage_within_another_counts_once() {
        let (clock, start) = (Clock::default(), Instant::now());
        clock.job(Stage::Decode, || in_stage(Stage::Read, || std::thread::sleep(Duration::from_millis(20))));
        let Timings { read, decode, features, .. } = clock.timings();
        assert!(read >= 0.02 && features == 0.0 && read + decode <= start.elapsed().as_secs_f64());
    }
}
