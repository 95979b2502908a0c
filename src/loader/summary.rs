//! What a state was saved with, in words, so that a refusal can say what has changed.

use std::collections::BTreeSet;

use super::dataset::Dataset;
use crate::error::Error;

/// A state is small, and so names no more sources than this.
const MOST_SOURCES: usize = 64;
const MOST_SHOWN: usize = 8;
const ROWS: &str = "rows of ";

impl Dataset {
    /// A line for each key that shapes the plan, and for each source.
    pub(crate) fn summary(&self) -> String {
        let keys = self.job.plan_keys.iter().map(|(key, value)| format!("{key}: {value}\n"));
        let sources = self.source_digests().zip(&self.catalog.counts).take(MOST_SOURCES);
        let rows = |((name, digest), counts): ((String, String), &super::RowCounts)| {
            format!("{ROWS}{name}: {} (digest {})\n", counts.total(), &digest[..8])
        };
        let noise = self.noise.iter().flat_map(|noise| noise.dataset().source_digests().take(MOST_SOURCES));
        let noise = noise.map(|(name, digest)| format!("noise from {name} (digest {})\n", &digest[..8]));
        keys.chain(sources.map(rows)).chain(noise).collect()
    }

    /// Whether `fingerprint` is of the same rows, whatever its settings.
    pub(super) fn has_data_of(&self, fingerprint: &str) -> bool {
        fingerprint.split('-').next() == self.fingerprint.split('-').next()
    }

    /// Why a state with another `fingerprint` cannot be used. Early states have an empty `summary`.
    pub(super) fn refuse_state(&self, fingerprint: &str, summary: &str) -> Error {
        let (changed, advice) = match self.has_data_of(fingerprint) {
            true => (
                "the settings for order, filters, batching or augmentation",
                "To fit smaller batches in memory, keep the batch size and raise micro_batches. To",
            ),
            false => ("the manifests or their rows' lengths", "To"),
        };
        let own = self.summary();
        let [then, now] = [summary, &own].map(|text| text.lines().collect::<BTreeSet<_>>());
        let only = |one: &BTreeSet<&str>, other| {
            one.difference(other).take(MOST_SHOWN).copied().collect::<Vec<_>>().join(", ")
        };
        let absent = |other: &str| if other.starts_with(ROWS) { "no such manifest" } else { "no such setting" };
        let (expected, found) = match (only(&then, &now), only(&now, &then)) {
            (then, now) if summary.is_empty() || then == now => (fingerprint.into(), self.fingerprint.clone()),
            (then, now) if then.is_empty() => (absent(&now).into(), now),
            (then, now) if now.is_empty() => (then.clone(), absent(&then).into()),
            differences => differences,
        };
        let what = format!(
            "{changed} have changed since the state was saved. {advice} go on from the next epoch, load the state with \
             strict=False (restore_next_epoch in Rust). What differs"
        );
        Error::mismatch(what, expected, found)
    }
}
