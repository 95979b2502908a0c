//! `rankwise doctor`: where the ranks run, and what this build can do.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::gpu::{GpuReport, examine_gpus};
use super::report::{Report, table};
use crate::comm::Group;
use crate::comm::launch::Detection;
use crate::error::{Result, warn};
use crate::simd::InstructionSet;

#[derive(Serialize)]
pub(super) struct Examination {
    version: &'static str,
    features: Vec<&'static str>,
    launcher: Option<&'static str>,
    /// Those that decided it, on rank 0, each as `NAME=value`.
    launcher_variables: Vec<String>,
    #[serde(skip)]
    launcher_line: String,
    transport: &'static str,
    hosts: usize,
    ranks: Vec<Rank>,
    advice: Vec<String>,
    /// One for each rank, where they were asked for.
    gpus: Vec<GpuReport>,
}

#[derive(Serialize, Deserialize)]
struct Rank {
    rank: usize,
    host: String,
    local_rank: usize,
    /// The CPUs that it may run on.
    cores: usize,
    host_cores: usize,
    /// What a loader starts by default.
    threads: usize,
    simd: String,
}

pub(super) fn examine(group: &Group, with_gpus: bool) -> Result<Examination> {
    let (place, detection) = (group.placement(), Detection::here()?);
    if group.transport_name() == "none" {
        // The gather is about to fail, and this is why.
        warn(format_args!("the launcher is {detection}"));
    }
    let own = Rank {
        rank: group.rank(),
        host: place.host.clone(),
        local_rank: place.local_rank,
        cores: place.cpus.len(),
        host_cores: place.host_cpus,
        threads: place.threads,
        simd: InstructionSet::best().name().into(),
    };
    let (ranks, advice): (Vec<Rank>, Vec<Option<String>>) =
        group.all_gather_as("doctor", Ok(&(own, place.binding_advice())))?.into_iter().unzip();
    let first_advice =
        advice.into_iter().enumerate().find_map(|(rank, advice)| Some(format!("rank {rank}: {}", advice?)));
    let features = [
        ("cli", true),
        ("cuda", cfg!(feature = "cuda")),
        ("hdf5", cfg!(feature = "hdf5")),
        ("hub", cfg!(feature = "hub")),
        ("parquet", cfg!(feature = "parquet")),
        ("remote", cfg!(feature = "remote")),
        ("mpi", cfg!(feature = "mpi")),
        ("torch", cfg!(feature = "torch")),
    ];
    Ok(Examination {
        version: env!("CARGO_PKG_VERSION"),
        features: features.into_iter().filter_map(|(name, built)| built.then_some(name)).collect(),
        launcher: detection.name,
        launcher_line: format!("launcher: {detection}"),
        launcher_variables: detection.variables,
        transport: group.transport_name(),
        hosts: ranks.iter().map(|rank| &rank.host).collect::<BTreeSet<_>>().len(),
        ranks,
        advice: first_advice.into_iter().collect(),
        gpus: if with_gpus { examine_gpus(group)? } else { Vec::new() },
    })
}

impl Report for Examination {
    fn lines(&self) -> Vec<String> {
        let mut lines = vec![
            format!("rankwise {}, features: {}", self.version, self.features.join(", ")),
            self.launcher_line.clone(),
            format!("ranks: {}, hosts: {}, transport: {}", self.ranks.len(), self.hosts, self.transport),
            String::new(),
        ];
        let row = |Rank { rank, host, local_rank, cores, host_cores, threads, simd }: &Rank| {
            let cores = format!("{cores} of {host_cores}");
            vec![rank.to_string(), host.clone(), local_rank.to_string(), cores, threads.to_string(), simd.clone()]
        };
        lines.extend(table(&["rank", "host", "local rank", "cores", "threads", "simd"], self.ranks.iter().map(row)));
        lines.extend(self.advice.iter().map(|advice| format!("\n{advice}")));
        lines.extend(self.gpus.iter().flat_map(GpuReport::lines));
        lines
    }
}
