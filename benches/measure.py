"""Timing the sides of a workload in turns, so that the machine's moods fall on all alike."""

import os
import statistics
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass

# Does the work once, and returns its seconds.
Side = Callable[[], float]
OURS = "rankwise"


@dataclass
class Workload:
    name: str
    target: float
    sides: dict[str, Side]
    runs: int = 5

    def medians(self) -> dict[str, float]:
        """The first round only warms up."""
        rounds = [{name: side() for name, side in self.sides.items()} for _ in range(self.runs + 1)]
        return {name: statistics.median(seconds[name] for seconds in rounds[1:]) for name in self.sides}


def in_python(job: Callable[[], object]) -> Side:
    def side() -> float:
        start = time.perf_counter()
        job()
        return time.perf_counter() - start

    return side


def in_rust(*arguments: object) -> Side:
    """A workload of timed.rs."""
    return lambda: float(subprocess.check_output([os.environ["RANKWISE_TIMED"], *map(str, arguments)]))
