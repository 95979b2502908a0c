//! Retro's folders, ranges and names.

use std::ops::Range;
use std::path::{Component, Path, PathBuf};

use crate::error::{Error, Result};
use crate::io::list_names;

const EXTENSION: &str = ".hdf5";

/// A block's file, and the rows that its name claims.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Block {
    /// `START-END.hdf5` in its folder.
    pub path: PathBuf,
    /// `START..END`.
    pub rows: Range<u64>,
}

impl Block {
    pub(super) fn at(path: PathBuf) -> Result<Self> {
        let stem = path.file_name().and_then(|name| name.to_str()?.strip_suffix(EXTENSION));
        match stem
            .and_then(|stem| stem.split_once('-'))
            .and_then(|(start, end)| Some(start.parse().ok()?..end.parse().ok()?))
        {
            Some(rows) if rows.start <= rows.end => Ok(Self { path, rows }),
            _ => Err(Error::file(&path, "its name is not START-END.hdf5")),
        }
    }
}

/// `WORKDIR/index/TYPE/INDEX_STR`. No folder is created.
pub fn index_dir(workdir: impl AsRef<Path>, index_type: &str, index_str: &str) -> Result<PathBuf> {
    let is_inside =
        |name: &&str| !name.is_empty() && Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
    match [index_type, index_str].into_iter().find(|name| !is_inside(name)) {
        Some(name) => Err(Error::invalid(format!("{name:?} cannot name a folder inside the index folder"))),
        None => Ok(workdir.as_ref().join("index").join(index_type).join(index_str)),
    }
}

/// Where an [`index_dir`] has the blocks of its training data.
pub fn training_data_dir(index_dir: impl AsRef<Path>) -> PathBuf {
    index_dir.as_ref().join("train_tmp")
}

/// Where an [`index_dir`] has the blocks of its added codes.
pub fn added_codes_dir(index_dir: impl AsRef<Path>) -> PathBuf {
    index_dir.as_ref().join("add_tmp")
}

/// `rows` cut into blocks of `block_size`, of which the last may be short.
pub fn block_ranges(rows: u64, block_size: u64) -> Result<impl Iterator<Item = Range<u64>> + Clone> {
    if block_size == 0 {
        return Err(Error::mismatch("the block size", "at least 1", 0));
    }
    Ok((0..rows.div_ceil(block_size))
        .map(move |block| block * block_size..(block + 1).saturating_mul(block_size).min(rows)))
}

pub(super) fn block_name(rows: &Range<u64>, all_rows: u64) -> String {
    // In floats, as Retro works it out: 1,000 rows get four digits, and 1,001 five.
    let digits = ((all_rows as f64).ln() / 10f64.ln()).ceil() as usize + 1;
    format!("{:0digits$}-{:0digits$}{EXTENSION}", rows.start, rows.end)
}

fn is_block_name(name: &str) -> bool {
    name.ends_with(EXTENSION) && !name.starts_with('.')
}

/// The blocks in `folder`, in the order of their rows. Any other `.hdf5` file is an error.
pub fn list_blocks(folder: impl AsRef<Path>) -> Result<Vec<Block>> {
    let names = list_names(folder.as_ref())?.into_iter().filter(|name| is_block_name(name));
    let mut blocks = names.map(|name| Block::at(folder.as_ref().join(name))).collect::<Result<Vec<_>>>()?;
    blocks.sort_by(|a, b| (a.rows.start, a.rows.end, &a.path).cmp(&(b.rows.start, b.rows.end, &b.path)));
    Ok(blocks)
}

/// Retro's groups: runs of `blocks`, each of which ends once it has `least_rows`.
pub fn block_groups(blocks: &[Block], least_rows: u64) -> Vec<&[Block]> {
    let (mut groups, mut first, mut rows) = (Vec::new(), 0, 0u64);
    for (place, block) in blocks.iter().enumerate() {
        rows = rows.saturating_add(block.rows.end.saturating_sub(block.rows.start));
        if rows >= least_rows || place + 1 == blocks.len() {
            groups.push(&blocks[first..=place]);
            (first, rows) = (place + 1, 0);
        }
    }
    groups
}

/// An error for each overlap, for each gap unless they are allowed, and for rows past or short of `all_rows`.
pub(crate) fn range_faults(blocks: &[Block], all_rows: Option<u64>, allow_gaps: bool) -> Vec<Error> {
    let (mut faults, mut furthest) = (Vec::new(), None::<&Block>);
    for block in blocks {
        let (start, covered) = (block.rows.start, furthest.map_or(0, |block| block.rows.end));
        let fault = match (furthest, all_rows) {
            (Some(other), _) if start < covered => Some(format!("it overlaps {}", other.path.display())),
            (_, Some(all)) if block.rows.end > all => Some(format!("it goes past the {all} rows that are expected")),
            _ => (start > covered && !allow_gaps).then(|| format!("rows {covered} to {start} are missing before it")),
        };
        faults.extend(fault.map(|fault| Error::file(&block.path, fault)));
        furthest = furthest.filter(|other| other.rows.end >= block.rows.end).or(Some(block));
    }
    if let Some((last, all)) = furthest.zip(all_rows).filter(|(last, all)| last.rows.end < *all && !allow_gaps) {
        faults.push(Error::file(&last.path, format!("rows {} to {all} are missing after it", last.rows.end)));
    }
    faults
}
