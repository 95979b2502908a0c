//! What each launcher sets, by its own source: torchrun's `local_elastic_agent.py`, DeepSpeed's `launch.py`, Dora's
//! `executor.py`, Slurm's `env.c` and `mpi_pmi2.c`, and enroot's `50-slurm-pytorch.sh`.

use super::*;

/// `NAME=value` words, of which a later one wins. `typed` stands for a command of an interactive shell.
struct Words(String);

impl Surroundings for Words {
    fn variable(&self, name: &str) -> Option<String> {
        let value = self.0.split(' ').rev().find_map(|word| word.strip_prefix(name)?.strip_prefix('='))?;
        (!value.is_empty()).then(|| value.into())
    }

    fn is_command_of(&self, _task: usize) -> bool {
        self.0.contains("typed")
    }

    fn parent(&self) -> u32 {
        self.number("parent").unwrap_or(1) as u32
    }
}

const TORCHRUN: &str = "TORCHELASTIC_RUN_ID=none RANK=9 WORLD_SIZE=16 LOCAL_RANK=1 LOCAL_WORLD_SIZE=4 MASTER_ADDR=head";
const DEEPSPEED: &str = "CROSS_RANK=1 RANK=9 WORLD_SIZE=16 LOCAL_RANK=1 LOCAL_SIZE=8 MASTER_ADDR=head";
const DORA: &str = "RANK=1 WORLD_SIZE=4 LOCAL_RANK=1 MASTER_ADDR=127.0.0.1";
const POD: &str = "RANK=1 WORLD_SIZE=4 MASTER_ADDR=head";
const ONE: &str = "RANK=0 WORLD_SIZE=1 LOCAL_RANK=0";
const MPIRUN: &str =
    "OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=3 OMPI_COMM_WORLD_LOCAL_RANK=0 OMPI_COMM_WORLD_LOCAL_SIZE=1";
const MPIRUN_OF_ONE: &str = "OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=1";
const HYDRA: &str = "PMI_RANK=5 PMI_SIZE=6 MPI_LOCALRANKID=2 MPI_LOCALNRANKS=3";
const SRUN: &str = "SLURM_PROCID=11 SLURM_STEP_NUM_TASKS=12 SLURM_LOCALID=3 SLURM_NODEID=2 SLURM_JOB_ID=7 \
                    SLURM_STEP_TASKS_PER_NODE=4(x3) SLURM_STEP_NODELIST=gpu[08-10] SLURM_JOB_NODELIST=gpu[07-10]";
const PMI2: &str = "PMI_RANK=11 PMI_SIZE=12";
const ENROOT: &str = "PYTORCH_VERSION=2 MASTER_PORT=61007 RANK=11 WORLD_SIZE=12 LOCAL_RANK=3";
const PTY: &str = "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=4 SLURM_LOCALID=0 SLURM_STEP_TASKS_PER_NODE=4 \
                   SLURM_PTY_PORT=4000 SLURM_TASK_PID=50";

/// The launcher, rank/size, local rank/ranks on the host, `mpi` if that can start, and rank 0's host.
const RULES: &[(&[&str], &str)] = &[
    (&[], "none"),
    (&[TORCHRUN], "torchrun 9/16 1/4 head"),
    (&[DEEPSPEED], "deepspeed 9/16 1/8 head"),
    (&[DORA], "env 1/4 1/4 127.0.0.1"),
    (&[MPIRUN], "mpirun 2/3 0/1 mpi"),
    (&[HYDRA], "mpiexec 5/6 2/3 mpi"),
    (&[SRUN], "srun 11/12 3/4 gpu08"),
    (&[SRUN, "PMIX_RANK=11"], "srun 11/12 3/4 mpi gpu08"),
    (&[SRUN, PMI2], "srun 11/12 3/4 mpi gpu08"),
    // A batch script.
    (&["SLURM_PROCID=0 SLURM_NTASKS=8"], "none"),
    // A local rank that nothing tells is not made up.
    (&[POD], "env 1/4 ?/1 head"),
    (&[PMI2], "mpiexec 11/12 ?/1 mpi"),
    (&[POD, "LOCAL_RANK=-1"], "env 1/4 ?/1 head"),
    (&[POD, "LOCAL_WORLD_SIZE=1"], "env 1/4 0/1 head"),
    (&[POD, "MASTER_ADDR=localhost"], "env 1/4 1/4 localhost"),
    (&[POD, "RANK=0 MASTER_ADDR=localhost MASTER_PORT=23456"], "env 0/4 ?/1 localhost"),
    // The inner launcher decides, even if it starts one process.
    (&[SRUN, TORCHRUN], "torchrun 9/16 1/4 head"),
    (&[SRUN, PMI2, TORCHRUN, "RANK=11 WORLD_SIZE=12"], "torchrun 11/12 1/4 head"),
    (&[SRUN, TORCHRUN, ONE], "torchrun alone"),
    (&[MPIRUN, DEEPSPEED, ONE], "deepspeed alone"),
    (&[MPIRUN, DORA], "env 1/4 1/4 127.0.0.1"),
    (&[SRUN, POD], "env 1/4 ?/1 head"),
    (&[SRUN, MPIRUN], "mpirun 2/3 0/1 mpi gpu07"),
    (&[SRUN, HYDRA], "mpiexec 5/6 2/3 mpi gpu07"),
    (&[SRUN, MPIRUN_OF_ONE], "mpirun alone"),
    (&[POD, MPIRUN], "mpirun 2/3 0/1 mpi head"),
    (&[MPIRUN_OF_ONE, POD], "env 1/4 ?/1 head"),
    // Copies and defaults hide nothing.
    (&[MPIRUN, "RANK=2 WORLD_SIZE=3 LOCAL_RANK=0"], "mpirun 2/3 0/1 mpi"),
    (&[SRUN, ENROOT, "PMIX_RANK=11"], "srun 11/12 3/4 mpi gpu08"),
    (&[SRUN, ENROOT, PMI2], "srun 11/12 3/4 mpi gpu08"),
    (&[SRUN, ENROOT], "srun 11/12 3/4 gpu08"),
    (&[SRUN, ENROOT, MPIRUN], "mpirun 2/3 0/1 mpi gpu07"),
    (&[PMI2, ENROOT], "mpiexec 11/12 3/1 mpi"),
    (&[ONE, MPIRUN], "mpirun 2/3 0/1 mpi"),
    (&[ONE, SRUN], "srun 11/12 3/4 gpu08"),
    // A shell is alone, and what it launches is not.
    (&[PTY, "typed"], "srun alone"),
    (&[PTY, "SLURM_TASK_PID="], "srun alone"),
    (&[PTY, "typed PMI_RANK=0 PMI_SIZE=4"], "srun alone"),
    (&[PTY, "typed", ENROOT, "RANK=0 WORLD_SIZE=4 LOCAL_RANK=0"], "srun alone"),
    (&[PTY, "typed", DORA, "RANK=0 LOCAL_RANK=0"], "env 0/4 0/4 127.0.0.1"),
    (&[PTY, "typed PMI_RANK=0 PMI_SIZE=4", DORA, "RANK=0 LOCAL_RANK=0"], "env 0/4 0/4 127.0.0.1"),
    (&[PTY, "typed", ENROOT, DORA, "RANK=0 LOCAL_RANK=0"], "env 0/4 0/1 127.0.0.1"),
    (&[PTY, "typed", MPIRUN], "mpirun 2/3 0/1 mpi"),
    (&[PTY], "srun 0/4 0/4 127.0.0.1"),
    (&[PTY, "SLURM_TASK_PID=", SRUN], "srun 11/12 3/4 gpu08"),
    // Slurm's lists.
    (&[SRUN, "SLURM_STEP_TASKS_PER_NODE=2(x2),8"], "srun 11/12 3/8 gpu08"),
    (&[SRUN, "SLURM_STEP_TASKS_PER_NODE=2,5(x2) SLURM_NTASKS_PER_NODE=8"], "srun 11/12 3/5 gpu08"),
    (&[SRUN, "SLURM_STEP_TASKS_PER_NODE=4(x SLURM_NTASKS_PER_NODE=6"], "srun 11/12 3/6 gpu08"),
    (&[SRUN, "SLURM_STEP_NODELIST=a,b[1-2]"], "srun 11/12 3/4 a"),
    (&[SRUN, "SLURM_STEP_NODELIST=r[1-2]-n[007,009-011].eu,z"], "srun 11/12 3/4 r1-n007.eu"),
    (&[SRUN, "SLURM_STEP_NODELIST=gpu[1-"], "srun 11/12 3/4"),
    // The user's word.
    (&[SRUN, "RANKWISE_LAUNCHER=off"], "none"),
    (&[SRUN, TORCHRUN, "RANKWISE_LAUNCHER=srun"], "srun 11/12 3/4 head"),
    (&[POD, MPIRUN, "RANKWISE_LAUNCHER=env"], "env 1/4 ?/1 head"),
    (&[PTY, "typed RANKWISE_LAUNCHER=srun"], "srun 0/4 0/4 127.0.0.1"),
    (&[POD, "RANKWISE_LAUNCHER=srun"], "error: needs all of SLURM_PROCID, SLURM_STEP_NUM_TASKS"),
    (&["RANKWISE_LAUNCHER=slurm"], "error: found \"slurm\""),
    (&["RANK=2 WORLD_SIZE=2"], "error: RANK is 2, but WORLD_SIZE is 2"),
    (&[POD, "MASTER_PORT=70000"], "error: MASTER_PORT"),
];

fn summary(around: &Words) -> Result<String> {
    let Detection { launch, name, .. } = Detection::read(around)?;
    let (Some(name), Some(launch), Some(meeting)) = (name, launch, Meeting::read(around)?) else {
        return Ok(name.map_or("none".into(), |name| format!("{name} alone")));
    };
    let local_rank = meeting.local_rank.map_or("?".into(), |number| number.to_string());
    let place = format!("{name} {}/{} {local_rank}/{}", launch.rank, launch.size, launch.ranks_on_host);
    let parts = [Some(place), meeting.has_mpi.then(|| "mpi".into()), meeting.host];
    Ok(parts.into_iter().flatten().collect::<Vec<_>>().join(" "))
}

#[test]
fn every_rule_holds() {
    for (parts, expected) in RULES {
        match (summary(&Words(parts.join(" "))), expected.strip_prefix("error: ")) {
            (Err(error), Some(words)) => assert!(error.to_string().contains(words), "{error}"),
            (found, _) => assert_eq!(found.unwrap(), *expected, "{parts:?}"),
        }
    }
}

#[test]
fn copies_under_an_srun_with_no_mpi_do_not_start_it() {
    let launcher = |parts: &[&str]| Detection::read(&Words(parts.join(" "))).unwrap().launch.unwrap().launcher;
    assert_eq!([launcher(&[SRUN, ENROOT]), launcher(&[SRUN, ENROOT, PMI2])], ["torchrun", "srun"]);
}

#[test]
fn ranks_share_the_cpus_of_their_launcher_or_of_their_slurm_node() {
    let pool = |parts: &[&str]| Detection::read(&Words(parts.join(" "))).unwrap().launch.unwrap().pool;
    let srun = format!("{SRUN} SLURM_CPUS_ON_NODE=32");
    assert_eq!(
        [pool(&[&srun]), pool(&[&srun, TORCHRUN]), pool(&[MPIRUN])],
        [Pool::Of(32), Pool::Parent, Pool::Unknown]
    );
}

#[test]
fn a_port_is_the_same_within_a_job_and_differs_between_jobs() {
    let port = |parts: &[&str]| Meeting::read(&Words(parts.join(" "))).unwrap().unwrap().port;
    assert_eq!(port(&[DORA]), port(&[DORA, "RANK=2 LOCAL_RANK=2"]));
    assert_ne!(port(&[DORA]), port(&[DORA, "parent=2"]));
    assert_eq!(port(&[SRUN]), port(&[SRUN, "parent=2"]));
    assert_ne!(port(&[SRUN]), port(&[SRUN, "SLURM_STEP_ID=1"]));
    assert_eq!(port(&[SRUN, MPIRUN]), port(&[SRUN, MPIRUN, "SLURM_STEP_ID=1"]));
    assert_eq!(port(&[SRUN, ENROOT]), 61007);
}
