"""The core's bytes over torch.distributed.

They take a gloo group of their own, whatever the program's backend. So they never meet the program's collectives, and
never wait for a GPU.
"""

import atexit
import contextlib
import ctypes
import os
import time
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from rankwise import _native
from rankwise.errors import StalledError

TICK = timedelta(milliseconds=50)
# gloo's own timeouts close the connections and name nobody, so the core keeps the deadline.
FOR_EVER = timedelta(days=20)
SECONDS_UNTIL_LATE = 0.5
RANKS_IN_A_KEY = 60


class GlooWire:
    def __init__(self, rank: int, size: int, store: Any) -> None:
        self._rank, self._size, self._calls, self._process = rank, size, 0, os.getpid()
        self._store = store
        self._work: Any = None
        self._answered = False
        self._meet()
        self._gloo: Any = dist.ProcessGroupGloo(dist.PrefixStore("gloo", self._store), rank, size, FOR_EVER)
        atexit.register(self._close)

    def _close(self) -> None:
        """gloo's threads need the interpreter, and its destructor waits for them."""
        if os.getpid() != self._process:
            self.abandon("")
        self._gloo = self._work = None

    def _meet(self) -> None:
        """Making the group blocks until all ranks do."""
        start, deadline = time.monotonic(), _native.default_deadline()
        self.call()
        while missing := self.absent():
            waited = time.monotonic() - start
            if deadline is not None and waited > deadline:
                names = f"rank{'s' * (len(missing) > 1)} {', '.join(map(str, missing))}"
                error = StalledError(f"connecting the ranks stalled for {waited:.1f} s, waiting for {names}")
                error.ranks = missing
                raise error
            time.sleep(min(0.002 + waited / 8, 0.5))

    def call(self) -> None:
        """gloo cannot send what nobody waits for. So each rank sets its bit in the store, without being asked."""
        if not self._answered:
            self._answered = True  # first, so that a store whose host has died is tried only once
            self._store.add(f"{self._calls}/{self._rank // RANKS_IN_A_KEY}", 1 << self._rank % RANKS_IN_A_KEY)

    def answer(self) -> bool:
        """Only collectives that are late touch the store."""
        if time.monotonic() - self._started > SECONDS_UNTIL_LATE:
            self.call()
        return False

    def absent(self) -> list[int]:
        keys = [self._store.add(f"{self._calls}/{key}", 0) for key in range(-(-self._size // RANKS_IN_A_KEY))]
        return [rank for rank in range(self._size) if not keys[rank // RANKS_IN_A_KEY] >> rank % RANKS_IN_A_KEY & 1]

    def start(self, own: bytes) -> None:
        # Buffers of torch's own, since a call that is given up may still write to them.
        self._all = torch.empty((self._size, len(own)), dtype=torch.uint8, device="cpu")
        sent = torch.frombuffer(bytearray(own), dtype=torch.uint8)
        self._calls, self._answered, self._started = self._calls + 1, False, time.monotonic()
        self._work = self._gloo.allgather([list(self._all)], [sent])

    def poll(self) -> bytes | None:
        with contextlib.suppress(RuntimeError):
            self._work.wait(TICK)
        if not self._work.is_completed():
            return None
        self._work.wait()  # raises the failure, if there was one
        return ctypes.string_at(self._all.data_ptr(), self._all.numel())

    def broadcast(self, view: memoryview, root: int, seconds: float | None) -> None:
        options = dist.BroadcastOptions()
        options.rootRank, options.timeout = root, _timeout(seconds)
        _finish(self._gloo.broadcast([torch.frombuffer(view, dtype=torch.uint8)], options))

    def all_reduce(self, view: memoryview, dtype: str, reduce: str, seconds: float | None) -> None:
        options = dist.AllreduceOptions()
        options.reduceOp, options.timeout = getattr(dist.ReduceOp, reduce), _timeout(seconds)
        _finish(self._gloo.allreduce([torch.frombuffer(view, dtype=getattr(torch, dtype))], options))

    def send(self, view: memoryview, to: int, seconds: float | None) -> None:
        self._gloo.send([torch.frombuffer(view, dtype=torch.uint8)], to, 0).wait(_timeout(seconds))

    def receive(self, view: memoryview, source: int, seconds: float | None) -> None:
        self._gloo.recv([torch.frombuffer(view, dtype=torch.uint8)], source, 0).wait(_timeout(seconds))

    def abandon(self, message: str) -> None:
        """Leaks the group, whose destructor would wait for the call that is stuck."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._gloo))


def _timeout(seconds: float | None) -> timedelta:
    return FOR_EVER if seconds is None else timedelta(seconds=min(max(seconds, 0.001), FOR_EVER.total_seconds()))


def _finish(work: Any) -> None:
    """The core's memory is in use until the work ends, so not even Ctrl-C may leave before that."""
    try:
        work.wait()
    finally:
        while not work.is_completed():
            time.sleep(0.001)
