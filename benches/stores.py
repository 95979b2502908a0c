"""Blocks, record stores and embeddings, against Retro's, DensePose's and AudioCraft's own code."""

import os
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from types import ModuleType

import h5py
import numpy as np
import torch

from measure import Peer, Program, Workload, in_python, in_rust
from over_gloo import CSE
from peers import sources
from rankwise import blocks, cache, storage

MB = 10**6


def merge(corpus: Path, scratch: Path) -> Iterator[Workload]:
    retro, folder = sources.retro(scratch, 250_000, 1024), scratch / "index/t/s/train_tmp"
    folder.mkdir(parents=True)
    data = np.random.rand(25_000, 1024).astype("f4")
    for start in range(0, 250_000, 25_000):
        with h5py.File(folder / f"{start:07d}-{start + 25_000:07d}.hdf5", "w") as file:
            file.create_dataset("data", data=data)
    peer = Peer("Retro", in_python(retro.get_training_data_merged), 2.5)
    yield Workload("Merge 1 GB of blocks", in_python(partial(blocks.merge, folder)), [peer])
    yield Workload("Merge 1 GB, in Rust", in_rust("merge", folder), [], runs=1, memory_bytes=10 * data.nbytes + 64 * MB)

    def save() -> None:
        with (scratch / "theirs.npy").open("wb") as file:
            np.save(file, retro.get_training_data_merged())
            os.fsync(file)

    ours, peer = in_rust("merge", folder, scratch / "ours.npy"), Peer("Retro and numpy", in_python(save))
    yield Workload("Merge 1 GB into a synced file, in Rust", ours, [peer], runs=3, memory_bytes=256 * MB)


def records(corpus: Path, scratch: Path) -> Iterator[Workload]:
    record, path = {name: torch.randn(shape) for name, shape in CSE.items()}, scratch / "store"

    def run(module: ModuleType) -> None:
        path.unlink(missing_ok=True)
        schema = {name: module.SizeData("float32", shape) for name, shape in CSE.items()}
        own = module.SingleProcessFileTensorStorage(schema, str(path), "wb")
        for _ in range(300):
            own.put(record)
        gathered = module.storage_gather(own)
        for turn in range(300):
            gathered.get(0, turn * 7 % 300)

    peer = Peer("DensePose", in_python(partial(run, sources.densepose())), 1.2)
    yield Workload("Put, gather and get 270 MB in a file store", in_python(partial(run, storage)), [peer], runs=15)

    each, gloo = 554, Path(__file__).with_name("over_gloo.py")
    peer = Peer("DensePose over gloo", Program([sys.executable, gloo, "gather", each], ranks=2), 3)
    ours = in_rust("gather", each, ranks=2)
    yield Workload("Gather 1 GB from 2 ranks, in Rust", ours, [peer], runs=3, memory_bytes=1064 * MB)


def embeddings(corpus: Path, scratch: Path) -> Iterator[Workload]:
    theirs, keys = sources.audiocraft("cache"), [f"{song}.flac" for song in range(2560)]
    # The chroma of three minutes, at MusicGen's rate.
    theirs.EmbeddingCache(scratch, "cpu", lambda *_: torch.rand(1400, 12)).get_embed_from_cache(keys, None)

    def run(module: ModuleType) -> None:
        warm = module.EmbeddingCache(scratch, "cpu", None)
        for first in range(0, len(keys), 64):
            warm.populate_embed_cache(keys[first : first + 64], None)
            warm.get_embed_from_cache(keys[first : first + 64], None)

    peer = Peer("AudioCraft", in_python(partial(run, theirs)), 5)
    yield Workload("Read 2,560 embeddings of 67 KB", in_python(partial(run, cache)), [peer])
