"""`torch.save` files. Reading one never imports or calls what the file names."""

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
    """Reads either of torch's layouts onto the CPU. `weights_only` changes nothing.

    Besides plain values it rebuilds dataclasses and named tuples that are imported already, AudioCraft's item classes,
    and the classes that are allowed. Any other is a `RefusedClassError`.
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
    """Writes `obj` for `torch.load`. A path's file appears whole or not at all, and is on disk when this returns."""
    if isinstance(f, str | os.PathLike):
        return _native.save(obj, f)
    with tempfile.TemporaryDirectory() as folder:
        _native.save(obj, f"{folder}/saved.pt")
        with open(f"{folder}/saved.pt", "rb") as saved:
            shutil.copyfileobj(saved, f)
