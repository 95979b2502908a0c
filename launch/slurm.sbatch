#!/usr/bin/env bash
# Runs a program with one rank for each Slurm task. Options to sbatch override the ones here:
#
#   sbatch --nodes 4 --ntasks-per-node 8 --gpus-per-node 8 --cpus-per-task 12 launch/slurm.sbatch PROGRAM [ARGUMENT...]
#
#SBATCH --job-name rankwise
#SBATCH --nodes 1
#SBATCH --ntasks-per-node 2
#SBATCH --open-mode append
set -euo pipefail

(($#)) || { echo "usage: sbatch [OPTION...] launch/slurm.sbatch PROGRAM [ARGUMENT...]" >&2 && exit 2; }

# srun can start MPI ranks only through PMIx. Without that, mpirun reads the allocation by itself.
if [[ $(srun --mpi=list 2>&1) == *pmix* ]]; then
    # srun does not inherit the cores for each task in every version of Slurm.
    exec srun --mpi=pmix --kill-on-bad-exit ${SLURM_CPUS_PER_TASK:+"--cpus-per-task=$SLURM_CPUS_PER_TASK"} "$@"
fi
exec mpirun --bind-to none "$@"
