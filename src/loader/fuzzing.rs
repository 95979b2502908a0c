//! The fuzz target that needs the engine's insides.

use std::path::Path;
use std::sync::Arc;

use super::dataset::Dataset;
use super::index::{IndexFile, Indexer};
use super::job::Blueprint;
use super::rows::Scratch;
use crate::comm::Group;
use crate::progress::Progress;

/// Uses the file at `path` as the index of the blueprint's first table.
pub(crate) fn read_index(blueprint: &dyn Blueprint, path: &Path) {
    static INDEXER: std::sync::OnceLock<Indexer> = std::sync::OnceLock::new();
    let indexer = INDEXER.get_or_init(|| Indexer::new(&Arc::new(blueprint.job(0, 1, &Progress::default()).unwrap())));
    let mut scratch = Scratch::default();
    for record in IndexFile::open(path).iter().flat_map(IndexFile::records) {
        indexer.job.limits.judge(record);
        let _ = indexer.diagnose(0, record, &mut scratch);
    }
}

pub(crate) fn index_of(blueprint: Arc<dyn Blueprint>) -> Vec<u8> {
    std::fs::read(&Dataset::open(blueprint, &Group::solo().unwrap()).unwrap().indexer.paths[0]).unwrap()
}
