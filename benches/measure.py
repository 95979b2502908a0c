"""Timing the sides of a workload in turns, so that the machine's moods fall on all alike."""

import contextlib
import io
import os
import statistics
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

# Does the work once, and returns its seconds.
Side = Callable[[], float]


@dataclass
class Peer:
    """Of several with one name, which are its settings, the fastest counts."""

    name: str
    side: Side
    # The least lead that rankwise should have.
    target: float = 1


@dataclass
class Result:
    work: str
    peer: str
    theirs: float
    ours: float
    target: float

    @property
    def lead(self) -> float:
        return self.theirs / self.ours

    @property
    def holds(self) -> bool:
        return self.lead >= self.target


@dataclass
class Figure:
    """Something that has a limit and no peer."""

    name: str
    found: str
    limit: str = ""
    holds: bool = True


@dataclass
class Workload:
    name: str
    ours: Side
    peers: Sequence[Peer]
    runs: int = 5
    # The most that rankwise's process may hold.
    memory_bytes: int | None = None

    def measure(self) -> list[Result | Figure]:
        """Medians; the first round only warms up."""
        sides = [*(peer.side for peer in self.peers), self.ours]
        rounds = [[side() for side in sides] for _ in range(self.runs + 1)]
        *theirs, ours = map(statistics.median, zip(*rounds[1:], strict=True))
        best: dict[str, Result] = {}
        for peer, seconds in zip(self.peers, theirs, strict=True):
            if peer.name not in best or seconds < best[peer.name].theirs:
                best[peer.name] = Result(self.name, peer.name, seconds, ours, peer.target)
        if self.memory_bytes is None or not isinstance(self.ours, Program):
            return [*best.values()]
        peak, most = self.ours.peak_bytes, self.memory_bytes
        memory = Figure(f"{self.name}: peak memory", f"{peak / 1e6:,.0f} MB", f"{most / 1e6:,.0f} MB", peak <= most)
        return [*best.values(), memory]


def in_python(job: Callable[[], object]) -> Side:
    def side() -> float:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            start = time.perf_counter()
            job()
            return time.perf_counter() - start

    return side


@dataclass
class Program:
    """A side that is a process of its own, and prints its seconds and its peak memory in bytes."""

    command: list[object]
    ranks: int = 1
    peak_bytes: int = 0

    def __call__(self) -> float:
        launcher = ["mpirun", "--bind-to", "none", "-n", self.ranks] if self.ranks > 1 else []
        seconds, peak = subprocess.check_output(list(map(str, launcher + self.command))).split()[-2:]
        self.peak_bytes = max(self.peak_bytes, int(peak))
        return float(seconds)


def in_rust(*arguments: object, ranks: int = 1) -> Program:
    """A workload of timed.rs."""
    return Program([os.environ["RANKWISE_TIMED"], *arguments], ranks)
