"""FLAC on a server that takes 50 ms to answer, and on a disk that takes 10 ms a call."""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tarfile
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

from general import timed_epoch
from measure import Figure, Peer, Workload
from peers import general, loaders, remote
from rankwise import Loader

SHARDS, RANKS = 8, 4
REQUEST_SECONDS, CALL_MILLISECONDS = 0.05, 10
ENOUGH_CLIPS_A_SECOND, SHARE_OF_LOCAL, MOST_BYTES = 500, 0.8, 1.1
HERE = Path(__file__).parent


def loader(data: object, index: Path, **keys: Any) -> Loader:
    return Loader(data, batch_size=general.BATCH_ROWS, index_dir=index, **keys)


def seconds_of_epoch(data: object, index: Path) -> float:
    """From making the loader; the first round only makes the index."""

    def once() -> float:
        start = time.perf_counter()
        sum(1 for _ in loader(data, index))
        return time.perf_counter() - start

    return statistics.median([once() for _ in range(4)][1:])


def speed(work: str, clips: int, slow: float, local: float) -> Figure:
    least = min(ENOUGH_CLIPS_A_SECOND, SHARE_OF_LOCAL * clips / local)
    found = f"{clips / slow:,.0f} clips a second, {local / slow:.0%} of local"
    return Figure(work, found, f"at least {least:,.0f}", clips / slow >= least)


def share_of_bytes(work: str, fetched: int, own: int) -> Figure:
    return Figure(work, f"{fetched / own:.3f} of the clips' own", f"{MOST_BYTES}", fetched <= MOST_BYTES * own)


def on_all_ranks(data: object, index: Path) -> int:
    """The bytes that they read."""
    ranks = [loader(data, index, rank=rank, world_size=RANKS) for rank in range(RANKS)]
    return sum(int(each.timings()["bytes"]) for each in ranks if sum(1 for _ in each))


@contextlib.contextmanager
def slow_server(folder: Path) -> Iterator[str]:
    command = [sys.executable, str(HERE / "slow_server.py"), str(folder), str(REQUEST_SECONDS)]
    direct = mock.patch.dict(os.environ, no_proxy="127.0.0.1", NO_PROXY="127.0.0.1")
    with direct, subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        assert server.stdout
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.kill()


def counts(url: str) -> list[int]:
    """The server's requests and bytes since the last call."""
    with urllib.request.urlopen(f"{url}/counts") as answer:
        return list(json.load(answer))


def remote_storage(corpus: Path, scratch: Path) -> Iterator[Workload | Figure]:
    clips, index = loaders.unpack(corpus, "flac", scratch / "clips"), scratch / "index"
    own, each = sum(clip.stat().st_size for clip in clips), -(-len(clips) // SHARDS)
    for shard in range(SHARDS):
        with tarfile.open(scratch / f"{shard}.tar", "w") as archive:
            for number, clip in enumerate(clips[shard * each :][:each]):
                archive.add(clip, f"{shard}-{number}.flac")
    remote.write_shar(general.write_cuts(clips), scratch / "shar", each)
    pattern, work = f"{{0..{SHARDS - 1}}}.tar", "FLAC shards at 50 ms a request"

    with slow_server(scratch) as url:
        data, urls = f"{url}/{pattern}", [f"{url}/{shard}.tar" for shard in range(SHARDS)]
        yield speed(work, len(clips), seconds_of_epoch(data, index), seconds_of_epoch(scratch / pattern, index))
        cores = len(os.sched_getaffinity(0))
        epochs = [("webdataset", remote.webdataset(urls, workers)) for workers in (0, cores, 2 * cores)]
        epochs += [("Lhotse", remote.lhotse_shar(f"{url}/shar", SHARDS, workers)) for workers in (cores, 2 * cores)]
        ours = timed_epoch(lambda: (batch["audio"] for batch in loader(data, index)), len(clips))
        peers = [Peer(name, timed_epoch(epoch, len(clips))) for name, epoch in epochs]
        yield Workload(f"Waveforms of {len(clips):,} clips in {work}", ours, peers, runs=3)

        counts(url), on_all_ranks(data, index)
        yield share_of_bytes(f"{work}: bytes that {RANKS} ranks fetch", counts(url)[1], own)
        with mock.patch.dict(os.environ, RANKWISE_DISK_CACHE=str(scratch), RANKWISE_DISK_CACHE_GB="1"):
            cached = loader(data, index)
            list(map(len, cached)), counts(url), list(map(len, cached))
        requests = counts(url)[0]
        yield Figure(f"{work}: requests in a second epoch, with a disk cache", str(requests), "0", requests == 0)

    library = scratch / "faulty_disk.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, HERE.parent / "tests/faulty_disk.c", "-ldl"], check=True)
    slow = {"LD_PRELOAD": str(library), "FS_OPEN_MS": str(CALL_MILLISECONDS), "FS_READ_MS": str(CALL_MILLISECONDS)}
    for name, match, path in ("FLAC shards", ".tar", scratch / pattern), ("FLAC files", ".flac", scratch / "clips"):
        command, work = [sys.executable, __file__, str(path), str(index)], f"{name} at 10 ms a call"
        local = seconds_of_epoch(path, index)
        seconds, read = subprocess.check_output(command, env=os.environ | slow | {"FS_MATCH": match}).split()
        yield speed(work, len(clips), float(seconds), local)
        yield share_of_bytes(f"{work}: bytes that {RANKS} ranks read", int(read), own)


if __name__ == "__main__":
    print(seconds_of_epoch(sys.argv[1], Path(sys.argv[2])), on_all_ranks(sys.argv[1], Path(sys.argv[2])))
