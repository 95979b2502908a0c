"""Timing the sides of a workload in turns, so that the machine's moods fall on all alike."""

import contextlib
import io
import os
import statistics
import subprocess
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

# Does the work once, and returns its seconds.
Side = Callable[[], float]
OURS = "rankwise"


@dataclass
class Workload:
    name: str
    target: float
    sides: Mapping[str, Side]
    runs: int = 5
    # The most that rankwise's process may hold.
    memory_bytes: int | None = None

    def medians(self) -> dict[str, float]:
        """The first round only warms up."""
        rounds = [{name: side() for name, side in self.sides.items()} for _ in range(self.runs + 1)]
        return {name: statistics.median(seconds[name] for seconds in rounds[1:]) for name in self.sides}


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


def in_rust(*arguments: object, ranks: int = 1) -> Side:
    """A workload of timed.rs."""
    return Program([os.environ["RANKWISE_TIMED"], *arguments], ranks)
