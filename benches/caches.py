"""Batch caches, against AudioCraft's own code, LitData and safetensors files."""

import shutil
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from measure import Peer, Side, Workload, in_python, in_rust
from peers import musicgen, shards
from peers.sources import audiocraft
from rankwise import cache as ours

STEPS = 40
MUSIC, LARGE = "2,560 MusicGen items", "1,280 items of 192 KB"


def contents() -> dict[str, Sequence[Sequence[Any]]]:
    """Rows are separate tensors: given one batched tensor, AudioCraft stores the whole batch in every entry."""
    features, tokens = [torch.randn(600, 80) for _ in range(32)], [torch.randint(9999, (64,)) for _ in range(32)]
    return {
        MUSIC: [[musicgen.music_info(index) for index in range(64)]],
        LARGE: [features, tokens, [f"utt-{index}" for index in range(32)]],
    }


def write_epoch(cache: ModuleType, folder: Path, content: Sequence[Sequence[Any]]) -> None:
    writer = cache.CachedBatchWriter(folder)
    writer.start_epoch(1)
    for _ in range(STEPS):
        writer.save(*content)


def write(corpus: Path, scratch: Path) -> Iterator[Workload]:
    def side(cache: ModuleType, content: Sequence[Sequence[Any]]) -> float:
        seconds = in_python(partial(write_epoch, cache, scratch / "cache", content))()
        shutil.rmtree(scratch / "cache")
        return seconds

    for (name, content), target in zip(contents().items(), (5, 4), strict=True):
        peer = Peer("AudioCraft", partial(side, audiocraft("cache"), content), target)
        yield Workload(f"Write {name}", partial(side, ours, content), [peer], runs=9)


def loader(cache: ModuleType, folder: Path, size: int, workers: int) -> Any:
    made = cache.CachedBatchLoader(folder, size, num_workers=workers)
    made.start_epoch(1)
    return made


def taking(batches: shards.Batches, size: int, use: bool) -> Side:
    """With `use`, tensors are copied once, as on their way to a GPU; a mapped file is not read before that."""
    staging = {torch.float32: torch.empty(size, 600, 80), torch.int16: torch.empty(size, 4, 1500, dtype=torch.int16)}

    def run() -> None:
        items = 0
        for first, *_ in batches():
            items += len(first)
            if use and isinstance(first, torch.Tensor):
                staging[first.dtype].copy_(first)
            elif use:
                torch.stack([item.audio_tokens for item in first], out=staging[torch.int16])
        assert items == STEPS * size

    return in_python(run)


def read_files(folder: Path) -> None:
    for file in folder.iterdir():
        file.read_bytes()


def replay(corpus: Path, scratch: Path) -> Iterator[Workload]:
    theirs, threads = audiocraft("cache"), torch.get_num_threads()
    for (name, content), target in zip(contents().items(), (25, 12), strict=True):
        folder, size = scratch / name, len(content[0])
        write_epoch(theirs, folder, content)
        own = partial(loader, ours, folder, size, 2)
        settings = [taking(partial(loader, theirs, folder, size, workers), size, False) for workers in (1, 2)]
        peers = [Peer("AudioCraft", side, target) for side in settings]
        if name == MUSIC:
            peers.append(Peer("only reading the files", in_python(partial(read_files, folder / "00001")), 1 / 6))
        yield Workload(f"Replay {name}", taking(own, size, False), peers)

        torch.set_num_threads(1)  # as under torchrun
        peers = [Peer("LitData", taking(way, size, True)) for way in shards.litdata(folder / "lit", content, STEPS)]
        for label, stacked in ("safetensors", False), ("safetensors, stacked beforehand", True):
            ways = shards.safetensors(folder / label, content, STEPS, stacked)
            peers += [Peer(label, taking(way, size, True)) for way in ways]
        yield Workload(f"Replay and copy {name}", taking(own, size, True), peers)
        torch.set_num_threads(threads)
    floor = Peer("only reading the files, on one core", in_rust("read", folder / "00001"), 1 / 1.5)
    yield Workload(f"Replay {LARGE}, in Rust", in_rust("replay", folder), [floor], runs=9)
