//! Where ranks that have no MPI can meet.

use std::net::IpAddr;
use std::path::PathBuf;

use super::{Detection, Family, Surroundings, has_mpi, process, slurm};
use crate::error::{Error, Result};

pub(super) const HOST: &str = "MASTER_ADDR";
pub(super) const PORT: &str = "MASTER_PORT";
/// Below the ports that the system hands out by itself.
const PORTS: std::ops::Range<u32> = 20_000..32_000;

/// What every rank of a job works out alike, with no communication; and this rank's own place.
#[derive(Debug)]
pub struct Meeting {
    /// The launcher, and the variables that it was known by.
    pub launcher: String,
    /// `None` where the launcher does not tell it.
    pub local_rank: Option<usize>,
    /// Whether MPI can be started.
    pub has_mpi: bool,
    /// Rank 0's host; `None` where nothing names it.
    pub host: Option<String>,
    /// The port on that host.
    pub port: u16,
    /// Tells this job from another that chose the same port; `None` where the port was given.
    pub job: Option<String>,
    /// A file that only this job's ranks know, which needs no port.
    pub file: Option<PathBuf>,
}

pub(super) fn is_on_loopback(around: &impl Surroundings) -> bool {
    around
        .variable(HOST)
        .is_some_and(|host| host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()))
}

impl Meeting {
    /// `None` unless this process is one of several.
    pub fn find() -> Result<Option<Self>> {
        Self::read(&process::ThisProcess)
    }

    pub(super) fn read(around: &impl Surroundings) -> Result<Option<Self>> {
        let detection = Detection::read(around)?;
        let Some(launch) = &detection.launch else { return Ok(None) };
        let is_one_host = launch.ranks_on_host == launch.size;
        // mpirun starts its daemons with an srun of its own, so its ranks do not share a step.
        let shared = |name: &&str| launch.family != Family::Mpi || !name.starts_with("SLURM_STEP");
        let values = |names: &[&str]| -> Vec<_> {
            names.iter().copied().filter(shared).filter_map(|name| around.variable(name)).collect()
        };

        let nodes = values(&["SLURM_STEP_NODELIST", "SLURM_JOB_NODELIST", "SLURM_NODELIST"]);
        let host = (around.variable(HOST).or_else(|| is_one_host.then(|| "127.0.0.1".into())))
            .or_else(|| slurm::first_host(nodes.first()?));

        let mut job = values(&["SLURM_JOB_ID", "SLURM_STEP_ID", "PMIX_NAMESPACE"]);
        // Dora gives no port, and its ranks have nothing in common but their parent.
        if launch.family == Family::Torch && is_one_host {
            job.push(around.parent().to_string());
        }
        let job = job.join(" ");
        let given = around.variable(PORT).map(|port| {
            port.trim().parse().map_err(|_| Error::mismatch(PORT, "a number below 65536", format!("{port:?}")))
        });
        let given: Option<u16> = given.transpose()?;
        let port = given.unwrap_or((PORTS.start + crc32fast::hash(job.as_bytes()) % (PORTS.end - PORTS.start)) as u16);

        // mpirun makes that folder for this job, and removes it.
        let folder = around
            .variable("PMIX_SERVER_TMPDIR")
            .filter(|_| launch.family == Family::Mpi && is_one_host && !around.has(HOST));
        Ok(Some(Self {
            launcher: detection.to_string(),
            local_rank: launch.is_local_rank_known.then_some(launch.local_rank),
            has_mpi: has_mpi(launch.family, around),
            host,
            port,
            file: folder.map(|folder| PathBuf::from(folder).join(format!("rankwise-{job}"))),
            job: given.is_none().then_some(job),
        }))
    }
}
