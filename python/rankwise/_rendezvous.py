"""Starts torch.distributed, where the core says that the ranks meet."""

import logging
import os
import socket
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from rankwise import _group, _native
from rankwise.errors import NoGroupError, StalledError

logger = logging.getLogger("rankwise")

SECONDS_TO_WARN = 30.0
# A short deadline still leaves time for slow imports.
LEAST_SECONDS = 120.0
FOR_EVER = 20 * 86_400.0
MOST_NAMED = 16


def init(backend: str = "nccl") -> None:
    """Starts torch.distributed under torchrun, mpirun or srun, and selects this rank's GPU.

    Without a GPU, it uses gloo in place of NCCL. It does nothing if the process runs alone, or if torch.distributed has
    already started.
    """
    _group.end_mpi_job_on_exceptions()
    launch, meeting = _native.launch(), None if dist.is_initialized() else _native.meeting()
    if launch is None or meeting is None:
        return
    (rank, size), has_gpu = launch[1:3], torch.cuda.is_available()
    if "nccl" in str(backend).lower() and not has_gpu:
        backend = "gloo"
    rendezvous = _Rendezvous(meeting, rank, size)
    is_agents = launch[0] == "torchrun" and _group.is_store_an_agents()
    store = _group.meet(rendezvous.open_store(serves=rank == 0 and not is_agents), rank, size, rendezvous.wait)
    local_rank = rendezvous.local_rank(store)
    if has_gpu:
        torch.cuda.set_device(local_rank % torch.cuda.device_count())
    dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=rendezvous.timeout)
    _group.current()


class _Rendezvous:
    """torch would wait in silence, so it is called only when all ranks have come."""

    def __init__(self, meeting: _native.Meeting, rank: int, size: int) -> None:
        self._meeting, self._rank, self._size = meeting, rank, size
        self._deadline = _native.default_deadline() or FOR_EVER
        self.timeout = timedelta(seconds=max(self._deadline, LEAST_SECONDS))
        self._place = ""

    def open_store(self, serves: bool) -> Any:
        meeting = self._meeting
        is_given = os.environ.get("MASTER_ADDR") and meeting.job is None
        if not is_given and (world := _group.mpi_world()) is not None:
            return self._announced_store(world)
        if meeting.file is not None:
            self._place = os.fspath(meeting.file)
            return dist.FileStore(self._place, self._size)
        if meeting.host is None:
            remedy = "set MASTER_ADDR to rank 0's host" + ", or install mpi4py" * meeting.has_mpi
            raise NoGroupError(f"nothing says where the ranks meet; {remedy}. The launcher is {meeting.launcher}")
        store = self._tcp_store(meeting.host, meeting.port, serves)
        return store if meeting.job is None else dist.PrefixStore(meeting.job, store)

    def _announced_store(self, world: Any) -> Any:
        """On any port that is free, which MPI then tells the others."""
        is_local = len(set(world.allgather(socket.gethostname()))) == 1
        host = os.environ.get("MASTER_ADDR") or world.bcast("127.0.0.1" if is_local else socket.gethostname())
        own = self._tcp_store(host, 0, serves=True) if self._rank == 0 else None
        port = world.bcast(own.port if own else None)
        self._place = f"{host}:{port}"
        return own or self._tcp_store(host, port, serves=False)

    def _tcp_store(self, host: str, port: int, serves: bool) -> Any:
        self._place = f"{host}:{port}"
        if not serves:
            self.wait(lambda: _is_listening(host, port), lambda: [0], lambda: True)
        try:
            return dist.TCPStore(host, port, None, serves, self.timeout, wait_for_workers=False, multi_tenant=port != 0)
        except RuntimeError as error:
            advice = "; if that port is taken, set MASTER_PORT to another" * serves
            raise NoGroupError(f"rank {self._rank} cannot meet the others at {self._place}{advice}: {error}") from error

    def local_rank(self, store: Any) -> int:
        """This rank's number among those on its host."""
        host = socket.gethostname()
        store.set(f"host/{self._rank}", host)
        if self._meeting.local_rank is not None:
            return self._meeting.local_rank
        return sum(store.get(f"host/{rank}").decode() == host for rank in range(self._rank))

    def wait(self, is_done: Callable[[], bool], absent: Callable[[], list[int]], warns: Callable[[], bool]) -> None:
        start, next_warning = time.monotonic(), min(SECONDS_TO_WARN, self._deadline / 2)
        while not is_done():
            waited = time.monotonic() - start
            if waited > self.timeout.total_seconds() and (ranks := absent()):
                error = StalledError(self._report(ranks, waited))
                error.ranks = ranks
                raise error
            if waited > next_warning:
                next_warning *= 4
                if warns() and (ranks := absent()):
                    logger.warning("%s", self._report(ranks, waited))
            time.sleep(min(0.002 + waited / 16, 0.5))

    def _report(self, ranks: list[int], waited: float) -> str:
        names = ", ".join(map(str, ranks[:MOST_NAMED])) + f" and {len(ranks) - MOST_NAMED} more" * (
            len(ranks) > MOST_NAMED
        )
        port = "" if self._meeting.job is None else " If the ranks wait at different ports, set MASTER_PORT."
        return (
            f"rank {self._rank} of {self._size} has been waiting for rank{'s' * (len(ranks) > 1)} {names} at "
            f"{self._place} for {waited:.0f} s. The launcher is {self._meeting.launcher}.{port} "
            "If this process is meant to run alone, set RANKWISE_LAUNCHER=off."
        )


def _is_listening(host: str, port: int) -> bool:
    try:
        with socket.create_connection((host, port), timeout=5):
            return True
    except OSError:  # a pod's name may not resolve until it has started
        return False
