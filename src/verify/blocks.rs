//! Verifying a folder of blocks.

use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Verification;
use crate::error::Result;
use crate::progress::Progress;
use crate::store::blocks::{Block, BlockReader, list_blocks, range_faults};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Task {
    name: PathBuf,
    rows: Range<u64>,
    /// That of the first block that opens.
    width: Option<usize>,
}

pub(super) fn list(folder: &Path, report: &mut Verification, tasks: &mut Vec<super::Task>) -> Result<()> {
    let blocks = list_blocks(folder)?;
    report.problems.extend(range_faults(&blocks, None, false).iter().map(ToString::to_string));
    let width = blocks.iter().find_map(|block| Some(BlockReader::open(block).ok()?.width));
    let task = |Block { path, rows }| Task { name: path.file_name().unwrap_or_default().into(), rows, width };
    tasks.extend(blocks.into_iter().map(task).map(super::Task::Block));
    Ok(())
}

impl Task {
    pub(super) fn check(&self, folder: &Path, progress: &Progress) -> Result<Verification> {
        let block = Block { path: folder.join(&self.name), rows: self.rows.clone() };
        let (reader, rows) = (BlockReader::open(&block)?, self.rows.end - self.rows.start);
        self.width.map_or(Ok(()), |width| reader.expect_width(width))?;
        reader.slabs(rows).try_for_each(|slab| reader.touch(&slab).and_then(|()| progress.advance(0)))?;
        Ok(Verification::of_file(rows, reader.file_bytes, None))
    }
}
