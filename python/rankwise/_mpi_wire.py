"""The core's bytes over mpi4py. MPI cannot take a call back, so a failure ends the job."""

import contextlib
import functools
import io
import os
import sys
import threading
import time
from types import TracebackType
from typing import Any, NoReturn

from mpi4py import MPI

from rankwise import _native

DATA, CALL, HERE = range(3)
TICK = 0.05
SECONDS_TO_ABORT = 5.0
TYPES = {"float32": MPI.FLOAT, "float64": MPI.DOUBLE, "int32": MPI.INT32_T, "int64": MPI.INT64_T}


def abort(world: Any, message: str) -> NoReturn:
    stream = sys.stderr
    if isinstance(stream, io.StringIO) and sys.__stderr__ is not None:
        # torch's excepthook collects the traceback there, to print it after ours has returned.
        message, stream = stream.getvalue() + message, sys.__stderr__
    with contextlib.suppress(OSError, ValueError):  # a closed stream must not keep the job alive
        print(message, end="", file=stream, flush=True)
    # Aborting asks the launcher, and waits for ever if the link to it is what failed.
    threading.Timer(SECONDS_TO_ABORT, os._exit, [1]).start()
    world.Abort(1)
    os._exit(1)


@functools.cache
def _hook() -> list[Any]:
    """Holds the world that an uncaught exception aborts."""
    worlds: list[Any] = []
    earlier, process = sys.excepthook, os.getpid()

    def hook(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        try:
            earlier(kind, error, traceback)
            sys.stdout.flush()
        finally:
            if os.getpid() == process:
                abort(worlds[0], f"rankwise: rank {worlds[0].rank} failed, and ends the job\n")

    sys.excepthook = hook
    return worlds


def abort_on_uncaught_exceptions(world: Any) -> None:
    """A rank that raised would otherwise wait at its exit for the others, which wait for it."""
    _hook()[:] = [world]


class MpiWire:
    def __init__(self, world: Any) -> None:
        self._world = world
        self._comm, request = world.Idup()
        self._finish(request, _native.default_deadline(), "connecting the ranks")

    def _finish(self, request: Any, seconds: float | None, what: str = "a transfer") -> None:
        start = time.monotonic()
        try:
            while not request.Test():
                waited = time.monotonic() - start
                if seconds is not None and waited > seconds:
                    raise TimeoutError(f"{what} stalled for {waited:.1f} s")
                time.sleep(0 if waited < 0.5 else 0.001)
        except BaseException as error:  # MPI is still using the buffer
            abort(self._world, f"rankwise: error on rank {self._world.rank}: {error!r}\n")

    def start(self, own: bytes) -> None:
        self._own, self._all = own, bytearray(len(own) * self._comm.size)
        self._started = time.monotonic()
        self._request = self._comm.Iallgather([own, MPI.BYTE], [self._all, MPI.BYTE])

    def poll(self) -> bytes | None:
        end = time.monotonic() + TICK
        while not self._request.Test():
            now = time.monotonic()
            if now > end:
                return None
            time.sleep(0 if now - self._started < 0.002 else 0.0005)
        return bytes(self._all)

    def _take(self, tag: int) -> list[int]:
        senders, status = [], MPI.Status()
        while self._comm.Iprobe(MPI.ANY_SOURCE, tag, status):
            senders.append(status.source)
            self._comm.Recv([None, MPI.BYTE], status.source, tag)
        return senders

    def _post(self, tag: int, to: int) -> None:
        self._comm.Isend([None, MPI.BYTE], to, tag).Free()

    def _others(self) -> set[int]:
        return set(range(self._comm.size)) - {self._comm.rank}

    def call(self) -> None:
        self._take(HERE)
        for rank in self._others():
            self._post(CALL, rank)

    def answer(self) -> bool:
        callers = self._take(CALL)
        for caller in callers:
            self._post(HERE, caller)
        return bool(callers)

    def absent(self) -> list[int]:
        return sorted(self._others().difference(self._take(HERE)))

    def broadcast(self, view: memoryview, root: int, seconds: float | None) -> None:
        self._finish(self._comm.Ibcast([view, MPI.BYTE], root), seconds)

    def all_reduce(self, view: memoryview, dtype: str, reduce: str, seconds: float | None) -> None:
        self._finish(self._comm.Iallreduce(MPI.IN_PLACE, [view, TYPES[dtype]], getattr(MPI, reduce)), seconds)

    def send(self, view: memoryview, to: int, seconds: float | None) -> None:
        self._finish(self._comm.Isend([view, MPI.BYTE], to, DATA), seconds)

    def receive(self, view: memoryview, source: int, seconds: float | None) -> None:
        self._finish(self._comm.Irecv([view, MPI.BYTE], source, DATA), seconds)

    def abandon(self, message: str) -> None:
        abort(self._world, f"{message}\n" if message.startswith("rankwise") else f"rankwise: error: {message}\n")
