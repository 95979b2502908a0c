"""The link for sums that start during the backward pass.

Ranks start them at different moments, so they must not share a queue with collectives that the program makes meanwhile.
"""

import atexit
import contextlib
import ctypes
import os
import time
import uuid
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from rankwise import _group, _native
from rankwise._buckets import HOST, Ranks
from rankwise._gloo_wire import FOR_EVER, TICK
from rankwise._patient_threads import PatientThreads
from rankwise.errors import RankwiseError, StalledError


class SideLink:
    def __init__(self) -> None:
        # A block inside another does not overlap, since their sums could start in any order.
        self.is_busy = False
        self.threads = PatientThreads()
        self._gloo: Any = None
        self._backend: Any = None
        self._opened: set[torch.device] = set()
        self._under_way: list[Any] = []
        self._process = os.getpid()

    def open(self, ranks: Ranks, place: int, device: torch.device) -> None:
        """All ranks call it before each step. It blocks, which `start` must not."""
        self._under_way = [work for work in self._under_way if not work.is_completed()]  # a failed step's
        if place == HOST and self._gloo is None:
            store = _group.torch_store(ranks.core.broadcast(lambda: uuid.uuid4().bytes, 0).hex())
            with self.threads.adopting():
                self._gloo = dist.ProcessGroupGloo(store, ranks.core.rank, ranks.core.size, FOR_EVER)
        self.threads.wait_their_turn()
        if place != HOST and device not in self._opened:
            if self._backend is None:
                self._backend = _backend_for(ranks)
            dist.all_reduce(torch.zeros(1, device=device), group=self._backend)  # NCCL connects at its first call
            self._opened.add(device)

    def start(self, flat: torch.Tensor, place: int) -> Any:
        if place != HOST:
            return dist.all_reduce(flat, group=self._backend, async_op=True)
        self._under_way.append(self._gloo.allreduce([flat]))
        return self._under_way[-1]

    def wait(self, work: Any, place: int) -> None:
        if place != HOST:
            work.wait()  # with NCCL only the stream waits
            return
        start, deadline = time.monotonic(), _native.default_deadline()
        while not work.is_completed():
            with contextlib.suppress(RuntimeError):
                work.wait(TICK)
            if deadline is not None and (waited := time.monotonic() - start) > deadline:
                error = StalledError(f"summing gradients stalled for {waited:.1f} s, though every rank began it")
                error.ranks = []
                raise error
        try:
            work.wait()
        except RuntimeError as error:
            raise RankwiseError(f"summing gradients: {error}") from error
        with contextlib.suppress(ValueError):
            self._under_way.remove(work)

    def close(self) -> None:
        """gloo's destructor waits for its threads, which may be stuck, or be the parent's."""
        if os.getpid() != self._process or not all(work.is_completed() for work in self._under_way):
            ctypes.pythonapi.Py_IncRef(ctypes.py_object((self._gloo, self._under_way)))
        self._gloo = self._backend = None


def can_serve(ranks: Ranks, place: int) -> bool:
    """Only the whole job can make a process group.

    `use_local_synchronization` names one by how many this rank has, which may differ between ranks, and splits the
    whole job's communicator if that is bound to a device.
    """
    return place == HOST or ranks.core.size == dist.get_world_size()


def _backend_for(ranks: Ranks) -> Any:
    timeout = timedelta(seconds=max(_native.default_deadline() or FOR_EVER.total_seconds(), 120))
    return dist.new_group(timeout=timeout, backend=dist.get_backend(ranks.torch))


_links: dict[_native.Group, SideLink] = {}


def of(ranks: Ranks) -> SideLink:
    if ranks.core not in _links:
        _links[ranks.core] = SideLink()
    return _links[ranks.core]


@atexit.register
def _close() -> None:
    for link in _links.values():
        link.close()
