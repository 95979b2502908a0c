"""Record stores and blocks, against numpy's bytes and h5py."""

import io
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

from rankwise import blocks, errors, storage

SCHEMA = {
    "v": storage.SizeData("float32", (2, 3)),
    "Mask": storage.SizeData("u1", [5]),
    "n": storage.SizeData("int64", ()),
}


def record(number):
    return {"v": torch.full((3, 2), number + 0.5).T, "Mask": torch.arange(5).byte() + number, "n": torch.tensor(number)}


def assert_holds(found, number):
    assert {name: value.tolist() for name, value in found.items()} == {k: v.tolist() for k, v in record(number).items()}


def new_store(kind, name="store.bin"):
    if kind == "ram":
        return storage.SingleProcessRamTensorStorage(SCHEMA, io.BytesIO())
    return storage.SingleProcessFileTensorStorage(SCHEMA, name, "wb")


@pytest.mark.parametrize("kind", ["ram", "file"])
def test_records_are_denseposes_bytes_and_a_bad_one_changes_nothing(kind):
    store = new_store(kind)
    assert store.put(record(0) | {"ignored": None}) == 0
    store.get(0)["v"].zero_()
    for bad in {"v": torch.zeros(3, 2)}, {"v": torch.zeros(2, 3, dtype=torch.int32)}:
        with pytest.raises(AssertionError, match='"v"'):
            store.put(record(1) | bad)
    assert (store.put(record(1)), store.next_record_id, store.record_size_b) == (1, 2, 37)
    for record_id in 2, -1:
        with pytest.raises(errors.InvalidArgumentError, match="no record"):
            store.get(record_id)
    expected = b"".join(record(n)[name].numpy().tobytes() for n in range(2) for name in sorted(SCHEMA))
    store.storage_impl.seek(0)
    assert store.storage_impl.read() == expected

    gathered = storage.storage_gather(store)
    assert store.put(record(2)) == 2
    assert_holds(gathered.get(0, 0), 0)
    assert gathered.rank_to_storage[0].next_record_id == 2


def test_a_bare_file_is_read_and_appended_to():
    Path("bare.bin").write_bytes(b"".join(record(4)[name].numpy().tobytes() for name in sorted(SCHEMA)))
    assert storage.SingleProcessFileTensorStorage(SCHEMA, "bare.bin", "ab").put(record(5)) == 1
    assert_holds(storage.MultiProcessFileTensorStorage(SCHEMA, {3: "bare.bin"}, "rb").get(3, 1), 5)
    with pytest.raises(ValueError, match="mode"):
        storage.SingleProcessFileTensorStorage(SCHEMA, "bare.bin", "r")


def test_blocks_cross_with_h5py():
    index, data = blocks.get_index_dir("work", "t", "s"), np.random.default_rng(0).random((250, 4), "f4")
    folder = blocks.get_training_data_dir(index)
    assert blocks.fill(folder, 250, 4, 100, lambda start, end: data[start:end]) == 3
    paths = blocks.get_training_data_paths(index)
    for path, (start, end) in zip(paths, blocks.num_samples_to_block_ranges(250, 100), strict=True):
        with h5py.File(path) as file:
            assert np.array_equal(file["data"], data[start:end])
        with h5py.File(path, "w") as file:
            file.create_dataset("data", data=data[start:end], compression="gzip")

    merged = blocks.get_training_data_merged(index, rows=250)
    assert np.array_equal(merged, data) and merged.dtype == "f4" and merged.flags.writeable
    groups = blocks.get_training_data_group_infos(index, 150)
    assert groups == [{"paths": paths[:2], "size": 200}, {"paths": paths[2:], "size": 50}]
    assert np.array_equal(blocks.load_training_group(None, groups[0], 0.57), np.r_[data[:56], data[100:156]])
    assert blocks.load_training_block(paths[2], 0).shape == (0, 4)
    assert blocks.merge_to_npy(folder, "out.npy") == (250, 4) and np.array_equal(np.load("out.npy"), data)
    assert blocks.get_added_code_paths(index) == []
    Path(paths[1]).unlink()
    with pytest.raises(errors.BadFileError, match="100 to 200 are missing"):
        blocks.merge(folder)
    with pytest.raises(ZeroDivisionError):
        blocks.fill(folder, 250, 4, 100, lambda start, end: 1 / 0)
