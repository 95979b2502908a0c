//! An index that is built once and copied anywhere: a folder whose files are found by what they describe, not by its path.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use serde::Serialize;

use super::dataset::Dataset;
use super::filter::RowCounts;
use super::folders::{PORTABLE_MARK, PORTABLE_VERSION};
use super::job::Blueprint;
use crate::comm::{Group, Status};
use crate::error::{IoContext, Result};
use crate::io::{atomic, locate, map_reads, refuse_url};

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
        for part in std::iter::once(&*shared).chain(shared.noise.as_ref().map(|noise| noise.dataset())) {
            let own: Vec<usize> = (rank..part.job.tables.len()).step_by(ranks).collect();
            map_reads((part.threads, 1), own.len(), |turn| {
                part.job.tables[own[turn]].publish_listing(&to, progress)?;
                part.indexer.publish(own[turn], &part.catalog.indexes[own[turn]], &to)
            })?;
        }
        Ok(())
    };
    dataset.storage.run(|| group.supervise(Status::new(TASK, 0), publish))?;
    group.on_root(TASK, || {
        atomic::write(&folder.join(PORTABLE_MARK), format!("{{\"format_version\": {PORTABLE_VERSION}}}\n").as_bytes())?;
        std::fs::remove_dir_all(&scaffold).at("remove", &scaffold)
    })?;
    let (tables, counts) = (dataset.job.tables.len(), dataset.counts.clone());
    Ok(Indexing { folder: folder.into(), tables, counts, seconds: start.elapsed().as_secs_f64() })
}
