//! Which launcher started this process, and what it told it.

mod meeting;
mod process;
mod slurm;
#[cfg(test)]
mod tests;

pub use self::meeting::Meeting;
use crate::error::{Error, Result};

/// Names the one launcher to believe, or is `off`.
const CHOICE: &str = "RANKWISE_LAUNCHER";

/// Whose conventions a launcher follows.
#[derive(Clone, Copy, PartialEq)]
enum Family {
    Torch,
    Mpi,
    Slurm,
}

struct Launcher {
    name: &'static str,
    family: Family,
    /// A variable that has to be set too.
    mark: Option<&'static str>,
    rank: &'static str,
    size: &'static str,
    local_rank: &'static str,
    ranks_on_host: &'static [&'static str],
    /// Scripts, container hooks and other launchers also set these variables, as copies or as defaults.
    is_imitated: bool,
}

const TORCH: Launcher = Launcher {
    name: "env",
    family: Family::Torch,
    mark: None,
    rank: "RANK",
    size: "WORLD_SIZE",
    local_rank: "LOCAL_RANK",
    ranks_on_host: &["LOCAL_WORLD_SIZE", "LOCAL_SIZE"],
    is_imitated: true,
};

const PMI: Launcher = Launcher {
    name: "mpiexec",
    family: Family::Mpi,
    mark: None,
    rank: "PMI_RANK",
    size: "PMI_SIZE",
    local_rank: "MPI_LOCALRANKID",
    ranks_on_host: &["MPI_LOCALNRANKS"],
    is_imitated: true,
};

/// The innermost comes first, since a launcher passes on the variables of those around it.
static LAUNCHERS: [Launcher; 8] = [
    Launcher { name: "torchrun", mark: Some("TORCHELASTIC_RUN_ID"), is_imitated: false, ..TORCH },
    Launcher { name: "deepspeed", mark: Some("CROSS_RANK"), is_imitated: false, ..TORCH },
    // Dora, and any other that starts a process for each GPU.
    Launcher { mark: Some("LOCAL_RANK"), ..TORCH },
    Launcher {
        name: "mpirun",
        family: Family::Mpi,
        mark: None,
        rank: "OMPI_COMM_WORLD_RANK",
        size: "OMPI_COMM_WORLD_SIZE",
        local_rank: "OMPI_COMM_WORLD_LOCAL_RANK",
        ranks_on_host: &["OMPI_COMM_WORLD_LOCAL_SIZE"],
        is_imitated: false,
    },
    // Hydra, of MPICH and Intel MPI.
    Launcher { mark: Some("MPI_LOCALRANKID"), is_imitated: false, ..PMI },
    PMI,
    // Clusters export these for a whole node, which must not hide an mpirun inside it.
    TORCH,
    Launcher {
        name: "srun",
        family: Family::Slurm,
        mark: None,
        rank: "SLURM_PROCID",
        // Not SLURM_NTASKS, which a batch script's single process inherits too.
        size: "SLURM_STEP_NUM_TASKS",
        local_rank: "SLURM_LOCALID",
        ranks_on_host: &["SLURM_STEP_TASKS_PER_NODE", "SLURM_NTASKS_PER_NODE", "SLURM_TASKS_PER_NODE"],
        is_imitated: false,
    },
];

/// All that detection reads.
trait Surroundings {
    /// `None` for an empty one too.
    fn variable(&self, name: &str) -> Option<String>;
    /// Whether `task` is an interactive shell, of which this process is a command.
    fn is_command_of(&self, task: usize) -> bool;
    fn parent(&self) -> u32;

    fn has(&self, name: &str) -> bool {
        self.variable(name).is_some()
    }

    fn number(&self, name: &str) -> Option<usize> {
        self.variable(name)?.trim().parse().ok()
    }
}

/// The CPUs that the ranks on a host have between them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Pool {
    Unknown,
    /// Those of the launcher's own process.
    Parent,
    Of(usize),
}

/// This process's place as one of several, as its launcher's environment gives it.
pub(crate) struct Launch {
    /// The launcher that it can be treated as: `torchrun` is any that has torch's variables and no MPI.
    pub(crate) launcher: &'static str,
    pub(crate) rank: usize,
    pub(crate) size: usize,
    /// 0 where it is not known.
    pub(crate) local_rank: usize,
    pub(super) is_local_rank_known: bool,
    pub(super) ranks_on_host: usize,
    pub(super) pool: Pool,
    family: Family,
}

/// What was found, and why.
pub(crate) struct Detection {
    /// `None` for a process that is alone.
    pub(crate) launch: Option<Launch>,
    /// The launcher that decided, even if it started one process.
    pub(crate) name: Option<&'static str>,
    /// The variables that decided, each as `NAME=value`.
    pub(crate) variables: Vec<String>,
}

/// The place that one launcher's variables give.
#[derive(Clone, Copy)]
struct Claim {
    by: &'static Launcher,
    rank: usize,
    size: usize,
}

impl Claim {
    fn read(by: &'static Launcher, around: &impl Surroundings) -> Option<Self> {
        let claim = Self { by, rank: around.number(by.rank)?, size: around.number(by.size)? };
        by.mark.is_none_or(|mark| around.has(mark)).then_some(claim)
    }

    /// Whether it only repeats `other`.
    fn copies(&self, other: &Self, around: &impl Surroundings) -> bool {
        // A launcher that is typed into a shell agrees with srun by chance, and on rank 0 only.
        let is_chance = self.by.family == Family::Torch
            && (other.by.family == Family::Slurm || other.by.is_imitated)
            && slurm::is_shell(around)
            && !has_enroot_hook(around);
        self.by.is_imitated
            && ![Family::Torch, self.by.family].contains(&other.by.family)
            && (self.rank, self.size) == (other.rank, other.size)
            && !is_chance
    }

    fn is_default(&self) -> bool {
        self.by.is_imitated && (self.rank, self.size) == (0, 1)
    }

    /// srun is around all others, and MPI's one process may have started ranks of its own.
    fn depth(&self) -> u8 {
        match self.by.family {
            Family::Slurm => 0,
            Family::Mpi if self.size == 1 => 1,
            _ => 2,
        }
    }
}

impl Launch {
    pub(crate) fn detect() -> Result<Option<Self>> {
        Ok(Detection::here()?.launch)
    }

    /// Also gives the variables that it read, beyond the rank and the size.
    fn new(claim: Claim, copies: &[Claim], around: &impl Surroundings) -> (Self, Vec<&'static str>) {
        let Claim { by, rank, size } = claim;
        let tellers = || std::iter::once(by).chain(copies.iter().map(|copy| copy.by));
        let local_rank = tellers().find_map(|by| Some((by.local_rank, around.number(by.local_rank)?)));
        let ranks_on_host = tellers()
            .flat_map(|by| by.ranks_on_host)
            .find_map(|&name| Some((name, slurm::count_for_node(&around.variable(name)?, around)?)));
        // Ranks that meet on loopback share a host. But Kubeflow, which states a port, gives that address to rank 0 alone.
        let is_one_host = meeting::is_on_loopback(around) && (rank > 0 || !around.has(meeting::PORT));
        let ranks_on_host = ranks_on_host.or(is_one_host.then_some((meeting::HOST, size)));
        let local_rank = local_rank.or_else(|| match ranks_on_host {
            Some((name, count)) if count == 1 || count == size => Some((name, rank % count)),
            _ => None,
        });
        let is_only_torch = copies.iter().any(|copy| copy.by.family == Family::Torch) && !has_mpi(by.family, around);
        let launch = Self {
            launcher: if by.family == Family::Torch || is_only_torch { "torchrun" } else { by.name },
            rank,
            size,
            local_rank: local_rank.map_or(0, |(_, number)| number),
            is_local_rank_known: local_rank.is_some(),
            ranks_on_host: ranks_on_host.map_or(1, |(_, count)| count.clamp(1, size)),
            pool: match by.family {
                Family::Torch => Pool::Parent,
                Family::Mpi => Pool::Unknown,
                Family::Slurm => around.number("SLURM_CPUS_ON_NODE").map_or(Pool::Unknown, Pool::Of),
            },
            family: by.family,
        };
        (launch, [local_rank, ranks_on_host].into_iter().flatten().map(|(name, _)| name).collect())
    }
}

/// enroot's hook copies srun's place to torch's variables in an image that has the first of these. It sets the port too,
/// and the node's own name.
fn has_enroot_hook(around: &impl Surroundings) -> bool {
    around.has("PYTORCH_VERSION") && around.has(meeting::PORT) && !meeting::is_on_loopback(around)
}

/// Starting MPI under an srun with neither PMI nor PMIx would abort.
fn has_mpi(family: Family, around: &impl Surroundings) -> bool {
    family == Family::Mpi || (family == Family::Slurm && (around.has("PMIX_RANK") || around.has("PMI_RANK")))
}

impl Detection {
    pub(crate) fn here() -> Result<Self> {
        Self::read(&process::ThisProcess)
    }

    fn read(around: &impl Surroundings) -> Result<Self> {
        let choice = around.variable(CHOICE);
        let claims: Vec<_> = LAUNCHERS.iter().filter_map(|by| Claim::read(by, around)).collect();
        let claim = match choice.as_deref().map(str::trim) {
            None => innermost(&claims, around),
            Some("off") => None,
            Some(name) => Some(chosen(name, &claims)?),
        };
        let (mut launch, mut names) = (None, vec![CHOICE]);
        if let Some(claim @ Claim { by, rank, size }) = claim {
            if rank >= size {
                return Err(Error::invalid(format!("{} is {rank}, but {} is {size}", by.rank, by.size)));
            }
            names.extend([by.rank, by.size].into_iter().chain(by.mark));
            if by.family == Family::Slurm && choice.is_none() && slurm::is_shell(around) {
                names.push(slurm::TERMINAL);
            } else if size > 1 {
                let copies: Vec<_> = claims.iter().copied().filter(|copy| copy.copies(&claim, around)).collect();
                let (found, read) = Launch::new(claim, &copies, around);
                launch = Some(found);
                names.extend(read);
            }
        }
        let once = names.iter().enumerate().filter(|(place, name)| !names[..*place].contains(name));
        let variables = once.filter_map(|(_, name)| Some(format!("{name}={}", around.variable(name)?))).collect();
        Ok(Self { launch, name: claim.map(|claim| claim.by.name), variables })
    }
}

fn innermost(claims: &[Claim], around: &impl Surroundings) -> Option<Claim> {
    let is_own = |claim: &&Claim| !claim.is_default() && !claims.iter().any(|other| claim.copies(other, around));
    claims.iter().filter(is_own).min_by_key(|claim| std::cmp::Reverse(claim.depth())).copied()
}

fn chosen(name: &str, claims: &[Claim]) -> Result<Claim> {
    let Some(launcher) = LAUNCHERS.iter().rfind(|launcher| launcher.name == name) else {
        let names = "`off`, `torchrun`, `deepspeed`, `env`, `mpirun`, `mpiexec` or `srun`";
        return Err(Error::mismatch(CHOICE, names, format!("{name:?}")));
    };
    claims.iter().find(|claim| claim.by.name == name).copied().ok_or_else(|| {
        let needed: Vec<_> = [launcher.rank, launcher.size].into_iter().chain(launcher.mark).collect();
        Error::invalid(format!("{CHOICE} is {name}, which needs all of {} to be set", needed.join(", ")))
    })
}

impl std::fmt::Display for Detection {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(self.name.unwrap_or("none"))?;
        if self.name.is_some() && self.launch.is_none() {
            formatter.write_str(", alone")?;
        }
        match self.variables.as_slice() {
            [] => Ok(()),
            variables => write!(formatter, " ({})", variables.join(" ")),
        }
    }
}
