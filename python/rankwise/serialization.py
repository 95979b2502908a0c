"""`torch.save` files. Reading one never imports or calls what the file names."""

import os
from collections.abc import Iterable
from typing import Any

from rankwise import _native, _rebuild


def allow(*classes: type) -> None:
    """Lets `load` and the caches rebuild these classes, with their own code, as pickle would."""
    _rebuild.allowed_everywhere.update({(cls.__module__, cls.__qualname__): cls for cls in classes})


def load(path: str | os.PathLike[str], *, allow: Iterable[type] = ()) -> Any:
    """Reads either of torch's layouts onto the CPU.

    Besides plain values it rebuilds dataclasses and named tuples that are imported already, AudioCraft's item classes,
    and the classes that are allowed. Any other is a `RefusedClassError`.
    """
    return _native.load(path, _rebuild.resolver(path, allow))


def save(obj: Any, path: str | os.PathLike[str]) -> None:
    """Writes `obj` for `torch.load`. The file appears whole or not at all, and is on disk when this returns."""
    _native.save(obj, path)
