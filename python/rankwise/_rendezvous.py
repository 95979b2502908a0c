"""Starts torch.distributed, and finds where the ranks meet."""

import os
import socket
import subprocess
import zlib
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from rankwise import _group, _native
from rankwise.errors import NoGroupError


def init(backend: str = "nccl") -> None:
    """Starts torch.distributed under torchrun, mpirun or srun, and picks this rank's GPU. With no GPU it uses gloo."""
    launch = _native.launch()
    if launch is None or dist.is_initialized():
        return
    launcher, own_rank, size, local_rank = launch
    if backend == "nccl" and torch.cuda.is_available():
        torch.cuda.set_device(local_rank % torch.cuda.device_count())
    elif backend == "nccl":
        backend = "gloo"
    # torch's own collectives get the deadline too, but time enough for slow imports.
    timeout = timedelta(seconds=max(_native.default_deadline() or 20 * 86_400, 120))
    store = None if launcher == "torchrun" else _store(launcher, own_rank, size, timeout)
    dist.init_process_group(backend, store=store, rank=own_rank, world_size=size, timeout=timeout)
    _group.current()


def _store(launcher: str, rank: int, size: int, timeout: timedelta) -> Any:
    host, port = os.environ.get("MASTER_ADDR"), os.environ.get("MASTER_PORT")
    if not (host and port) and (world := _group.mpi_world()) is not None:
        is_local = len(set(world.allgather(socket.gethostname()))) == 1
        host = host or world.bcast("127.0.0.1" if is_local else socket.gethostname())
        # Port 0 is any that is free.
        own = dist.TCPStore(host, 0, size, True, timeout, wait_for_workers=False) if rank == 0 else None
        chosen = world.bcast(own.port if own else None)
        return own or dist.TCPStore(host, chosen, size, False, timeout)
    is_local = str(size) in (os.environ.get("OMPI_COMM_WORLD_LOCAL_SIZE"), os.environ.get("MPI_LOCALNRANKS"))
    if not host and is_local and (folder := os.environ.get("PMIX_SERVER_TMPDIR")):
        # mpirun makes that folder for this job, and removes it.
        return dist.FileStore(os.path.join(folder, f"rankwise-{os.environ.get('PMIX_NAMESPACE', '')}"), size)
    host = host or ("127.0.0.1" if is_local else _first_slurm_host())
    if host is None:
        raise NoGroupError(f"{launcher} started ranks on several hosts; install mpi4py, or set MASTER_ADDR")
    job = " ".join(os.environ.get(name, "") for name in ("SLURM_JOB_ID", "SLURM_STEP_ID", "PMIX_NAMESPACE"))
    # Below the ports that the system hands out by itself.
    return dist.TCPStore(host, int(port or 20000 + zlib.crc32(job.encode()) % 12000), size, rank == 0, timeout)


def _first_slurm_host() -> str | None:
    nodes = os.environ.get("SLURM_STEP_NODELIST") or os.environ.get("SLURM_JOB_NODELIST")
    if not nodes:
        return None
    return subprocess.check_output(["scontrol", "show", "hostnames", nodes], text=True).split()[0]
