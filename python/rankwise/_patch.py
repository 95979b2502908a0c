"""Puts rankwise in the place of the modules that AudioCraft's trainer imports."""

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

from rankwise.errors import RankwiseError

REPLACEMENTS = {"audiocraft.utils.cache": "rankwise.cache", "audiocraft.utils.utils": "rankwise.utils"}


def patch_audiocraft() -> None:
    """Gives `flashy.distrib`, `audiocraft.utils.cache` and `audiocraft.utils.utils` rankwise's functions and classes.

    Call it before AudioCraft is imported, or at the top of `audiocraft/__init__.py`. Whatever else a fork has added to
    those modules stays.
    """
    if _Finder in sys.meta_path:
        return
    if imported := sorted(REPLACEMENTS.keys() & sys.modules.keys()):
        raise RankwiseError(
            f"{imported[0]} is imported already, so AudioCraft would keep its own code; "
            "call rankwise.patch_audiocraft() before importing audiocraft"
        )
    _overlay(importlib.import_module("flashy.distrib"), "rankwise.distrib")
    sys.meta_path.insert(0, _Finder)


def _overlay(module: ModuleType, replacement: str) -> None:
    ours = importlib.import_module(replacement)
    vars(module).update({name: getattr(ours, name) for name in ours.__all__})


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _overlay(module, REPLACEMENTS[self.name])


class _Finder:
    """Importing either module imports all of AudioCraft, so each is changed before another can take names from it."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name in REPLACEMENTS else None
        if spec is not None:
            if not isinstance(spec.loader, SourceFileLoader):
                raise RankwiseError(f"{name} cannot be patched, since {spec.origin} is not a source file")
            spec.loader = _Loader(name, spec.loader.path)
        return spec
