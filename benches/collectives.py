"""Gradients against torch.distributed, and a small sum against MPI with nothing on top."""

import sys
from collections.abc import Iterator
from pathlib import Path

from measure import Peer, Program, Workload, in_rust

GRADIENT_BYTES = 25 * 10**6


def collectives(corpus: Path, scratch: Path) -> Iterator[Workload]:
    small = in_rust("small-sum", ranks=2)
    peer = Peer("bare MPI, with no checks", in_rust("small-sum-in-bare-mpi", ranks=2), 0.1)
    yield Workload("Sum two numbers on 2 ranks, in Rust", small, [peer])
    gloo = Program([sys.executable, Path(__file__).with_name("over_gloo.py"), "gradients", GRADIENT_BYTES], 2)
    ours, most = in_rust("gradients", GRADIENT_BYTES, ranks=2), small.peak_bytes + 2 * GRADIENT_BYTES
    yield Workload("Average 25 MB of gradients on 2 ranks, in Rust", ours, [Peer("gloo", gloo, 2.5)], memory_bytes=most)
