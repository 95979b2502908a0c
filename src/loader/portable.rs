//! An index that is built once and copied anywhere: a folder whose files are found by what they describe, not by its path.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::dataset::Dataset;
use super::filter::RowCounts;
use super::folders::{Mark, PORTABLE_MARK, PORTABLE_VERSION};
use super::job::Blueprint;
use crate::comm::{Group, Status};
use crate::digest::{digest, hex};
use crate::error::{Error, IoContext, Result};
use crate::host::unique_name;
use crate::io::{atomic, locate, map_reads, refuse_url};
use crate::progress::Progress;

const TASK: &str = "writing the index";

#[derive(Serialize)]
pub(crate) struct Indexing {
    pub(crate) folder: PathBuf,
    pub(crate) tables: usize,
    #[serde(flatten)]
    pub(crate) counts: RowCounts,
    pub(crate) seconds: f64,
}

/// The ordinary index that one in `folder` is made from. All ranks share it, and so share out its listings too.
pub(crate) fn scaffold_of(folder: &Path) -> Result<PathBuf> {
    refuse_url(folder).and_then(|()| locate(folder)).map(|folder| folder.join(".building"))
}

/// The blueprint's `index_dir` is the [`scaffold_of`] `folder`. What a killed run left there is used.
pub(crate) fn write_portable_index(blueprint: Arc<dyn Blueprint>, group: &Group, folder: &Path) -> Result<Indexing> {
    let (start, scaffold) = (Instant::now(), group.agree(TASK, scaffold_of(folder))?);
    group.expect_shared_folder(folder)?;
    let dataset = Dataset::open(blueprint, group)?;
    let (shared, to, rank, ranks) = (Arc::clone(&dataset), folder.to_owned(), group.rank(), group.size());
    let publish = move |progress: &_| {
        let mut written = Vec::new();
        for part in std::iter::once(&*shared).chain(shared.noise.as_ref().map(|noise| noise.dataset())) {
            let own: Vec<usize> = (rank..part.job.tables.len()).step_by(ranks).collect();
            written.extend(map_reads((part.threads, 1), own.len(), |turn| publish(part, own[turn], &to, progress))?);
        }
        Ok(written.concat())
    };
    let written = dataset.storage.run(|| group.supervise(Status::new(TASK, 0), publish))?;
    let written = group.all_gather(&written)?.concat();
    group.on_root(TASK, || {
        refuse_twins(&written, folder)?;
        let mark = Mark { format_version: PORTABLE_VERSION, build: hex(&digest([unique_name()])) };
        atomic::write(&folder.join(PORTABLE_MARK), &serde_json::to_vec(&mark).map_err(Error::invalid)?)?;
        std::fs::remove_dir_all(&scaffold).at("remove", &scaffold)
    })?;
    let (tables, counts) = (dataset.job.tables.len(), dataset.counts.clone());
    Ok(Indexing { folder: folder.into(), tables, counts, seconds: start.elapsed().as_secs_f64() })
}

/// A file of the portable index.
#[derive(Clone, Serialize, Deserialize)]
struct Written {
    name: String,
    table: String,
    /// The digest of the table's rows.
    rows: [u8; 16],
}

fn publish(dataset: &Dataset, place: usize, folder: &Path, progress: &Progress) -> Result<Vec<Written>> {
    let (table, index) = (&dataset.job.tables[place], &dataset.catalog.indexes[place]);
    let paths =
        table.publish_listing(folder, progress)?.into_iter().chain([dataset.indexer.publish(place, index, folder)?]);
    let name = |path: PathBuf| path.file_name().unwrap_or_default().to_string_lossy().into();
    Ok(paths
        .map(|path| Written { name: name(path), table: table.path.display().to_string(), rows: index.digest() })
        .collect())
}

/// Of two tables that look alike and are not, each job would take one for the other.
fn refuse_twins(written: &[Written], folder: &Path) -> Result<()> {
    let mut first_by_name = HashMap::new();
    for file in written {
        let first: &Written = first_by_name.entry(&file.name).or_insert(file);
        if first.rows != file.rows {
            let path = folder.join(&file.name);
            std::fs::remove_file(&path).at("remove", &path)?;
            let (first, second) = (&first.table, &file.table);
            return Err(Error::invalid(format!(
                "{first} and {second} hold different rows, but could not be told apart once they are moved; rename \
                 one, or give each an index of its own"
            )));
        }
    }
    Ok(())
}
