"""Reads and writes files in the format of `torch.save`. Reading never imports a module that the file names."""

import os
import shutil
import tempfile
from collections.abc import Iterable
from typing import IO, Any

import torch

from rankwise import _native, _rebuild
from rankwise.errors import InvalidArgumentError

__all__ = ["allow", "load", "save"]

_File = str | os.PathLike[str] | IO[bytes]


def allow(*classes: type) -> None:
    """Lets `load` and the caches rebuild these classes, with their own code, as pickle would."""
    _rebuild.allowed_everywhere.update({(cls.__module__, cls.__qualname__): cls for cls in classes})


def load(
    f: _File,
    map_location: str | torch.device | None = None,
    *,
    weights_only: bool | None = None,
    allow: Iterable[type] = (),
) -> Any:
    """Reads a file that `torch.save` wrote, in its zip or its legacy format, onto the CPU.

    Besides tensors and plain values, it rebuilds dataclasses and named tuples that are already imported, AudioCraft's
    item classes, and the classes in `allow`. Any other class raises `RefusedClassError`. `weights_only` is ignored.
    """
    if map_location is not None and str(map_location) != "cpu":
        raise InvalidArgumentError(f"map_location: expected 'cpu', found {map_location!r}")
    if isinstance(f, str | os.PathLike):
        return _native.load(f, _rebuild.resolver(f, allow))
    with tempfile.NamedTemporaryFile() as copy:
        shutil.copyfileobj(f, copy)
        copy.flush()
        return _native.load(copy.name, _rebuild.resolver("the stream", allow))


def save(obj: Any, f: _File) -> None:
    """Writes `obj` so that `torch.load` can read it. A path is replaced atomically, and flushed to disk."""
    if isinstance(f, str | os.PathLike):
        return _native.save(obj, f)
    with tempfile.TemporaryDirectory() as folder:
        _native.save(obj, f"{folder}/saved.pt")
        with open(f"{folder}/saved.pt", "rb") as saved:
            shutil.copyfileobj(saved, f)
