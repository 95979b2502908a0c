//! An epoch's folder, and the side file in it that AudioCraft ignores.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::{Error, IoContext, Result};
use crate::io::text::read_versioned_json;
use crate::io::{atomic, can_be_listed, exists, list_names, mended, refuse_url};
use crate::progress::Progress;
use crate::workers::Workers;

const SIDE_FILE: &str = "rankwise.json";
const FORMAT_VERSION: u32 = 1;
/// Syncs wait on the disk, not on a core.
const SYNC_THREADS: usize = 8;
/// A web server may answer to any name.
const MOST_PROBED: u64 = 1000;

/// What computed an epoch's batches.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Origin {
    pub(crate) fingerprint: String,
    pub(crate) batch_ranks: usize,
    /// The fingerprint covers it; it is here to be named in errors.
    pub(crate) dtype: String,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SideFile {
    format_version: u32,
    /// Absent where the batches are the user's own.
    #[serde(flatten)]
    pub(crate) origin: Option<Origin>,
    /// Set once the epoch is finished and on disk.
    pub(crate) steps: Option<u64>,
    /// The steps of a finished epoch in which some row failed to load.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) steps_with_failed_rows: BTreeSet<u64>,
}

#[derive(Clone, Debug)]
pub(crate) struct EpochFolder {
    pub(crate) path: PathBuf,
}

/// The number that `name` is, if it is padded to `width` as AudioCraft pads it.
fn padded_number(name: &str, width: usize) -> Option<u64> {
    name.parse::<u32>().ok().filter(|number| format!("{number:0width$}") == name).map(u64::from)
}

impl EpochFolder {
    pub(crate) fn new(cache: &Path, epoch: u64) -> Self {
        Self { path: cache.join(format!("{epoch:05}")) }
    }

    /// The epochs that `cache` has folders for, in order.
    pub(crate) fn epochs(cache: &Path) -> Result<BTreeSet<u64>> {
        let cache = &mended(cache);
        if !can_be_listed(cache) {
            let is_there = |epoch: &u64| exists(&Self::new(cache, *epoch).path.join(SIDE_FILE));
            return Ok([0].into_iter().filter(is_there).chain((1..MOST_PROBED).take_while(is_there)).collect());
        }
        Ok(list_names(cache)?.iter().filter_map(|name| padded_number(name, 5)).collect())
    }

    pub(crate) fn batch_path(&self, step: u64) -> PathBuf {
        self.path.join(format!("{step:06}.zip"))
    }

    /// The steps that have a file.
    pub(crate) fn steps(&self) -> Result<BTreeSet<u64>> {
        Ok(list_names(&self.path)?.iter().filter_map(|name| padded_number(name.strip_suffix(".zip")?, 6)).collect())
    }

    /// How many files the side file, or else the last file, promises.
    pub(super) fn promised_steps(&self) -> Result<u64> {
        match self.side_file()?.and_then(|side| side.steps) {
            Some(steps) => Ok(steps),
            None if !can_be_listed(&self.path) => {
                let cause =
                    format!("a web server cannot be listed, and no {SIDE_FILE} here says how long the epoch is");
                Err(Error::file(&self.path, cause))
            }
            None => Ok(self.steps()?.last().map_or(0, |last| last + 1)),
        }
    }

    pub(crate) fn side_file(&self) -> Result<Option<SideFile>> {
        read_versioned_json(&self.path.join(SIDE_FILE), FORMAT_VERSION)
    }

    pub(crate) fn write_side_file(
        &self,
        origin: Option<&Origin>,
        steps: Option<u64>,
        failed: BTreeSet<u64>,
    ) -> Result<()> {
        let side =
            SideFile { format_version: FORMAT_VERSION, origin: origin.cloned(), steps, steps_with_failed_rows: failed };
        let text = serde_json::to_string_pretty(&side).map_err(Error::invalid)? + "\n";
        atomic::write(&self.path.join(SIDE_FILE), text.as_bytes())
    }

    /// Empties the folder of batches, and marks it unfinished.
    pub(crate) fn begin(&self, origin: Option<&Origin>, progress: &Progress) -> Result<()> {
        refuse_url(&self.path)?;
        fs::create_dir_all(&self.path).at("create", &self.path)?;
        // Lowest first: what a kill leaves then has a gap, and is never taken for a shorter epoch.
        let old = self.steps()?;
        for path in old.iter().map(|&step| self.batch_path(step)) {
            fs::remove_file(&path).at("remove", &path).and_then(|()| progress.advance(0))?;
        }
        self.remove_temporary_files()?;
        if !old.is_empty() {
            atomic::sync(&self.path)?;
        }
        self.write_side_file(origin, None, BTreeSet::new())
    }

    /// Removes what killed writers left.
    pub(crate) fn remove_temporary_files(&self) -> Result<()> {
        let ours = |name: &&String| {
            let stem = name.split_once(".zip.").and_then(|(stem, _)| padded_number(stem, 6));
            atomic::is_temporary(name) && (stem.is_some() || name.starts_with(SIDE_FILE))
        };
        for path in list_names(&self.path)?.iter().filter(ours).map(|name| self.path.join(name)) {
            fs::remove_file(&path).at("remove", &path)?;
        }
        Ok(())
    }

    /// Puts the files of `steps` on disk, and their names.
    pub(crate) fn sync(&self, steps: impl Iterator<Item = u64>, progress: &Progress) -> Result<()> {
        let jobs = steps.map(|step| self.batch_path(step)).map(|path| move |_: &mut ()| atomic::sync(&path));
        let workers = Workers::new(SYNC_THREADS)?;
        workers.in_order(4 * SYNC_THREADS, jobs).try_for_each(|synced| synced.and_then(|()| progress.advance(0)))?;
        atomic::sync(&self.path)
    }
}
