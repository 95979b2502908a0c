"""usage: compare.py CORPUS [GROUP...]

Prints each workload's median times, and rankwise's lead over the fastest peer. Fails if a target is missed.
"""

import sys
import tempfile
from pathlib import Path

import collectives
import sampling
import scale
import speech
import stores
from measure import OURS, Program
from peers.sources import MissingSourceError

GROUPS = {"fbank": speech.fbank, "load": speech.load, "sample": sampling.sample}
GROUPS |= {"merge": stores.merge, "store": stores.records, "embeddings": stores.embeddings}
GROUPS |= {"collectives": collectives.collectives}


def compare(group: str, corpus: Path) -> bool:
    held = True
    with tempfile.TemporaryDirectory() as scratch:
        if group == "scale":
            return scale.scale(Path(scratch))
        for workload in GROUPS[group](corpus, Path(scratch)):
            seconds = workload.medians()
            lead = min(value for side, value in seconds.items() if side != OURS) / seconds[OURS]
            times = ", ".join(f"{side} {1e3 * value:.4g} ms" for side, value in seconds.items())
            print(f"{workload.name}: {times}: {lead:.3g}x (target {workload.target}x)", flush=True)
            held &= lead >= workload.target
            if workload.memory_bytes and isinstance(ours := workload.sides[OURS], Program):
                print(f"  peak memory {ours.peak_bytes / 1e6:.0f} MB (at most {workload.memory_bytes / 1e6:.0f})")
                held &= ours.peak_bytes <= workload.memory_bytes
    return held


def main(corpus: Path, groups: list[str]) -> bool:
    if unknown := set(groups) - {*GROUPS, "scale"}:
        sys.exit(f"no such group: {', '.join(unknown)}; there are {', '.join(GROUPS)} and scale")
    held = True
    for group in groups or [*GROUPS, "scale"]:
        try:
            held &= compare(group, corpus)
        except MissingSourceError as error:
            print(f"{group}: skipped; {error}")
    return held


if __name__ == "__main__":
    sys.exit(not main(Path(sys.argv[1]), sys.argv[2:]))
