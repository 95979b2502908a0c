//! Reading all that a folder stores, shared out among the ranks.

mod batches;
#[cfg(feature = "hdf5")]
mod blocks;

use std::path::{Path, PathBuf};
use std::time::Instant;

use serde::{Deserialize, Serialize};

use crate::cache::read_embedding;
use crate::comm::{Group, Status};
use crate::error::{Error, Result};
use crate::io::list_names;
use crate::progress::Progress;
use crate::store::{RecordStore, SIDE_FILE_SUFFIX};
use crate::workers::Workers;

/// AudioCraft keeps embeddings in `wav` and `text`, and a version tag adds a folder.
const EMBEDDING_DEPTH: usize = 2;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Verification {
    pub(crate) epochs: u64,
    /// Epochs that rankwise began and did not finish.
    pub(crate) unfinished_epochs: Vec<u64>,
    pub(crate) steps_with_failed_rows: u64,
    pub(crate) files: u64,
    /// Items of batches, embeddings, records, and rows of blocks.
    pub(crate) items: u64,
    pub(crate) bytes: u64,
    pub(crate) seconds: f64,
    /// Each names its file.
    pub(crate) problems: Vec<String>,
}

impl Verification {
    fn of_file(items: u64, bytes: u64, problems: impl IntoIterator<Item = Error>) -> Self {
        let problems = problems.into_iter().map(|problem| problem.to_string()).collect();
        Self { files: 1, items, bytes, problems, ..Default::default() }
    }

    fn absorb(&mut self, other: Self) {
        self.files += other.files;
        self.items += other.items;
        self.bytes += other.bytes;
        self.problems.extend(other.problems);
    }
}

/// A file to read. Its path starts at the folder that is verified, which ranks may know by different names.
#[derive(Clone, Serialize, Deserialize)]
enum Task {
    Batch {
        epoch: u64,
        step: u64,
    },
    Embedding(PathBuf),
    Store(PathBuf),
    #[cfg(feature = "hdf5")]
    Block(blocks::Task),
}

impl Task {
    fn run(&self, folder: &Path, progress: &Progress) -> Result<Verification> {
        match self {
            Self::Batch { epoch, step } => batches::check(folder, *epoch, *step),
            Self::Embedding(path) => {
                read_embedding(&folder.join(path)).map(|(_, bytes)| Verification::of_file(1, bytes as u64, None))
            }
            Self::Store(path) => check_store(&folder.join(path), progress),
            #[cfg(feature = "hdf5")]
            Self::Block(task) => task.check(folder, progress),
        }
    }
}

/// `path` is a folder of any kind, or a store's file.
pub(crate) fn verify(path: &Path, group: &Group) -> Result<Verification> {
    let start = Instant::now();
    let (mut report, tasks) = group.on_root("listing what to verify", || list(path))?;
    let own: Vec<Task> = tasks.iter().skip(group.rank()).step_by(group.size()).cloned().collect();
    let (threads, folder) =
        (group.worker_threads(None), if path.is_file() { path.with_file_name("") } else { path.into() });
    let own = group.supervise(Status::new("verifying", tasks.len() as u64), move |progress| {
        let jobs = own.into_iter().map(|task| {
            let (folder, progress) = (folder.clone(), progress.clone());
            move |_: &mut ()| task.run(&folder, &progress)
        });
        let (workers, mut total) = (Workers::new(threads)?, Verification::default());
        for checked in workers.in_order(4 * threads, jobs) {
            total.absorb(checked.unwrap_or_else(|error| Verification::of_file(0, 0, [error])));
            progress.advance(1)?;
        }
        Ok(total)
    })?;
    group.all_gather(&own)?.into_iter().for_each(|part| report.absorb(part));
    report.problems.sort();
    Ok(Verification { seconds: start.elapsed().as_secs_f64(), ..report })
}

/// What names and side files show, and the files to read.
fn list(path: &Path) -> Result<(Verification, Vec<Task>)> {
    let store = |name: &str| Task::Store(name.strip_suffix(SIDE_FILE_SUFFIX).unwrap_or(name).into());
    let (mut report, mut tasks) = (Verification::default(), Vec::new());
    if let Some(name) = path.file_name().filter(|_| path.is_file()) {
        return Ok((report, vec![store(&name.to_string_lossy())]));
    }
    batches::list(path, &mut report, &mut tasks)?;
    tasks.extend(list_names(path)?.iter().filter(|name| name.ends_with(SIDE_FILE_SUFFIX)).map(|name| store(name)));
    #[cfg(feature = "hdf5")]
    blocks::list(path, &mut report, &mut tasks).unwrap_or_else(|error| report.problems.push(error.to_string()));
    list_embeddings(path, Path::new(""), &mut tasks)?;
    if tasks.is_empty() && report.problems.is_empty() {
        return Err(Error::file(path, "there is no batch cache, embedding, block or store with a side file here"));
    }
    Ok((report, tasks))
}

fn list_embeddings(folder: &Path, within: &Path, tasks: &mut Vec<Task>) -> Result<()> {
    for name in list_names(&folder.join(within))? {
        let (is_digest, path) =
            (name.len() == 40 && name.bytes().all(|byte| byte.is_ascii_hexdigit()), within.join(&name));
        // A number is an epoch of a batch cache.
        let may_hold_some = within.components().count() < EMBEDDING_DEPTH && name.parse::<u32>().is_err();
        match (is_digest || may_hold_some) && folder.join(&path).is_dir() {
            true if may_hold_some => list_embeddings(folder, &path, tasks)?,
            false if is_digest => tasks.push(Task::Embedding(path)),
            _ => {}
        }
    }
    Ok(())
}

/// Records have no checksums, so this shows only that they are all there and can be read.
fn check_store(path: &Path, progress: &Progress) -> Result<Verification> {
    let store = RecordStore::reopen(path, None, false)?;
    (0..store.len()).try_for_each(|id| store.get(id).and_then(|_| progress.advance(0)))?;
    Ok(Verification::of_file(store.len(), store.len() * store.schema().record_bytes() as u64, store.damage()))
}
