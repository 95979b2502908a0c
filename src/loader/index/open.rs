//! Opening every table's index on all ranks, after building those that any rank lacks.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use super::build::build;
use super::file::IndexFile;
use super::indexer::Indexer;
use crate::comm::{Group, Status};
use crate::digest::{digest, hex};
use crate::error::{Error, Result, warn};
use crate::io::{FileLock, Stamp};
use crate::table::Table;

/// Fails on every rank, and names the first table that differs from rank 0's.
fn expect_same_sizes(tables: &[Table], group: &Group) -> Result<()> {
    group.expect_same("the number of manifests", tables.len())?;
    let own: Vec<u64> = tables.iter().map(|table| table.stamp.len).collect();
    let first = group.broadcast(own.clone(), 0)?;
    let other = (0..own.len()).find(|&table| own[table] != first[table]);
    let other = other.map(|table| (tables[table].path.display().to_string(), own[table], first[table]));
    let all = group.all_gather_as("comparing the manifests", Ok(&other))?;
    match all.into_iter().enumerate().find_map(|(rank, other)| Some((rank, other?))) {
        Some((rank, (name, found, first))) => {
            Err(Error::mismatch(format!("the size of {name} on rank {rank}"), format!("rank 0's {first}"), found))
        }
        None => Ok(()),
    }
}

/// `group` can communicate.
pub(in crate::loader) fn open_indexes(indexer: &Arc<Indexer>, group: &Group, threads: usize) -> Result<Vec<IndexFile>> {
    const TASK: &str = "opening the index";
    expect_same_sizes(&indexer.job.tables, group)?;
    group.expect_same("the tokenizers", hex(&digest([&indexer.job.row_settings])))?;
    let find = |share| {
        let indexer = Arc::clone(indexer);
        group.supervise(Status::new(TASK, 0), move |progress| indexer.find(share, threads, progress))
    };
    let stale_anywhere = |found: &[Option<IndexFile>]| {
        let own: Vec<usize> = (0..found.len()).filter(|&table| found[table].is_none()).collect();
        let all: BTreeSet<usize> = group.all_gather_as(TASK, Ok(&own))?.into_iter().flatten().collect();
        Ok::<Vec<usize>, Error>(all.into_iter().collect())
    };
    let share = Some((group.rank(), group.size()));
    let mut found = find(share)?;
    let mut stale = stale_anywhere(&found)?;
    let mut _lock = None;
    if !stale.is_empty() && group.size() == 1 {
        // Ranks with no way to each other all come here. One builds, and the others then find it done.
        let name = hex(&digest(indexer.paths.iter().map(|path| path.as_os_str().as_bytes()))) + ".";
        let folder = indexer.job.common.folders.index.clone();
        let task = format!("waiting for another job's indexing in {}", folder.display());
        _lock = Some(group.supervise(Status::new(&task, 0), move |progress| FileLock::wait(&folder, &name, progress))?);
        found = find(share)?;
        stale = stale_anywhere(&found)?;
    }
    if let (Some(portable), [first, ..], 0) = (&indexer.job.common.folders.portable_index, &stale[..], group.rank()) {
        warn(format_args!(
            "{} has no index for {} of the tables, such as {}, with these settings; they are indexed now, and \
             running `rankwise index` again would save later jobs that work",
            portable.display(),
            stale.len(),
            indexer.job.tables[*first].path.display(),
        ));
    }
    if !stale.is_empty() {
        build(indexer, &stale, group, threads)?;
        // Another host's new file can take a moment to show.
        found = find(None)?;
        for pause in [0.1, 1.0, 5.0] {
            if group.size() > 1 && !stale_anywhere(&found)?.is_empty() {
                std::thread::sleep(std::time::Duration::from_secs_f64(pause));
                drop(std::fs::read_dir(&indexer.job.common.folders.index));
                found = find(None)?;
            }
        }
    }
    let check = |(index, table): (Option<IndexFile>, &Table)| match index {
        Some(index) if Stamp::of(&table.text_path)? == table.stamp => Ok(index),
        _ => Err(Error::file(
            &table.path,
            "it changed while it was being indexed, or differs between the ranks; check that all ranks see the same \
             file, and start the job again",
        )),
    };
    group.agree(TASK, found.into_iter().zip(&indexer.job.tables).map(check).collect::<Result<_>>())
}
