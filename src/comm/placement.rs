//! What a launcher told this process, and which cores it has.

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::host::host_name;

/// This process's place, as its launcher's environment gives it.
#[derive(Debug, PartialEq)]
pub(crate) struct Launch {
    pub(crate) launcher: &'static str,
    pub(crate) rank: usize,
    pub(crate) size: usize,
    pub(crate) local_rank: usize,
    pub(super) ranks_on_host: usize,
}

/// The launcher and its variables for rank, rank count, local rank and ranks on the host. The innermost launcher comes first:
/// srun may start torchrun, and mpirun may run inside a Slurm job.
const LAUNCHERS: [[&str; 5]; 4] = [
    ["torchrun", "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"],
    [
        "mpirun",
        "OMPI_COMM_WORLD_RANK",
        "OMPI_COMM_WORLD_SIZE",
        "OMPI_COMM_WORLD_LOCAL_RANK",
        "OMPI_COMM_WORLD_LOCAL_SIZE",
    ],
    ["mpiexec", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"],
    // Not SLURM_NTASKS, which a batch script's single process inherits too.
    ["srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "SLURM_NTASKS_PER_NODE"],
];

impl Launch {
    pub(crate) fn detect() -> Result<Option<Self>> {
        Self::read(|name| std::env::var(name).ok())
    }

    fn read(variable: impl Fn(&str) -> Option<String>) -> Result<Option<Self>> {
        let number = |name: &str| variable(name).and_then(|text| text.trim().parse::<usize>().ok());
        // Clusters export RANK and WORLD_SIZE for a whole node, which must not hide an mpirun inside it.
        let mut launchers = LAUNCHERS;
        if variable("TORCHELASTIC_RUN_ID").is_none() && variable("LOCAL_RANK").is_none() {
            launchers[..3].rotate_left(1);
        }
        for [launcher, rank_name, size_name, local_rank_name, local_size_name] in launchers {
            let (Some(rank), Some(size)) = (number(rank_name), number(size_name)) else { continue };
            if rank >= size {
                return Err(Error::invalid(format!("{rank_name} is {rank}, but {size_name} is {size}")));
            }
            if size > 1 {
                let (local_rank, ranks_on_host) =
                    (number(local_rank_name), number(local_size_name).unwrap_or(1).max(1));
                return Ok(Some(Self { launcher, rank, size, local_rank: local_rank.unwrap_or(0), ranks_on_host }));
            }
        }
        Ok(None)
    }
}

/// Where one rank runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Placement {
    pub(crate) host: String,
    /// Its number among the ranks on that host.
    pub(crate) local_rank: usize,
    /// The CPUs that it may run on.
    pub(crate) cpus: Vec<usize>,
    /// How many CPUs the host has.
    pub(crate) host_cpus: usize,
    /// Its share of them, as a thread count.
    pub(crate) threads: usize,
    /// It is bound to one core while others on the host have no rank.
    pub(crate) starved: bool,
}

impl Placement {
    /// This process, as its launcher describes it, if it has one.
    pub(super) fn launched() -> Result<Self> {
        Ok(Launch::detect()?
            .map_or_else(|| Self::here(0, 1), |launch| Self::here(launch.local_rank, launch.ranks_on_host)))
    }

    /// This process, as one of `ranks_on_host` of which nothing else is known.
    pub(super) fn here(local_rank: usize, ranks_on_host: usize) -> Self {
        let cpus = allowed_cpus();
        let host_cpus = listed_cpus("/sys/devices/system/cpu/online").unwrap_or(0).max(cpus.len());
        let bound_apart = cpus.len() * ranks_on_host <= host_cpus;
        let share = if bound_apart { cpus.len() } else { cpus.len() / ranks_on_host };
        let siblings =
            cpus.first().map(|cpu| format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"));
        let one_core = cpus.len() <= siblings.and_then(|path| listed_cpus(&path)).unwrap_or(1);
        let starved = one_core && 2 * cpus.len() * ranks_on_host <= host_cpus;
        // `available_parallelism` also knows a container's quota, which the host's ranks share.
        let quota = std::thread::available_parallelism().map_or(1, usize::from);
        let threads = if quota < cpus.len() { share.min(quota / ranks_on_host) } else { share };
        Self { host: host_name(), local_rank, cpus, host_cpus, threads: threads.max(1), starved }
    }

    /// This process, knowing where every rank runs.
    pub(super) fn among(all: &[Self], rank: usize) -> Self {
        let host = host_name();
        let neighbours: Vec<_> = all.iter().filter(|other| other.host == host).collect();
        let mut own =
            Self::here(all[..rank].iter().filter(|other| other.host == host).count(), neighbours.len().max(1));
        let users = |cpu| neighbours.iter().filter(|other| other.cpus.binary_search(cpu).is_ok()).count().max(1);
        let share: f64 = own.cpus.iter().map(|cpu| 1.0 / users(cpu) as f64).sum();
        own.threads = own.threads.min(share.round() as usize).max(1);
        own
    }

    pub(crate) fn binding_advice(&self) -> Option<String> {
        self.starved.then(|| {
            format!(
                "this rank is bound to one core of a host with {} CPUs, as mpirun does by default, so its threads share \
                 that core; launch with `--bind-to none` or `--map-by slot:PE=<cores per rank>`",
                self.host_cpus
            )
        })
    }
}

/// This process's share of the cores, for work that knows no group.
pub(crate) fn own_cores() -> usize {
    static CORES: std::sync::OnceLock<usize> = std::sync::OnceLock::new();
    *CORES.get_or_init(|| Placement::launched().map_or(1, |placement| placement.threads))
}

fn allowed_cpus() -> Vec<usize> {
    #[cfg(target_os = "linux")]
    if let Ok(set) = rustix::thread::sched_getaffinity(None) {
        return (0..rustix::thread::CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).collect();
    }
    (0..std::thread::available_parallelism().map_or(1, usize::from)).collect()
}

/// Counts the CPUs in a kernel list such as `0-3,8`.
fn listed_cpus(path: &str) -> Option<usize> {
    let count = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(last.parse::<usize>().ok()?.checked_sub(first.parse().ok()?)? + 1)
    };
    std::fs::read_to_string(path).ok()?.trim().split(',').map(count).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn launch(variables: &[(&str, &str)]) -> Result<Option<(&'static str, usize, usize)>> {
        let found =
            Launch::read(|name| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string()));
        Ok(found?.map(|launch| (launch.launcher, launch.rank, launch.size)))
    }

    #[test]
    fn the_innermost_launcher_decides() {
        let srun = [("SLURM_PROCID", "1"), ("SLURM_STEP_NUM_TASKS", "2")];
        assert_eq!(launch(&srun).unwrap(), Some(("srun", 1, 2)));
        assert_eq!(
            launch(&[srun[0], srun[1], ("RANK", "9"), ("WORLD_SIZE", "16")]).unwrap(),
            Some(("torchrun", 9, 16))
        );
        assert_eq!(launch(&[("SLURM_PROCID", "0"), ("SLURM_NTASKS", "8")]).unwrap(), None);
        let inside_pod =
            [("RANK", "1"), ("WORLD_SIZE", "4"), ("OMPI_COMM_WORLD_RANK", "2"), ("OMPI_COMM_WORLD_SIZE", "3")];
        assert_eq!(launch(&inside_pod).unwrap(), Some(("mpirun", 2, 3)));
        assert!(launch(&[("RANK", "2"), ("WORLD_SIZE", "2")]).is_err());
    }

    #[test]
    fn ranks_on_the_same_cores_share_them() {
        let own = Placement::here(0, 1);
        assert_eq!(Placement::among(&vec![own.clone(); own.cpus.len()], 0).threads, 1);
        let elsewhere = Placement { host: "another host".into(), ..own.clone() };
        assert_eq!(Placement::among(&[own.clone(), elsewhere.clone()], 0).threads, own.threads);
        assert_eq!(Placement::among(&[own.clone(), elsewhere, own], 2).local_rank, 1);
    }
}
