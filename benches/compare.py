"""usage: compare.py CORPUS [GROUP...]

Measures the groups, and fails if a target is missed. With none named it measures all, and rewrites the docs' tables.
"""

import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

import caches
import collectives
import report
import sampling
import scale
import speech
import stores
from measure import Figure, Result, Workload
from peers.sources import MissingSourceError

# Each takes the speech corpus and a scratch folder.
GROUPS: dict[str, Callable[[Path, Path], Iterator[Workload | Figure]]] = {
    "replay": caches.replay,
    "write": caches.write,
    "load": speech.load,
    "fbank": speech.fbank,
    "ranks": speech.ranks,
    "sample": sampling.weights,
    "logits": sampling.logits,
    "merge": stores.merge,
    "store": stores.records,
    "embeddings": stores.embeddings,
    "collectives": collectives.collectives,
    "scale": scale.scale,
}


def measure(group: str, corpus: Path) -> Iterator[Result | Figure]:
    torch.set_num_threads(len(os.sched_getaffinity(0)))  # some peers change it
    with tempfile.TemporaryDirectory() as scratch:
        try:
            for found in GROUPS[group](corpus, Path(scratch)):
                yield from found.measure() if isinstance(found, Workload) else [found]
        except MissingSourceError as error:
            print(f"{group}: skipped; {error}")


def main(corpus: Path, groups: list[str]) -> bool:
    if unknown := set(groups) - set(GROUPS):
        sys.exit(f"no such group: {', '.join(unknown)}; there are {', '.join(GROUPS)}")
    results = []
    for group in groups or GROUPS:
        for result in measure(group, corpus):
            print(report.row(result), flush=True)
            results.append(result)
    if not groups:
        report.rewrite(Path(__file__).parents[1] / "docs", results)
    return all(result.holds for result in results)


if __name__ == "__main__":
    sys.exit(not main(Path(sys.argv[1]), sys.argv[2:]))
