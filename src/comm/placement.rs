//! Where a rank runs, and which cores it has.

use serde::{Deserialize, Serialize};

pub(crate) use super::launch::Launch;
use super::launch::Pool;
use crate::error::Result;
use crate::host::host_name;

/// Where one rank runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Placement {
    pub(crate) host: String,
    /// Its number among the ranks on that host.
    pub(crate) local_rank: usize,
    /// Nothing told that number, so it is 0.
    pub(crate) is_local_rank_guessed: bool,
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
        let Some(launch) = Launch::detect()? else { return Ok(Self::here(0, 1)) };
        let pool = match launch.pool {
            Pool::Unknown => None,
            Pool::Parent => Some(parents_cpus().unwrap_or(0)),
            Pool::Of(cpus) => Some(cpus),
        };
        let placement = Self::sharing(pool, launch.local_rank, launch.ranks_on_host);
        Ok(Self { is_local_rank_guessed: !launch.is_local_rank_known, ..placement })
    }

    /// This process, as one of `ranks_on_host` of which nothing else is known.
    pub(super) fn here(local_rank: usize, ranks_on_host: usize) -> Self {
        Self::sharing(None, local_rank, ranks_on_host)
    }

    /// `pool` is how many CPUs the host's ranks have between them.
    fn sharing(pool: Option<usize>, local_rank: usize, ranks_on_host: usize) -> Self {
        let cpus = allowed_cpus();
        let host_cpus = listed_cpus("/sys/devices/system/cpu/online").unwrap_or(0).max(cpus.len());
        let share = share_of_cpus(cpus.len(), pool, host_cpus, ranks_on_host);
        let siblings =
            cpus.first().map(|cpu| format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"));
        let one_core = cpus.len() <= siblings.and_then(|path| listed_cpus(&path)).unwrap_or(1);
        let starved = one_core && (2 * cpus.len()).saturating_mul(ranks_on_host) <= host_cpus;
        // `available_parallelism` also knows a container's quota, which the host's ranks share.
        let quota = std::thread::available_parallelism().map_or(1, usize::from);
        let threads = if quota < cpus.len() { share.min(quota / ranks_on_host) } else { share };
        Self {
            host: host_name(),
            local_rank,
            is_local_rank_guessed: false,
            cpus,
            host_cpus,
            threads: threads.max(1),
            starved,
        }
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

    pub(crate) fn local_rank_advice(&self) -> Option<String> {
        self.is_local_rank_guessed.then(|| {
            "the launcher does not say which of its host's ranks this is, so it takes the first GPU and every core; \
             set LOCAL_RANK and LOCAL_WORLD_SIZE"
                .into()
        })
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

/// How many of its `own` CPUs one of so many `ranks` should keep busy.
fn share_of_cpus(own: usize, pool: Option<usize>, host: usize, ranks: usize) -> usize {
    match pool {
        Some(pool) => own.min(pool.max(own) / ranks),
        // There is room for each to be bound to CPUs of its own, so it probably is.
        None if own.saturating_mul(ranks) <= host => own,
        None => own / ranks,
    }
}

fn parents_cpus() -> Option<usize> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", std::os::unix::process::parent_id())).ok()?;
    count_cpus(status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"))?)
}

fn allowed_cpus() -> Vec<usize> {
    #[cfg(target_os = "linux")]
    if let Ok(set) = rustix::thread::sched_getaffinity(None) {
        return (0..rustix::thread::CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).collect();
    }
    (0..std::thread::available_parallelism().map_or(1, usize::from)).collect()
}

fn listed_cpus(path: &str) -> Option<usize> {
    count_cpus(&std::fs::read_to_string(path).ok()?)
}

/// Counts the CPUs in a kernel list such as `0-3,8`.
fn count_cpus(list: &str) -> Option<usize> {
    let count = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(last.parse::<usize>().ok()?.checked_sub(first.parse().ok()?)? + 1)
    };
    list.trim().split(',').map(count).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn four_ranks_share_what_their_launcher_has() {
        let share = |own, pool| share_of_cpus(own, pool, 128, 4);
        assert_eq!(share(32, Some(32)), 8, "srun -c32 torchrun");
        assert_eq!(share(8, Some(32)), 8, "each is bound to CPUs of its own");
        assert_eq!(share(64, Some(128)), 32, "two are bound to each socket");
        assert_eq!(share(32, Some(0)), 8, "the launcher cannot be seen");
        assert_eq!([share(32, None), share(128, None)], [32, 32], "mpirun, with and without binding");
        assert!(parents_cpus().is_some() || cfg!(not(target_os = "linux")));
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
