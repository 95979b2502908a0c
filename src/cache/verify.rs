//! Reading a whole cache, shared out among the ranks.

use std::path::{Path, PathBuf};
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::batch_file::BatchFile;
use super::epoch::EpochFolder;
use crate::comm::{Group, Status};
use crate::error::{Error, Result};
use crate::workers::Workers;

/// A damaged side file or a stray name can promise billions of files.
const MOST_MISSING_NAMED: usize = 10_000;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Verification {
    pub(crate) epochs: u64,
    /// Epochs that rankwise began and did not finish.
    pub(crate) unfinished_epochs: Vec<u64>,
    pub(crate) steps_with_failed_rows: u64,
    pub(crate) files: u64,
    pub(crate) items: u64,
    pub(crate) bytes: u64,
    pub(crate) seconds: f64,
    /// Each names its file.
    pub(crate) problems: Vec<String>,
}

impl Verification {
    fn absorb(&mut self, other: Self) {
        self.files += other.files;
        self.items += other.items;
        self.bytes += other.bytes;
        self.problems.extend(other.problems);
    }
}

pub(crate) fn verify(cache: &Path, group: &Group) -> Result<Verification> {
    let start = Instant::now();
    let (mut report, files) = group.on_root("listing a cache", || list(cache))?;
    let own = files.iter().skip(group.rank()).step_by(group.size());
    let own: Vec<PathBuf> = own.map(|&(epoch, step)| EpochFolder::new(cache, epoch).batch_path(step)).collect();
    let threads = group.worker_threads(None);
    let own = group.supervise(Status::new("verifying", files.len() as u64), move |progress| {
        let (workers, mut total) = (Workers::new(threads)?, Verification::default());
        for checked in workers.in_order(4 * threads, own.into_iter().map(|path| move |_: &mut ()| Ok(check(&path)))) {
            total.absorb(checked?);
            progress.advance(1)?;
        }
        Ok(total)
    })?;
    group.all_gather(&own)?.into_iter().for_each(|part| report.absorb(part));
    report.problems.sort();
    Ok(Verification { seconds: start.elapsed().as_secs_f64(), ..report })
}

/// What the names and side files show, and the epoch and step of each file to read.
fn list(cache: &Path) -> Result<(Verification, Vec<(u64, u64)>)> {
    let (mut report, mut files) = (Verification::default(), Vec::new());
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
        files.extend(present.into_iter().map(|step| (epoch, step)));
    }
    if files.is_empty() && report.problems.is_empty() {
        return Err(Error::file(cache, "there is no batch cache here (no file such as 00001/000000.zip)"));
    }
    Ok((report, files))
}

fn check(path: &Path) -> Verification {
    let (items, bytes, problems) = match BatchFile::open(path) {
        Ok(file) => (file.items(), file.bytes(), (0..file.items()).filter_map(|item| file.item(item).err()).collect()),
        Err(error) => (0, 0, vec![error]),
    };
    let problems = problems.iter().map(Error::to_string).collect();
    Verification { files: 1, items: items as u64, bytes, problems, ..Default::default() }
}
