"""usage: compare.py CORPUS [GROUP...]

Measures the groups, and fails if a target is missed. With none named it measures all. It rewrites each part of the
docs' figures whose groups were all measured.
"""

import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

import augment
import caches
import collectives
import decoders
import general
import overlap
import plans
import remote
import report
import sampling
import scale
import speech
import stores
from measure import Figure, Result, Workload
from peers.sources import MissingSourceError

# Each takes the speech corpus and a scratch folder.
Groups = dict[str, Callable[[Path, Path], Iterator[Workload | Result | Figure]]]

LOADER: Groups = {
    "loader": general.loader,
    "decoders": decoders.forms,
    "remote": remote.remote_storage,
    "icefall": augment.icefall,
    "crops": augment.crops,
    "spans": general.spans,
    "tars": general.tars,
    "plans": plans.plans,
}
REPLACEMENTS: Groups = {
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
    "overlap": overlap.overlap,
    "scale": scale.scale,
}
GROUPS = LOADER | REPLACEMENTS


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
    results: dict[str, list[Result | Figure]] = {group: [] for group in groups or GROUPS}
    for group, found in results.items():
        for result in measure(group, corpus):
            print(report.row(result), flush=True)
            found.append(result)
    for part, needed in ("loader", LOADER), ("replacements", REPLACEMENTS):
        if needed.keys() <= results.keys():
            report.rewrite(Path(__file__).parents[1] / "docs", part, [each for key in needed for each in results[key]])
    return all(result.holds for found in results.values() for result in found)


if __name__ == "__main__":
    sys.exit(not main(Path(sys.argv[1]), sys.argv[2:]))
