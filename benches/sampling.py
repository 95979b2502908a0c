"""Drawing tokens, against AudioCraft's functions on torch's CPU."""

import os
import time
from collections.abc import Iterator
from pathlib import Path

import torch

from measure import OURS, Workload, in_rust
from peers.sources import audiocraft

SHAPES = {(64, 4, 2048): 250, (32, 131072): 50}


def sample(corpus: Path, scratch: Path) -> Iterator[Workload]:
    utils = audiocraft("utils")
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    for shape, k in SHAPES.items():
        probs = torch.softmax(torch.randn(shape) * 3, -1)
        torch.save(probs, scratch / "probs.pt")
        for function, argument, target in (("sample_top_k", k, 40), ("sample_top_p", 0.9, 100), ("multinomial", 1, 40)):

            def theirs(function: str = function, argument: float = argument, probs: torch.Tensor = probs) -> float:
                copy = probs.clone()  # its top-k overwrites the input
                start = time.perf_counter()
                getattr(utils, function)(copy, argument)
                return time.perf_counter() - start

            sides = {"AudioCraft": theirs, OURS: in_rust("sample", scratch / "probs.pt", function, argument)}
            yield Workload(f"{function} {list(shape)}", target, sides, runs=7)
