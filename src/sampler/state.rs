//! A sampler's settings, and where it stands.

use serde::{Deserialize, Serialize};

use crate::digest::{digest, hex};
use crate::error::{Error, Result};
use crate::io::check_version;
use crate::plan::{BAND_VERSION, Size};

const FORMAT_VERSION: u32 = 1;
/// Lengths are digested in pieces of so many. Saved states depend on it.
const DIGESTED_AT_ONCE: usize = 1 << 16;

/// How a [`BatchSampler`](super::BatchSampler) makes its batches. Set either `batch_size` or `batch_tokens`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Settings {
    /// Rows for each rank, drawn with no regard to length.
    pub batch_size: Option<usize>,
    /// A budget for each rank, in the lengths' unit: rows times the longest's length.
    pub batch_tokens: Option<u64>,
    /// Whether each epoch has an order of its own (default: true).
    pub shuffle: bool,
    /// It must be the same on every rank (default: 0).
    pub seed: u64,
    /// The rank count that the size is stated for (default: a restored state's, or else the group's).
    pub batch_ranks: Option<usize>,
}

impl Default for Settings {
    fn default() -> Self {
        Self { batch_size: None, batch_tokens: None, shuffle: true, seed: 0, batch_ranks: None }
    }
}

impl Settings {
    /// What a rank's batch holds, if the settings make sense.
    pub(super) fn size(&self) -> Result<Size> {
        let zero = |name| Err(Error::invalid(format!("{name} must be at least 1")));
        match (self.batch_size, self.batch_tokens, self.batch_ranks) {
            (None, None, _) | (Some(_), Some(_), _) => {
                Err(Error::invalid("set one of batch_size and batch_tokens, but not both"))
            }
            (Some(0), ..) => zero("batch_size"),
            (_, Some(0), _) => zero("batch_tokens"),
            (.., Some(0)) => zero("batch_ranks"),
            (Some(rows), ..) => Ok(Size::Rows(rows)),
            (_, Some(budget), _) => Ok(Size::Budget(budget)),
        }
    }
}

/// All that decides an epoch's steps but `batch_ranks`. It is kept in parts, so that an error can name one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Fingerprint {
    plan: u32,
    rows: usize,
    lengths: String,
    batch_size: Option<usize>,
    batch_tokens: Option<u64>,
    shuffle: bool,
    seed: u64,
}

impl Fingerprint {
    pub(super) fn new(lengths: &[u32], settings: &Settings) -> Self {
        let Settings { batch_size, batch_tokens, shuffle, seed, .. } = *settings;
        let bytes = |piece: &[u32]| piece.iter().flat_map(|length| length.to_le_bytes()).collect::<Vec<_>>();
        let (rows, lengths) = (lengths.len(), hex(&digest(lengths.chunks(DIGESTED_AT_ONCE).map(bytes))));
        Self { plan: BAND_VERSION, rows, lengths, batch_size, batch_tokens, shuffle, seed }
    }

    /// Each part's name and value.
    pub(super) fn parts(&self) -> [(&'static str, String); 7] {
        let or_none = |value: Option<u64>| value.map_or_else(|| "none".into(), |value| value.to_string());
        [
            ("the plan's version", self.plan.to_string()),
            ("the number of lengths", self.rows.to_string()),
            ("the digest of the lengths", self.lengths.clone()),
            ("batch_size", or_none(self.batch_size.map(|rows| rows as u64))),
            ("batch_tokens", or_none(self.batch_tokens)),
            ("shuffle", self.shuffle.to_string()),
            ("seed", self.seed.to_string()),
        ]
    }
}

/// A [`BatchSampler`](super::BatchSampler)'s cursor and fingerprint. It is the same on every rank, and holds on any
/// rank count; store it with any serde format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct State {
    format_version: u32,
    /// The epoch, from 0.
    pub epoch: u64,
    /// The batches of it that have been delivered.
    pub step: u64,
    /// The rank count that its batch sizes are stated for.
    pub batch_ranks: usize,
    fingerprint: Fingerprint,
}

impl State {
    pub(super) fn new(epoch: u64, step: u64, batch_ranks: usize, fingerprint: &Fingerprint) -> Self {
        Self { format_version: FORMAT_VERSION, epoch, step, batch_ranks, fingerprint: fingerprint.clone() }
    }

    pub(super) fn check(&self, fingerprint: &Fingerprint, stated_ranks: Option<usize>) -> Result<()> {
        check_version(self.format_version.into(), FORMAT_VERSION)
            .map_err(|cause| Error::invalid(format!("the sampler's state: {cause}")))?;
        if self.batch_ranks == 0 {
            return Err(Error::invalid("the sampler's state is damaged: its batch_ranks is 0"));
        }
        let parts = |fingerprint: &Fingerprint, ranks: usize| {
            fingerprint.parts().into_iter().chain([("batch_ranks", ranks.to_string())])
        };
        let now = parts(fingerprint, stated_ranks.unwrap_or(self.batch_ranks));
        match parts(&self.fingerprint, self.batch_ranks).zip(now).find(|(saved, now)| saved != now) {
            Some(((name, saved), (_, now))) => {
                Err(Error::mismatch(format!("{name} has changed since the state was saved"), saved, now))
            }
            None => Ok(()),
        }
    }
}
