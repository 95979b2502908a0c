//! Reading a recipe's batches from the cache that `rankwise warm` wrote for it.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::dataset::Dataset;
use super::item::Loaded;
use super::job::Job;
use crate::cache::{BatchFile, EpochFolder, Origin};
use crate::error::{Error, Result, warn};

const ADVICE: &str = "use another folder (each section needs its own), or replace it with `rankwise warm --overwrite`";

/// What an epoch's folder holds, as seen by one recipe.
pub(super) enum Holding {
    Nothing,
    /// The recipe's batches, for this `batch_ranks`; with the step count if the epoch is finished.
    Ours {
        batch_ranks: usize,
        steps: Option<u64>,
    },
    /// Other batches, for this reason.
    Stale(String),
}

impl Holding {
    /// `ours.batch_ranks` is not compared.
    pub(super) fn of(folder: &EpochFolder, ours: &Origin) -> Result<Self> {
        let (origin, steps) = folder.side_file()?.map_or((None, None), |side| (side.origin, side.steps));
        let differs =
            |theirs: &Origin, part| theirs.fingerprint.split('-').nth(part) != ours.fingerprint.split('-').nth(part);
        Ok(Self::Stale(match origin {
            Some(theirs) if theirs.fingerprint == ours.fingerprint && theirs.batch_ranks > 0 => {
                return Ok(Self::Ours { batch_ranks: theirs.batch_ranks, steps });
            }
            _ if folder.steps()?.is_empty() => return Ok(Self::Nothing),
            None => "`rankwise warm` did not write it".into(),
            Some(theirs) if theirs.dtype != ours.dtype => format!("it holds {}, not {}", theirs.dtype, ours.dtype),
            Some(theirs) if differs(&theirs, 0) => "the manifests or their rows' lengths have changed".into(),
            Some(theirs) if differs(&theirs, 1) => {
                "the settings for order, filters, batching or augmentation have changed".into()
            }
            Some(_) => "the settings for features or tokens have changed".into(),
        }))
    }

    /// The same, but batches for another `batch_ranks` are stale too.
    pub(super) fn exactly(folder: &EpochFolder, ours: &Origin) -> Result<Self> {
        Ok(match Self::of(folder, ours)? {
            Self::Ours { batch_ranks, .. } if batch_ranks != ours.batch_ranks => {
                Self::Stale(format!("its batch_ranks is {batch_ranks}, not {}", ours.batch_ranks))
            }
            holding => holding,
        })
    }
}

pub(super) fn stale(folder: &EpochFolder, reason: &str) -> Error {
    Error::file(&folder.path, format!("this cached epoch is stale: {reason}; {ADVICE}"))
}

/// The `batch_ranks` of the first epoch in `cache` that is the dataset's, and an error for each epoch that is not.
pub(super) fn survey(cache: &Path, dataset: &Dataset) -> Result<(Option<usize>, Vec<Error>)> {
    let (ours, mut found, mut others) = (dataset.origin(0), None, Vec::new());
    for folder in EpochFolder::epochs(cache)?.into_iter().map(|epoch| EpochFolder::new(cache, epoch)) {
        match Holding::of(&folder, &ours) {
            Ok(Holding::Ours { batch_ranks, .. }) => found = found.or(Some(batch_ranks)),
            Ok(Holding::Stale(reason)) => others.push(stale(&folder, &reason)),
            Ok(Holding::Nothing) => {}
            Err(error) => others.push(error),
        }
    }
    Ok((found, others))
}

/// One cached epoch.
pub(super) struct Replay {
    folder: EpochFolder,
    /// The steps that an unfinished epoch has.
    only: Option<BTreeSet<u64>>,
}

impl Replay {
    /// `None` if the cache lacks the epoch. With `report`, warns of what has to be computed.
    pub(super) fn open(cache: &Path, epoch: u64, ours: &Origin, report: bool) -> Result<Option<Self>> {
        let folder = EpochFolder::new(cache, epoch);
        let lacks = |what| report.then(|| warn(format_args!("{} {what}", folder.path.display())));
        match Holding::exactly(&folder, ours)? {
            Holding::Stale(reason) => Err(stale(&folder, &reason)),
            Holding::Ours { steps: Some(_), .. } => Ok(Some(Self { folder, only: None })),
            Holding::Ours { steps: None, .. } => {
                lacks("is unfinished; the steps that it lacks are computed");
                Ok(Some(Self { only: Some(folder.steps()?), folder }))
            }
            Holding::Nothing => {
                lacks("is not in the cache, so this epoch is computed");
                Ok(None)
            }
        }
    }

    pub(super) fn holds(&self, step: u64) -> bool {
        self.only.as_ref().is_none_or(|steps| steps.contains(&step))
    }

    /// The rows at `places` of a step that has `rows` in all.
    pub(super) fn load(&self, job: &Job, step: u64, rows: usize, places: Range<usize>) -> Result<Vec<Loaded>> {
        read_items(job, &self.path(step), rows, places)
    }

    pub(super) fn path(&self, step: u64) -> PathBuf {
        self.folder.batch_path(step)
    }
}

pub(super) fn read_items(job: &Job, path: &Path, rows: usize, places: Range<usize>) -> Result<Vec<Loaded>> {
    let file = BatchFile::open(path)?;
    if file.items() != rows {
        return Err(Error::file(path, format!("it holds {} items, and its step has {rows} rows", file.items())));
    }
    let parse = |(values, place): (Result<Vec<_>>, usize)| {
        Loaded::from_stored(&values?, job.output_names()).ok_or_else(|| {
            Error::file(
                path,
                format!("item {place} was not written for this recipe; rerun `rankwise warm --overwrite`"),
            )
        })
    };
    file.read(places.clone()).zip(places).map(parse).collect()
}
