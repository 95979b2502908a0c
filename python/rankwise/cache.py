"""Caches of batches and of embeddings, with AudioCraft's interface and file formats."""

import json
import logging
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from rankwise import _dtensor, _group, _native, _rebuild
from rankwise.errors import FileAccessError, InvalidArgumentError

__all__ = ["CachedBatch", "CachedBatchLoader", "CachedBatchWriter", "EmbeddingCache", "get_full_embed"]

logger = logging.getLogger(__name__)


def get_full_embed(full_embed: torch.Tensor, x: Any, idx: int, device: str | torch.device) -> torch.Tensor:
    """An `extract_embed_fn` that returns the whole embedding, on `device`."""
    return full_embed.to(device)


def _key(path: object) -> bytes:
    if path is None:
        raise InvalidArgumentError("an item has no path, which its embedding is known by")
    return str(path).encode(errors="surrogateescape")


class EmbeddingCache:
    """Computes an embedding of each audio file once, and keeps it on disk under `cache_path`.

    `compute_embed_fn(path, x, idx)` computes the embedding for item `idx` of the batch `x`, and
    `extract_embed_fn(full_embed, x, idx)` cuts out the part that the item needs. Up to `memory_bytes` of embeddings
    also stay in memory. Each `version` has its own entries, so change it when you change the model.
    """

    def __init__(
        self,
        cache_path: str | Path,
        device: str | torch.device,
        compute_embed_fn: Callable[[Any, Any, int], torch.Tensor],
        extract_embed_fn: Callable[[torch.Tensor, Any, int], torch.Tensor] | None = None,
        *,
        memory_bytes: int = 1 << 30,
        version: str | None = None,
    ) -> None:
        self.cache_path, self.device = Path(cache_path), device
        self._compute_embed_fn, self._extract_embed_fn = compute_embed_fn, extract_embed_fn
        self.cache_path.mkdir(exist_ok=True, parents=True)
        self._settings = self.cache_path, memory_bytes, version
        self._core = _native.Embeddings(*self._settings)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_core"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _core=_native.Embeddings(*state["_settings"]))

    def populate_embed_cache(self, paths: Sequence[Path | str], x: Any) -> None:
        """Reads the batch's embeddings in parallel, ahead of `get_embed_from_cache`."""
        self._core.populate([_key(path) for path in paths])

    def get_embed_from_cache(self, paths: Sequence[Path | str], x: Any) -> torch.Tensor:
        """Returns the items' embeddings, stacked. One that is not in the cache is computed and saved."""
        keys, chunks = [_key(path) for path in paths], []
        computed: dict[bytes, torch.Tensor] = {}
        for idx, (path, key, whole) in enumerate(zip(paths, keys, self._core.get(keys), strict=True)):
            if whole is None and key not in computed:
                computed[key] = self._compute(path, x, idx)
            whole = computed[key].clone() if whole is None else whole
            chunks.append(
                self._extract_embed_fn(self._sent(whole), x, idx) if self._extract_embed_fn else self._sent(whole)
            )
        return torch.stack(chunks)

    def _sent(self, whole: torch.Tensor) -> torch.Tensor:
        if whole.is_cpu and torch.device(self.device).type == "cuda":
            return whole.pin_memory().to(self.device, non_blocking=True)  # the forward pass must not wait
        return whole.to(self.device)

    def _compute(self, path: Path | str, x: Any, idx: int) -> torch.Tensor:
        whole = self._compute_embed_fn(path, x, idx)
        try:
            self._core.insert(_key(path), whole)
        except FileAccessError as error:
            logger.warning("an embedding is not saved: %s", error)
        return whole


def _column(part: Any) -> Any:
    """A fault is raised when the core reads the column, so that all ranks hear of it."""

    def entries() -> Iterator[Any]:
        if not isinstance(part, torch.Tensor):
            raise InvalidArgumentError(
                f"save takes a tensor or a sequence with an entry for each item, and found a {type(part).__name__}; "
                "give each of its values as an argument, or a list with one of these for each item"
            )
        yield from _dtensor.whole(part)

    return (
        entries() if isinstance(part, Mapping | set | frozenset | str | bytes) or hasattr(part, "placements") else part
    )


class CachedBatchWriter:
    """Writes each step's items, from all ranks, into one file. Every rank calls each method.

    With `group`, a process group or one dimension of a mesh, only its ranks take part. Give each group its own folder.
    """

    def __init__(self, cache_folder: str | Path, *, group: Any = None) -> None:
        self.cache_folder, self._group = cache_folder, group
        self._core: _native.BatchWriter | None = None
        self._epoch = self._steps = self._earlier_steps = 0

    def _writer(self) -> _native.BatchWriter:
        # Not before it is used, since the ranks may connect after it is made.
        self._core = self._core or _native.BatchWriter(self.cache_folder, _group.current(self._group))
        return self._core

    def start_epoch(self, epoch: int) -> None:
        """Finishes the current epoch and starts `epoch`. Its old files, if any, are kept until its first `save`."""
        self._writer().start_epoch(epoch)
        self._end_epoch()
        self._epoch = epoch

    def _end_epoch(self) -> None:
        self._earlier_steps = self._steps or self._earlier_steps
        self._count(0)

    def _count(self, steps: int) -> None:
        """AudioCraft's solver never calls `finish`, so under it a process that succeeds does that as it exits."""
        self._steps = steps
        if "audiocraft" in sys.modules and _group.place(self._group)[0] == 0:
            # A handler of SIGTERM may exit with status 0 too, in mid-epoch.
            is_whole = self._earlier_steps in (0, steps)
            _native.finish_at_exit(os.path.abspath(self.cache_folder), self._epoch, steps if is_whole else 0)

    def save(self, *content: Any) -> None:
        """Writes one step. Each argument is a tensor or a sequence, with an entry for each of this rank's items."""
        self._writer().save([_column(part) for part in content])
        self._count(self._steps + 1)

    def finish(self) -> None:
        """Flushes the epoch to disk and marks it as finished, so that a reader notices if a file is lost."""
        self._writer().finish()
        self._end_epoch()


class CachedBatch(list[Any]):
    """A list with this rank's items of each argument of `save`. Tensors are stacked, and other values are tuples."""

    step: int = 0
    #: A short last file had no item for this rank, which got a copy of the first.
    is_filler: bool = False


class CachedBatchLoader:
    """Reads the batches that a `CachedBatchWriter` wrote, on any number of ranks.

    Each rank gets `batch_size` items of each step, or an even share if that is None. The ranks are those of `group`, a
    process group or one dimension of a mesh, and by default all ranks. If you state `rank` and `world_size` instead, it
    runs no collective.
    """

    def __init__(
        self,
        cache_folder: str | Path,
        batch_size: int | None,
        num_workers: int = 10,
        min_length: int = 1,
        *,
        rank: int | None = None,
        world_size: int | None = None,
        group: Any = None,
    ) -> None:
        if (rank is None) != (world_size is None):
            raise InvalidArgumentError("give both rank and world_size, or neither")
        if rank is not None and group is not None:
            raise InvalidArgumentError("give a group, or rank and world_size, but not both")
        self.cache_folder, self.batch_size = cache_folder, batch_size
        self.num_workers, self.min_length = num_workers, min_length
        self.sampler = None  # trainers look for one, as on a DataLoader
        self._place = None if rank is None or world_size is None else (rank, world_size)
        self._group = group
        self._current_epoch: int | None = None
        self._first_step = 0
        self._agreed: _native.BatchLoader | None = None
        self._timings = dict.fromkeys(("read", "decode", "features", "collate", "waited"), 0.0)
        self._timings |= dict.fromkeys(("requests", "bytes", "retries"), 0)

    def _open(self, epoch: int, group: _native.Group | None = None) -> _native.BatchLoader:
        group = group or _native.Group(*self._place or _group.place(self._group), "")
        threads = max(self.num_workers, 1)
        return _native.BatchLoader(self.cache_folder, group, epoch, self.batch_size, threads, self.min_length)

    def start_epoch(self, epoch: int, *, step: int = 0) -> None:
        """Selects the epoch, and the step to start at. All ranks must call it, since they agree on its length."""
        self._current_epoch, self._first_step, self._agreed = epoch, step, None
        if self._place is None and (group := _group.current(self._group)).size > 1:
            self._agreed = self._open(epoch, group)

    def __len__(self) -> int:
        """The number of steps in the epoch. Before `start_epoch`, it counts the first epoch in the cache."""
        epoch = _native.first_epoch(self.cache_folder) if self._current_epoch is None else self._current_epoch
        if epoch is None:
            os.listdir(self.cache_folder)  # raises if there is no such folder
            return 0
        return (self._agreed or self._open(epoch)).steps()

    def __iter__(self) -> Iterator[CachedBatch]:
        """Yields a `CachedBatch` for each step of the epoch that `start_epoch` selected."""
        if self._current_epoch is None:
            raise InvalidArgumentError("call start_epoch first")
        source = self._agreed or self._open(self._current_epoch)
        return self._batches(source, self._first_step, f"{self.cache_folder}, epoch {self._current_epoch},")

    def timings(self) -> dict[str, float]:
        """Returns where the time has gone so far, with the keys of `Loader.timings`."""
        return dict(self._timings)

    def _batches(self, source: _native.BatchLoader, first_step: int, name: str) -> Iterator[CachedBatch]:
        asked, counted = time.perf_counter(), json.loads(source.timings())
        batches = source.iterate(first_step, _rebuild.resolver(name))
        while found := batches.next():
            batch = CachedBatch(found[0])
            batch.step, batch.is_filler = found[1:]
            before, counted = counted, json.loads(source.timings())
            for stage in self._timings.keys() - {"waited"}:
                self._timings[stage] += counted[stage] - before[stage]
            self._timings["waited"] += time.perf_counter() - asked  # the making of objects too
            yield batch
            asked = time.perf_counter()
