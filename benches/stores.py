"""Blocks, record stores and embeddings, against Retro's, DensePose's and AudioCraft's own code."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np
import torch

from measure import OURS, Program, Workload, in_python, in_rust
from over_gloo import CSE
from peers import sources

MB = 10**6


def merge(corpus: Path, scratch: Path) -> Iterator[Workload]:
    retro, blocks = sources.retro(scratch, 250_000, 1024), scratch / "index/t/s/train_tmp"
    blocks.mkdir(parents=True)
    data = np.random.rand(25_000, 1024).astype("f4")
    for start in range(0, 250_000, 25_000):
        with h5py.File(blocks / f"{start:07d}-{start + 25_000:07d}.hdf5", "w") as file:
            file.create_dataset("data", data=data)
    sides = {"Retro": in_python(retro.get_training_data_merged), OURS: in_rust("merge", blocks)}
    yield Workload("merge 1 GB of blocks", 2.5, sides, memory_bytes=10 * data.nbytes + 64 * MB)

    def save() -> None:
        with (scratch / "theirs.npy").open("wb") as file:
            np.save(file, retro.get_training_data_merged())
            os.fsync(file)

    sides = {"Retro and numpy": in_python(save), OURS: in_rust("merge", blocks, scratch / "ours.npy")}
    yield Workload("merge 1 GB into a synced file", 1, sides, runs=3, memory_bytes=256 * MB)


def records(corpus: Path, scratch: Path) -> Iterator[Workload]:
    storage, record = sources.densepose(), {name: torch.randn(shape) for name, shape in CSE.items()}

    def theirs() -> None:
        (scratch / "theirs").unlink(missing_ok=True)
        schema = {name: storage.SizeData("float32", shape) for name, shape in CSE.items()}
        own = storage.SingleProcessFileTensorStorage(schema, str(scratch / "theirs"), "wb")
        for _ in range(300):
            own.put(record)
        gathered = storage.storage_gather(own)
        for turn in range(300):
            gathered.get(0, turn * 7 % 300)

    sides = {"DensePose": in_python(theirs), OURS: in_rust("file-store", scratch / "ours", 300)}
    yield Workload("file store: put, gather and get 270 MB", 1.2, sides, runs=9)

    each, gloo = 554, Path(__file__).with_name("over_gloo.py")
    sides = {
        "DensePose over gloo": Program([sys.executable, gloo, "gather", each], ranks=2),
        OURS: in_rust("gather", each, ranks=2),
    }
    yield Workload("gather 1 GB in memory from 2 ranks", 3, sides, runs=3, memory_bytes=1000 * MB + 64 * MB)


def embeddings(corpus: Path, scratch: Path) -> Iterator[Workload]:
    cache, keys = sources.audiocraft("cache"), [f"{song}.flac" for song in range(2560)]
    # The chroma of three minutes, at MusicGen's rate.
    cache.EmbeddingCache(scratch, "cpu", lambda *_: torch.rand(1400, 12)).get_embed_from_cache(keys, None)

    def theirs() -> None:
        warm = cache.EmbeddingCache(scratch, "cpu", None)
        for first in range(0, len(keys), 64):
            warm.populate_embed_cache(keys[first : first + 64], None)
            warm.get_embed_from_cache(keys[first : first + 64], None)

    sides = {"AudioCraft": in_python(theirs), OURS: in_rust("embeddings", scratch, len(keys))}
    yield Workload("read 2,560 embeddings of 67 KB", 5, sides)
