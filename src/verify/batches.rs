//! Verifying a batch cache.

use std::path::Path;

use super::{Task, Verification};
use crate::cache::{BatchFile, EpochFolder};
use crate::error::{Error, Result};

/// A damaged side file or a stray name can promise billions of files.
const MOST_MISSING_NAMED: usize = 10_000;

pub(super) fn list(cache: &Path, report: &mut Verification, tasks: &mut Vec<Task>) -> Result<()> {
    let epochs = EpochFolder::epochs(cache)?;
    for (earlier, later) in epochs.iter().zip(epochs.iter().skip(1)).filter(|(earlier, later)| **earlier + 1 < **later)
    {
        let cause = format!("it is missing, between epochs {earlier} and {later}");
        report.problems.push(Error::file(&EpochFolder::new(cache, earlier + 1).path, cause).to_string());
    }
    for epoch in epochs {
        let folder = EpochFolder::new(cache, epoch);
        let side = folder.side_file().unwrap_or_else(|error| {
            report.problems.push(error.to_string());
            None
        });
        let present = folder.steps()?;
        let promised = side.as_ref().and_then(|side| side.steps).unwrap_or(present.last().map_or(0, |last| last + 1));
        let missing = (0..promised).filter(|step| !present.contains(step)).take(MOST_MISSING_NAMED);
        report.problems.extend(missing.map(|step| Error::file(&folder.batch_path(step), "it is missing").to_string()));
        let stray = |&step| Error::file(&folder.batch_path(step), format!("its epoch has only {promised} steps"));
        report.problems.extend(present.range(promised..).map(|step| stray(step).to_string()));
        report.steps_with_failed_rows += side.as_ref().map_or(0, |side| side.steps_with_failed_rows.len() as u64);
        report.unfinished_epochs.extend(side.is_some_and(|side| side.steps.is_none()).then_some(epoch));
        report.epochs += 1;
        tasks.extend(present.into_iter().map(|step| Task::Batch { epoch, step }));
    }
    Ok(())
}

pub(super) fn check(cache: &Path, epoch: u64, step: u64) -> Result<Verification> {
    let file = BatchFile::open(&EpochFolder::new(cache, epoch).batch_path(step))?;
    Ok(Verification::of_file(file.items() as u64, file.bytes(), file.read(0..file.items()).filter_map(Result::err)))
}
