//! Finishing an epoch for a program that has ended well, and never called `finish`.

use std::path::Path;

use super::epoch::EpochFolder;
use crate::error::Result;
use crate::progress::Progress;

/// Marks `epoch` finished, if it is still as this process left it after so many `steps`.
pub fn finish_last_epoch(cache: &Path, epoch: u64, steps: u64) -> Result<()> {
    let folder = EpochFolder::new(cache, epoch);
    let is_open = folder.side_file()?.is_some_and(|side| side.steps.is_none() && side.origin.is_none());
    if is_open && folder.steps()?.into_iter().eq(0..steps) {
        folder.sync(0..steps, &Progress::default())?;
        folder.write_side_file(None, Some(steps), Default::default())?;
    }
    Ok(())
}
