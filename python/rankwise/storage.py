"""Stores of fixed-size records of tensors, with DensePose's interface and file format."""

import io
import os
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
import torch

from rankwise import _group, _native
from rankwise.errors import InvalidArgumentError

__all__ = [
    "MultiProcessFileTensorStorage",
    "MultiProcessRamTensorStorage",
    "MultiProcessTensorStorage",
    "SingleProcessFileTensorStorage",
    "SingleProcessRamTensorStorage",
    "SingleProcessTensorStorage",
    "SizeData",
    "storage_gather",
]


@dataclass
class SizeData:
    """The dtype and shape of one field of a record. `dtype` is a NumPy name, or `bfloat16`."""

    dtype: str
    shape: tuple[int, ...]


def _dtype_name(dtype: Any) -> str:
    if isinstance(dtype, torch.dtype) or dtype == "bfloat16":
        return str(dtype).removeprefix("torch.")
    if not np.dtype(dtype).isnative:
        raise InvalidArgumentError(f"the dtype {dtype!r} is not in this machine's byte order")
    return str(np.dtype(dtype).name)


class SingleProcessTensorStorage:
    """Stores records in a binary stream. `data_schema` maps each field's name to its `SizeData`. It is thread-safe."""

    def __init__(self, data_schema: Mapping[str, SizeData], storage_impl: BinaryIO) -> None:
        self._set_schema(data_schema)
        self.storage_impl, self._lock = storage_impl, threading.Lock()
        self._appended = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.data_schema, self.storage_impl)

    def _set_schema(self, data_schema: Mapping[str, SizeData]) -> None:
        fields = [(name, _dtype_name(field.dtype), list(field.shape)) for name, field in data_schema.items()]
        self.data_schema, self._schema = data_schema, _native.Schema(fields)
        self.record_field_sizes_b = self._schema.field_bytes()
        self.record_size_b = sum(self.record_field_sizes_b.values())

    def _fields(self, data: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        return {name: data[name] for name in self.data_schema if name in data}

    def _end(self) -> int:
        stream = self.storage_impl
        return stream.seek(0, os.SEEK_END) if stream.seekable() else self._appended * self.record_size_b

    @property
    def next_record_id(self) -> int:
        """The number of complete records, which is also the id that the next one will get."""
        with self._lock:
            return self._end() // self.record_size_b

    def _check_id(self, record_id: int) -> None:
        if not 0 <= record_id < self.next_record_id:
            raise InvalidArgumentError(f"there is no record {record_id} among {self.next_record_id}")

    def get(self, record_id: int) -> dict[str, torch.Tensor]:
        """Returns a copy of the record's tensors, by field name."""
        self._check_id(record_id)
        with self._lock:
            self.storage_impl.seek(record_id * self.record_size_b)
            record = self.storage_impl.read(self.record_size_b)
        return self._schema.decode(record)

    def put(self, data: Mapping[str, torch.Tensor]) -> int:
        """Appends a record, and returns its id. If it does not fit the schema, this raises and writes nothing."""
        left = memoryview(self._schema.encode(self._fields(data)))
        with self._lock:
            record_id, torn = divmod(self._end(), self.record_size_b)
            if torn:
                raise InvalidArgumentError(f"record {record_id} is torn, so the next would be out of place")
            while left:  # a raw stream may take a part
                left = left[self.storage_impl.write(left) :]
            self._appended += 1
        return record_id


class SingleProcessFileTensorStorage(SingleProcessTensorStorage):
    """Stores records in a file. The mode `wb` creates it, `rb` reads it and `ab` appends. `get` works in all three."""

    def __init__(self, data_schema: Mapping[str, SizeData], fpath: str, mode: str) -> None:
        kind = {"wb": "w", "w+b": "w", "rb": "r", "ab": "a", "a+b": "a", "r+b": "a"}.get(mode.replace("b+", "+b"))
        if kind is None:
            raise InvalidArgumentError(f"the mode: expected 'rb', 'wb' or 'ab', found {mode!r}")
        self._set_schema(data_schema)
        self.fpath, self._store = fpath, _native.FileStore(fpath, self._schema, kind)

    def __reduce__(self) -> tuple[Any, ...]:
        raise InvalidArgumentError("a file store cannot be pickled; open its file again")

    def __getattr__(self, name: str) -> Any:
        if name != "storage_impl":
            raise AttributeError(name)
        # For code that flushes, closes or reads it. Records do not pass through it, and are never buffered.
        self.storage_impl = open(self.fpath, "rb")  # noqa: SIM115
        return self.storage_impl

    @property
    def next_record_id(self) -> int:
        return len(self._store)

    def get(self, record_id: int) -> dict[str, torch.Tensor]:
        self._check_id(record_id)
        return self._store.get(record_id)

    def put(self, data: Mapping[str, torch.Tensor]) -> int:
        return self._store.put(self._fields(data))

    def sync(self) -> None:
        """Flushes the records to disk, so that they survive a power cut and a later loss is noticed."""
        self._store.sync()


class SingleProcessRamTensorStorage(SingleProcessTensorStorage):
    """Stores records in memory, in the `io.BytesIO` object `buf`."""

    def __init__(self, data_schema: Mapping[str, SizeData], buf: io.BytesIO) -> None:
        super().__init__(data_schema, buf)


class MultiProcessTensorStorage:
    """The stores of several ranks, in one process. `storage_gather` returns one."""

    def __init__(self, rank_to_storage: Mapping[int, SingleProcessTensorStorage]) -> None:
        self.rank_to_storage = rank_to_storage

    def get(self, rank: int, record_id: int) -> dict[str, torch.Tensor]:
        """Returns a record from that rank's store."""
        return self.rank_to_storage[rank].get(record_id)

    def put(self, rank: int, data: Mapping[str, torch.Tensor]) -> int:
        """Appends a record to that rank's store, and returns its id."""
        return self.rank_to_storage[rank].put(data)


class MultiProcessFileTensorStorage(MultiProcessTensorStorage):
    """Opens a file store for each rank, given their paths."""

    def __init__(self, data_schema: Mapping[str, SizeData], rank_to_fpath: Mapping[int, str], mode: str) -> None:
        paths = rank_to_fpath.items()
        super().__init__({rank: SingleProcessFileTensorStorage(data_schema, path, mode) for rank, path in paths})


class MultiProcessRamTensorStorage(MultiProcessTensorStorage):
    """Opens an in-memory store for each rank, given their buffers."""

    def __init__(self, data_schema: Mapping[str, SizeData], rank_to_buffer: Mapping[int, io.BytesIO]) -> None:
        super().__init__(
            {rank: SingleProcessRamTensorStorage(data_schema, buf) for rank, buf in rank_to_buffer.items()}
        )


def _as_tensor(buffer: Any) -> torch.Tensor:
    return (
        torch.frombuffer(buffer, dtype=torch.uint8) if len(buffer) else torch.empty(0, dtype=torch.uint8, device="cpu")
    )


def _gather_memory(storage: SingleProcessTensorStorage, group: _native.Group, dst_rank: int) -> dict[int, io.BytesIO]:
    """Each rank's bytes arrive straight in the buffer that keeps them."""
    source: Any = storage.storage_impl
    own, buffers = _as_tensor(source.getbuffer()), {}
    group.expect_same("the store's schema", repr(storage._schema))
    for rank, size in enumerate(group.all_gather(len(own))):
        if rank == dst_rank:
            buffers[rank] = io.BytesIO(source.getvalue() if group.rank == rank else b"")
            continue
        room = size if group.rank == dst_rank else 0
        buffers[rank] = group.agree("gathering stores", lambda: io.BytesIO(bytes(room)))  # noqa: B023
        group.hand_over(size, rank, own, dst_rank, _as_tensor(buffers[rank].getbuffer()))
    return buffers


def storage_gather(
    storage: SingleProcessTensorStorage, dst_rank: int = 0, *, group: Any = None
) -> MultiProcessTensorStorage | None:
    """Returns the stores of all ranks on `dst_rank`, and None on the others. Every store stays usable.

    If `dst_rank` can see another rank's file, it reads that in place. Otherwise the file is sent to it. With `group`, a
    process group or one dimension of a mesh, only its ranks take part, and they are numbered within it.
    """
    core = _group.current(group)
    kinds = SingleProcessFileTensorStorage, SingleProcessRamTensorStorage
    kind = next((kind.__name__ for kind in kinds if isinstance(storage, kind)), None)
    core.expect_same("the kind of store and the destination", f"{kind} to rank {dst_rank}")
    if kind is None or not 0 <= dst_rank < core.size:
        raise InvalidArgumentError(f"cannot gather a {type(storage).__name__} to rank {dst_rank} of {core.size}")
    if not isinstance(storage, SingleProcessFileTensorStorage):
        with storage._lock:
            buffers = _gather_memory(storage, core, dst_rank)
        return MultiProcessRamTensorStorage(storage.data_schema, buffers) if core.rank == dst_rank else None
    if (stores := storage._store.gather(core, dst_rank)) is None:
        return None
    gathered = MultiProcessFileTensorStorage(storage.data_schema, {}, "rb")
    gathered.rank_to_storage = {rank: _over(storage, store) for rank, store in enumerate(stores)}
    return gathered


def _over(like: SingleProcessFileTensorStorage, store: _native.FileStore) -> SingleProcessFileTensorStorage:
    made = object.__new__(SingleProcessFileTensorStorage)
    made._set_schema(like.data_schema)
    made.fpath, made._store = str(store.path()), store
    return made
