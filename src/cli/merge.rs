//! `rankwise merge`: blocks into one `.npy` file. It is bound by the disk, so rank 0 does it alone.

use std::path::PathBuf;
use std::time::Instant;

use indicatif::DecimalBytes;
use serde::Serialize;

use super::progress::{MERGING, memory_in_use};
use super::report::Report;
use crate::comm::{Group, Status};
use crate::error::Result;
use crate::store::blocks::{Merge, MergeOptions};

#[derive(clap::Args)]
pub(super) struct MergeArguments {
    /// The folder of START-END.hdf5 blocks
    blocks: PathBuf,
    /// The .npy file to write
    #[arg(short, long, value_name = "OUT.npy")]
    output: PathBuf,
    /// The fraction of each block's rows to take, counted from its start
    #[arg(long, value_name = "F", default_value_t = 1.0)]
    load_fraction: f64,
    /// The total number of rows to expect, so that blocks missing at the end are noticed
    #[arg(long, value_name = "N")]
    rows: Option<u64>,
    /// Skip missing blocks instead of failing
    #[arg(long)]
    allow_gaps: bool,
}

#[derive(Serialize)]
pub(super) struct Merged {
    blocks: usize,
    rows: usize,
    width: usize,
    bytes: u64,
    seconds: f64,
    peak_memory_bytes: Option<u64>,
}

impl MergeArguments {
    pub(super) fn run(&self, group: &Group) -> Result<Merged> {
        let Self { load_fraction, rows, allow_gaps, .. } = *self;
        let (start, folder, out, works) = (Instant::now(), self.blocks.clone(), self.output.clone(), group.rank() == 0);
        let options = MergeOptions { load_fraction, rows, allow_gaps, ..Default::default() };
        let plan = group.supervise(Status::new("checking the blocks", 0), move |progress| {
            works.then(|| Merge::plan(&folder, &options, progress)).transpose()
        })?;
        let (blocks, [rows, width]) = plan.as_ref().map_or((0, [0, 0]), |plan| (plan.blocks(), plan.shape));
        group.supervise(Status::new(MERGING, rows as u64), move |progress| {
            plan.map_or(Ok(()), |plan| plan.write(&out, progress))
        })?;
        let (bytes, seconds) = (4 * (rows * width) as u64, start.elapsed().as_secs_f64());
        Ok(Merged { blocks, rows, width, bytes, seconds, peak_memory_bytes: memory_in_use("VmHWM") })
    }
}

impl Report for Merged {
    fn lines(&self) -> Vec<String> {
        let Self { blocks, rows, width, bytes, seconds, peak_memory_bytes } = *self;
        let memory =
            peak_memory_bytes.map_or(String::new(), |peak| format!(", with at most {} of memory", DecimalBytes(peak)));
        vec![format!(
            "merged {blocks} blocks into [{rows}, {width}], {} in {seconds:.2} s{memory}",
            DecimalBytes(bytes)
        )]
    }
}
