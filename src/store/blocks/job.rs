//! Writing a set of blocks on several ranks, and going on after a kill.

use std::ops::Range;
use std::path::PathBuf;

use super::hdf5::{self, BlockReader};
use super::layout::{Block, block_name, block_ranges, list_blocks};
use crate::comm::{Group, Status};
use crate::error::{Error, IoContext, Result, warn};
use crate::io::{atomic, list_names};
use crate::tensor::{Tensor, TensorRef};

const TASK: &str = "looking for missing blocks";

/// The blocks that a job has to write: so many rows of one width, in one folder.
///
/// ```
/// use rankwise::Tensor;
/// use rankwise::store::blocks::{BlockSet, merge};
///
/// # let folder = tempfile::tempdir()?;
/// let blocks = BlockSet::new(folder.path(), 250, 1, 100)?;
/// rankwise::run_threads(2, |group| {
///     Ok(blocks.fill(group, |rows| {
///         let embeddings: Vec<f32> = rows.map(|row| row as f32).collect();
///         Ok(Tensor::from_vec(embeddings.clone(), &[embeddings.len(), 1])?)
///     })?)
/// })?;
/// assert_eq!(merge(folder.path(), &Default::default())?[[249, 0]], 249.0);
/// # Ok::<(), anyhow::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct BlockSet {
    folder: PathBuf,
    rows: u64,
    width: usize,
    block_size: u64,
}

impl BlockSet {
    /// `rows` of `width` in all, in blocks of `block_size` rows.
    pub fn new(folder: impl Into<PathBuf>, rows: u64, width: usize, block_size: u64) -> Result<Self> {
        if width == 0 || block_size == 0 {
            return Err(Error::invalid("the width and the block size must be at least 1"));
        }
        Ok(Self { folder: folder.into(), rows, width, block_size })
    }

    fn block(&self, rows: Range<u64>) -> Block {
        Block { path: self.folder.join(block_name(&rows, self.rows)), rows }
    }

    fn has(&self, rows: &Range<u64>) -> bool {
        rows.start.is_multiple_of(self.block_size)
            && rows.start < self.rows
            && rows.end == rows.start.saturating_add(self.block_size).min(self.rows)
    }

    /// Writes the block of `rows`. It appears whole or not at all, and is on disk when this returns.
    pub fn write<'a>(&self, rows: Range<u64>, data: impl Into<TensorRef<'a>>) -> Result<()> {
        let (data, block) = (data.into(), self.block(rows.clone()));
        if !self.has(&rows) {
            return Err(Error::file(
                &block.path,
                format!("this is no block of {} rows in {}s", self.rows, self.block_size),
            ));
        }
        let shape = [(rows.end - rows.start) as usize, self.width];
        if data.shape != shape {
            let what = format!("the shape of {}", block.path.display());
            return Err(Error::mismatch(what, format!("{shape:?}"), format!("{:?}", data.shape)));
        }
        std::fs::create_dir_all(&self.folder).at("create", &self.folder)?;
        hdf5::write(&block.path, data)
    }

    /// The rows of all blocks that are missing or damaged. This is a collective, and all ranks must see one folder.
    ///
    /// Blocks of another set, such as one of another width, are an error: nothing that may be wanted is replaced.
    pub fn missing(&self, group: &Group) -> Result<Vec<Range<u64>>> {
        group.expect_same(
            "the rows, width and block size",
            format_args!("{:?}", (self.rows, self.width, self.block_size)),
        )?;
        group.expect_shared_folder(&self.folder)?;
        let present = group.on_root(TASK, || self.present())?;
        let (set, own): (_, Vec<u64>) =
            (self.clone(), present.iter().copied().skip(group.rank()).step_by(group.size()).collect());
        let sound = group.supervise(Status::new(TASK, present.len() as u64), move |progress| {
            let check = |&start: &u64| Ok(progress.advance(1).and(set.is_sound(start))?.then_some(start));
            own.iter().map(check).filter_map(Result::transpose).collect::<Result<Vec<u64>>>()
        })?;
        let mut sound = group.all_gather(&sound)?.concat();
        sound.sort_unstable();
        Ok(block_ranges(self.rows, self.block_size)?.filter(|rows| sound.binary_search(&rows.start).is_err()).collect())
    }

    /// The first row of each block that has a file.
    fn present(&self) -> Result<Vec<u64>> {
        let start = |block: Block| match self.has(&block.rows) && block == self.block(block.rows.clone()) {
            true => Ok(block.rows.start),
            false => Err(Error::file(&block.path, "it belongs to a set with another row count or block size")),
        };
        list_blocks(&self.folder)?.into_iter().map(start).collect()
    }

    /// Reads the header and the last row, which a cut file lacks. `rankwise verify` reads everything.
    fn is_sound(&self, start: u64) -> Result<bool> {
        let block = self.block(start..start.saturating_add(self.block_size).min(self.rows));
        let rows = block.rows.end - start;
        match BlockReader::open(&block).and_then(|reader| reader.touch(&(rows - 1..rows)).map(|()| reader)) {
            Ok(reader) => reader.expect_width(self.width).map(|()| true),
            Err(error @ Error::Io { .. }) => Err(error),
            Err(damage) => {
                warn(format_args!("this block counts as missing: {damage}"));
                Ok(false)
            }
        }
    }

    /// Shares out the missing blocks, and writes what `compute` gives for this rank's. Returns how many there were.
    ///
    /// This is a collective. Ranks meet after each block, so a failure stops all. Run again, it goes on where it stopped.
    /// A damaged block is kept as `START-END.damaged`. If one `compute` can take longer than the group's
    /// [deadline](Group::set_deadline), raise that.
    pub fn fill(&self, group: &Group, mut compute: impl FnMut(Range<u64>) -> anyhow::Result<Tensor>) -> Result<usize> {
        const WRITING: &str = "writing blocks";
        let mut missing = self.missing(group)?;
        group.on_root(WRITING, || {
            let left = list_names(&self.folder)?
                .into_iter()
                .filter(|name| name.contains(".hdf5.") && atomic::is_temporary(name));
            left.map(|name| self.folder.join(name)).try_for_each(|path| std::fs::remove_file(&path).at("remove", &path))
        })?;
        // The last block is written before any other, so that an unfinished set always shows a gap.
        let first = usize::from(missing.last().is_some_and(|rows| rows.end == self.rows));
        missing.rotate_right(first);
        for (number, round) in missing.chunks(group.size()).enumerate() {
            let mut own =
                round.get(group.rank()).map(|rows| compute(rows.clone()).map(|data| (rows, data))).transpose();
            if number < first {
                if group.rank() == 0 {
                    own = own.and_then(|own| Ok(self.replace(own).map(|()| None)?));
                }
                own = Ok(group.agree(WRITING, own)?);
            }
            group.agree(WRITING, own.map_err(Error::from).and_then(|own| self.replace(own)))?;
        }
        Ok(missing.len())
    }

    /// What cannot be read here may yet be wanted, so it is set aside.
    fn replace(&self, computed: Option<(&Range<u64>, Tensor)>) -> Result<()> {
        let Some((rows, data)) = computed else { return Ok(()) };
        let path = self.block(rows.clone()).path;
        if path.exists() {
            std::fs::rename(&path, path.with_extension("damaged")).at("set aside", &path)?;
        }
        self.write(rows.clone(), &data)
    }
}
