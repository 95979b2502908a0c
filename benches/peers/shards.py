"""Cached steps in other libraries' formats. Each function writes them, and returns what reads them as batches."""

import base64
import copy
import json
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from typing import Any

import torch

Batches = Callable[[], Iterable[Sequence[Any]]]


def _stacked(column: Sequence[Any]) -> Any:
    return torch.stack(list(column)) if isinstance(column[0], torch.Tensor) else column


def _split(column: Sequence[Any]) -> tuple[torch.Tensor | None, Sequence[Any] | None]:
    """Its tensors, and the rest. Both formats are fastest with tensors outside of pickles."""
    if isinstance(column[0], torch.Tensor):
        return torch.stack(list(column)), None
    if not hasattr(column[0], "audio_tokens"):
        return None, column
    bare = [copy.copy(item) for item in column]
    for item in bare:
        item.audio_tokens = None
    return torch.stack([item.audio_tokens for item in column]), bare


def _joined(tensor: Any, rest: Any) -> Any:
    if tensor is not None and rest is not None:
        for item, tokens in zip(rest, tensor, strict=True):
            item.audio_tokens = tokens
    return tensor if rest is None else rest


def safetensors(folder: Path, content: Sequence[Sequence[Any]], steps: int, stacked: bool) -> list[Batches]:
    """A file for each step: of items, as a cache is, or `stacked` beforehand. Read with no thread, and with two."""
    from safetensors import safe_open
    from safetensors.torch import save_file

    tensors, rests = zip(*map(_split, content), strict=True)
    columns = [[] if tensor is None else [tensor] if stacked else [row.clone() for row in tensor] for tensor in tensors]
    names = [[f"{place}-{row}" for row in range(len(column))] for place, column in enumerate(columns)]
    named = dict(zip(chain(*names), chain(*columns), strict=True))
    wholes = [[rest] if stacked or rest is None else rest for rest in rests]
    pickles = [[base64.b64encode(pickle.dumps(whole)).decode() for whole in column] for column in wholes]
    folder.mkdir()
    for step in range(steps):
        save_file(named, folder / str(step), {"rest": json.dumps(pickles)})

    def column(found: list[torch.Tensor], texts: list[str]) -> Any:
        rest = [pickle.loads(base64.b64decode(text)) for text in texts]
        if stacked:
            return _joined(found[0] if found else None, rest[0])
        return _stacked(found) if rest[0] is None else _joined(found or None, rest)

    def read(step: int) -> Sequence[Any]:
        with safe_open(folder / str(step), "pt") as file:
            found = [list(map(file.get_tensor, own)) for own in names]
            return list(map(column, found, json.loads(file.metadata()["rest"])))

    def on_threads() -> Iterator[Sequence[Any]]:
        with ThreadPoolExecutor(2) as threads:
            yield from threads.map(read, range(steps))

    return [lambda: map(read, range(steps)), on_threads]


def _collate(items: list[list[Any]]) -> list[Any]:
    columns = list(zip(*items, strict=True))
    pairs = zip(columns[::2], columns[1::2], strict=True)
    return [
        _joined(tensors if isinstance(tensors[0], torch.Tensor) else None, list(map(pickle.loads, rest)))
        if rest[0]
        else _stacked(tensors)
        for tensors, rest in pairs
    ]


def litdata(folder: Path, content: Sequence[Sequence[Any]], steps: int) -> list[Batches]:
    """With no worker, and with two."""
    from litdata import StreamingDataLoader, StreamingDataset
    from litdata.streaming import Cache

    size, parts = len(content[0]), list(map(_split, content))
    folder.mkdir()
    cache = Cache(str(folder), chunk_bytes="64MB")
    for number in range(steps * size):
        row = number % size
        cache[number] = [
            cell
            for tensor, rest in parts
            for cell in (0 if tensor is None else tensor[row], b"" if rest is None else pickle.dumps(rest[row]))
        ]
    cache.done()
    cache.merge()

    def reader(workers: int) -> Batches:
        options = {"batch_size": size, "num_workers": workers, "collate_fn": _collate}
        return lambda: StreamingDataLoader(StreamingDataset(str(folder)), **options)

    return [reader(0), reader(2)]
