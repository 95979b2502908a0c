"""Gradients against torch.distributed, and a small sum against MPI with nothing on top."""

import sys
from collections.abc import Iterator
from pathlib import Path

from measure import OURS, Program, Side, Workload, in_rust

GRADIENT_BYTES = 25 * 10**6


def collectives(corpus: Path, scratch: Path) -> Iterator[Workload]:
    sides: dict[str, Side] = {
        "gloo": Program([sys.executable, Path(__file__).with_name("over_gloo.py"), "gradients", GRADIENT_BYTES], 2),
        OURS: in_rust("gradients", GRADIENT_BYTES, ranks=2),
    }
    small = in_rust("small-sum", ranks=2)
    yield Workload(
        "sum two numbers on 2 ranks", 0.1, {"bare MPI": in_rust("small-sum-in-bare-mpi", ranks=2), OURS: small}
    )
    assert isinstance(small, Program)
    most = small.peak_bytes + 2 * GRADIENT_BYTES
    yield Workload("average 25 MB of gradients on 2 ranks", 2.5, sides, memory_bytes=most)
