"""Embeddings through AudioCraft's own class, records as numpy's bytes, and blocks through h5py."""

from pathlib import Path

import h5py
import numpy as np
import torch

from upstream import audiocraft

ROWS, WIDTH = 1500, 1024
KINDS = [
    ("<f4", {}),
    ("<f2", {}),
    ("<f8", {}),
    (">f4", {}),
    (">f2", {"chunks": (7, 100)}),
    ("<f4", {"chunks": True, "compression": "gzip", "compression_opts": 1, "shuffle": True}),
    ("<f4", {"chunks": (1100, WIDTH), "fletcher32": True}),
    ("<f8", {"compression": "lzf"}),
    (np.longdouble, {}),
]


def embedding_cache(compute):
    return audiocraft("cache").EmbeddingCache("cache", "cpu", compute)


def write_embeddings():
    paths = [Path(path) for path in ("./songs//été 2.mp3/", "//host/./a/../b", "", "///c")]
    embedding_cache(lambda path, batch, item: torch.full((2,), float(item))).get_embed_from_cache(paths, None)


def check_embeddings():
    cache = embedding_cache(None)
    cache.populate_embed_cache(["5.flac"], None)
    assert cache.get_embed_from_cache(["5.flac"], None).tolist() == [[[5.0], [5.5]]]


def write_records():
    with open("theirs", "wb") as file:
        for number in range(3):
            half = torch.tensor([[number, 1]], dtype=torch.bfloat16).view(torch.int16).numpy()
            record = {"v": np.int64(2000 + number), "Mask": np.array([2, number, 255], "u1"), "half": half}
            file.writelines(record[name].tobytes() for name in sorted(record))


def blocks():
    values = np.random.default_rng(0).normal(size=(len(KINDS), ROWS, WIDTH))
    return [block.astype(dtype) for block, (dtype, _) in zip(values, KINDS, strict=True)]


def write_block(folder, name, libver=None, **dataset):
    Path(folder).mkdir(exist_ok=True)
    with h5py.File(f"{folder}/{name}.hdf5", "w", libver=libver) as file:
        file.create_dataset("data", **dataset)


def write_blocks():
    for number, (block, (_, options)) in enumerate(zip(blocks(), KINDS, strict=True)):
        name = f"{number * ROWS}-{(number + 1) * ROWS}"
        write_block("theirs", name, "latest" if number % 2 else None, data=block, **options)
    torch.save(torch.from_numpy(np.concatenate([block.astype("f4") for block in blocks()])), "merged.pt")
    write_block("integers", "00-04", data=np.zeros((4, 2), "u1"))
    write_block("flat", "00-04", data=np.zeros(4))
    write_block("unwritten", "00-04", shape=(4, WIDTH), dtype="f4")
    for folder, rows in (("half-written", slice(2)), ("begun-late", slice(2, 4))):
        write_block(folder, "00-04", shape=(4, WIDTH), dtype="f4", chunks=(2, WIDTH))
        with h5py.File(f"{folder}/00-04.hdf5", "a") as file:
            file["data"][rows] = 1
    write_block("flipped", "00-04", data=np.ones((4, WIDTH), "f4"), fletcher32=True)
    flipped = bytearray(Path("flipped/00-04.hdf5").read_bytes())
    flipped[-100] ^= 1
    Path("flipped/00-04.hdf5").write_bytes(flipped)


def check_blocks():
    for name, fraction in (("all.npy", 1), ("part.npy", 0.57)):
        expected = np.concatenate([block[: int(fraction * ROWS)].astype("f4") for block in blocks()])
        found = np.load(name, mmap_mode="r")
        assert found.dtype == "f4" and np.array_equal(found, expected)
    for name, dtype, values in (("00-02", "f4", [[0, 1], [2, 3]]), ("02-03", "f2", [[1, 1]])):
        with h5py.File(f"ours/{name}.hdf5") as file:
            assert (file["data"].dtype, file["data"][:].tolist()) == (dtype, values)
