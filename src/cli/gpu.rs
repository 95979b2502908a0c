//! `rankwise doctor --gpu`: each rank's GPU, checked and timed.

use serde::{Deserialize, Serialize};

use super::report::{Report, table};
use crate::comm::Group;
use crate::error::Result;

#[derive(Serialize, Deserialize)]
pub(super) struct GpuReport {
    rank: usize,
    ordinal: usize,
    device: String,
    /// On all of them the GPU and the CPU gave the rule's bits.
    cases: u64,
    timings: Vec<Timing>,
    /// What carries the collectives on GPU memory, all of which gave the right result.
    collectives: String,
    all_reduce_bytes: usize,
    all_reduce_microseconds: f64,
}

#[derive(Serialize, Deserialize)]
struct Timing {
    work: String,
    microseconds: f64,
    plain_read_microseconds: f64,
}

#[cfg(not(feature = "cuda"))]
pub(super) fn examine_gpus(_: &Group) -> Result<Vec<GpuReport>> {
    Err(crate::Error::gpu("rankwise was built without the feature `cuda`"))
}

#[cfg(feature = "cuda")]
pub(super) fn examine_gpus(group: &Group) -> Result<Vec<GpuReport>> {
    let (rank, local_rank) = (group.rank(), group.local_rank());
    let (ordinal, device, cases, timings) =
        group.supervise(crate::comm::Status::new("checking the GPU", 0), move |progress| {
            let (ordinal, mut timings) = (crate::device::Device::ordinal_for(local_rank)?, Vec::new());
            let (device, cases) = crate::sample::check_gpu(ordinal, progress, &mut |work, microseconds, read| {
                timings.push(Timing { work, microseconds, plain_read_microseconds: read });
            })?;
            Ok((ordinal, device, cases, timings))
        })?;
    let crate::comm::CollectiveCheck { carrier: collectives, all_reduce_bytes, all_reduce_microseconds } =
        crate::comm::check_collectives(group)?;
    group.all_gather(&GpuReport {
        rank,
        ordinal,
        device,
        cases,
        timings,
        collectives,
        all_reduce_bytes,
        all_reduce_microseconds,
    })
}

impl Report for GpuReport {
    fn lines(&self) -> Vec<String> {
        let Self { rank, ordinal, device, cases, timings, collectives, all_reduce_bytes, all_reduce_microseconds } =
            self;
        let row = |Timing { work, microseconds, plain_read_microseconds: read }: &Timing| {
            vec![
                work.clone(),
                format!("{microseconds:.1}"),
                format!("{read:.1}"),
                format!("{:.1}", microseconds / read),
            ]
        };
        let mut lines =
            vec![format!("\nrank {rank}, GPU {ordinal} ({device}): {cases} cases equal the CPU's, bit for bit")];
        lines.extend(table(&["work", "µs", "plain read, µs", "ratio"], timings.iter().map(row)));
        lines.push(format!(
            "all-reduce, broadcast and all-gather are right, through {collectives}; summing {} takes {all_reduce_microseconds:.0} µs",
            indicatif::DecimalBytes(*all_reduce_bytes as u64)
        ));
        lines
    }
}
