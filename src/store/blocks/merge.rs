//! All blocks as one `f32` matrix, read in parallel straight into their places.

use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use ndarray::Array2;

use super::hdf5::BlockReader;
use super::layout::{Block, list_blocks, range_faults};
use crate::comm::own_cores;
use crate::error::{Error, IoContext, Result};
use crate::format::npy;
use crate::io::atomic::{self, AtomicFile};
use crate::progress::Progress;
use crate::tensor::{Buffer, DType, byte_len, prefer_huge_pages};
use crate::workers::try_each;

/// How blocks are merged.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MergeOptions {
    /// The share of each block that is taken, from its start and rounded down as in Retro: 1.
    pub load_fraction: f64,
    /// The rows of the whole set, where known. Without it, nothing shows that the last blocks are missing.
    pub rows: Option<u64>,
    /// The width of every block. The default is the first block's.
    pub width: Option<usize>,
    /// Whether missing rows are left out, and are no error: no.
    pub allow_gaps: bool,
    /// Reading threads. The default is this rank's cores.
    pub threads: Option<usize>,
}

impl Default for MergeOptions {
    fn default() -> Self {
        Self { load_fraction: 1.0, rows: None, width: None, allow_gaps: false, threads: None }
    }
}

/// Merges the blocks in `folder`, which may hold floats of any type, in memory.
pub fn merge(folder: impl AsRef<Path>, options: &MergeOptions) -> Result<Array2<f32>> {
    in_memory(&Merge::plan(folder.as_ref(), options, &Progress::default())?)
}

pub(crate) fn merge_some(paths: Vec<PathBuf>, load_fraction: f64) -> Result<Array2<f32>> {
    let blocks = paths.into_iter().map(Block::at).collect::<Result<_>>()?;
    in_memory(&Merge::of(blocks, &MergeOptions { load_fraction, ..Default::default() }, &Progress::default())?)
}

fn in_memory(plan: &Merge) -> Result<Array2<f32>> {
    let progress = Progress::default();
    let refused = |()| Error::invalid(format!("there is no memory for {:?} floats; merge into a file", plan.shape));
    let mut all: Vec<f32> = bytemuck::allocation::try_zeroed_vec(plan.shape[0] * plan.shape[1]).map_err(refused)?;
    prefer_huge_pages(bytemuck::cast_slice_mut(&mut all));
    let mut rest = &mut all[..];
    let places = plan.slabs.iter().filter_map(|slab| Some((slab, rest.split_off_mut(..plan.len(slab))?)));
    try_each(plan.threads_within(48 << 20, plan.scratch_bytes), places, |reader, (slab, out)| {
        plan.read(reader, slab, out, &progress)
    })?;
    Array2::from_shape_vec(plan.shape, all).map_err(Error::invalid)
}

/// Merges the blocks in `folder` into the `.npy` file `out`, in little memory, and returns its shape.
///
/// The file appears whole or not at all, and is on disk when this returns.
pub fn merge_to_npy(folder: impl AsRef<Path>, out: impl AsRef<Path>, options: &MergeOptions) -> Result<[usize; 2]> {
    let progress = Progress::default();
    let plan = Merge::plan(folder.as_ref(), options, &progress)?;
    plan.write(out.as_ref(), &progress).map(|()| plan.shape)
}

/// Some rows of one block.
struct Slab {
    block: usize,
    rows: Range<u64>,
    /// Its first row in the result.
    place: usize,
}

/// Blocks that have been checked, and what is taken from each.
pub(crate) struct Merge {
    blocks: Vec<Block>,
    slabs: Vec<Slab>,
    pub(crate) shape: [usize; 2],
    threads: usize,
    /// The most that reading one slab takes beside the slab.
    scratch_bytes: usize,
}

/// The block that a thread read last.
type Open<'a> = Option<(usize, BlockReader<'a>)>;

impl Merge {
    pub(crate) fn plan(folder: &Path, options: &MergeOptions, progress: &Progress) -> Result<Self> {
        let blocks = list_blocks(folder)?;
        match range_faults(&blocks, options.rows, options.allow_gaps).into_iter().next() {
            Some(fault) => Err(fault),
            None if blocks.is_empty() => {
                Err(Error::file(folder, "there is no block here (no file such as 0000-0100.hdf5)"))
            }
            None => Self::of(blocks, options, progress),
        }
    }

    fn of(blocks: Vec<Block>, options: &MergeOptions, progress: &Progress) -> Result<Self> {
        if !(0.0..=1.0).contains(&options.load_fraction) {
            return Err(Error::mismatch("load_fraction", "0 to 1", options.load_fraction));
        }
        let (mut slabs, mut rows, mut width, mut scratch_bytes) = (Vec::new(), 0usize, options.width, 0);
        for (number, block) in blocks.iter().enumerate() {
            let reader = progress.advance(0).and(BlockReader::open(block))?;
            reader.expect_floats().and(reader.expect_width(*width.get_or_insert(reader.width)))?;
            let taken = (options.load_fraction * (block.rows.end - block.rows.start) as f64) as u64;
            // Compression reaches about a thousand to one; past that, the header is not to be believed.
            let bytes = byte_len(DType::F32, &[rows.saturating_add(taken as usize), reader.width]);
            if bytes.is_none() || taken.saturating_mul(reader.width as u64) >> 20 > reader.file_bytes {
                return Err(Error::file(&block.path, "it declares far more data than it can hold"));
            }
            slabs.extend(reader.slabs(taken).map(|own| Slab {
                block: number,
                place: rows + own.start as usize,
                rows: own,
            }));
            let slab_bytes = reader.slabs(taken).next().map_or(0, |slab| 4 * slab.end as usize * reader.width);
            scratch_bytes = slab_bytes.saturating_mul(reader.scratch_factor()).max(scratch_bytes);
            rows += taken as usize;
        }
        let width = width.ok_or_else(|| Error::invalid("there are no blocks to merge"))?;
        Ok(Self {
            blocks,
            slabs,
            shape: [rows, width],
            threads: options.threads.unwrap_or_else(own_cores),
            scratch_bytes,
        })
    }

    pub(crate) fn blocks(&self) -> usize {
        self.blocks.len()
    }

    /// So that memory does not grow with the cores.
    fn threads_within(&self, budget: usize, each: usize) -> usize {
        self.threads.min(budget / each.max(1)).max(1)
    }

    fn len(&self, slab: &Slab) -> usize {
        (slab.rows.end - slab.rows.start) as usize * self.shape[1]
    }

    fn read<'a>(&'a self, open: &mut Open<'a>, slab: &Slab, out: &mut [f32], progress: &Progress) -> Result<()> {
        let reader = match open.take() {
            Some((block, reader)) if block == slab.block => reader,
            _ => BlockReader::open(&self.blocks[slab.block])?,
        };
        // It may have been replaced since it was checked.
        reader.expect_floats().and(reader.expect_width(self.shape[1]))?;
        open.insert((slab.block, reader)).1.read(&slab.rows, out)?;
        progress.advance(slab.rows.end - slab.rows.start)
    }

    pub(crate) fn write(&self, path: &Path, progress: &Progress) -> Result<()> {
        if path.is_dir() {
            return Err(Error::file(path, "this is a folder; name the file to write"));
        }
        atomic::remove_leftovers(path)?;
        let (mut out, header) = (AtomicFile::create(path)?, npy::f32_header(self.shape));
        out.write(&header)?;
        let slab_bytes = self.slabs.iter().map(|slab| 4 * self.len(slab)).max().unwrap_or(0);
        try_each(
            self.threads_within(128 << 20, self.scratch_bytes + slab_bytes),
            self.slabs.iter().enumerate(),
            |reader, (number, slab)| {
                let mut buffer = Buffer::for_overwrite(4 * self.len(slab))?;
                self.read(reader, slab, buffer.elements_mut(), progress)?;
                let offset = header.len() + 4 * slab.place * self.shape[1];
                out.file().write_all_at(&buffer, offset as u64).at("write", path)?;
                // One sync at the end of a terabyte would look like a stall.
                if number % 256 == 255 { out.file().sync_data().at("write", path) } else { Ok(()) }
            },
        )?;
        out.commit_durably()
    }
}
