"""Upstream's files. The user supplies those that no registry has, since they are under their own licences."""

import importlib.metadata
import importlib.util
import os
import sys
from pathlib import Path
from types import ModuleType

ORIGINS = {
    "seamless_dataloader.py": "facebookresearch/seamless_communication at efe88af, scripts/m4t/train/dataloader.py",
}


class MissingSourceError(Exception):
    """A comparison cannot run."""


def source(name: str) -> Path:
    path = Path(os.environ.get("RANKWISE_UPSTREAM", "")) / name
    if not path.is_file():
        raise MissingSourceError(f"save {ORIGINS[name]} as {name} in a folder, and name that in RANKWISE_UPSTREAM")
    return path


def load(name: str, path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def audiocraft(name: str) -> ModuleType:
    """One of its modules alone: importing the package would need all of its dependencies."""
    path = importlib.metadata.distribution("audiocraft").locate_file(f"audiocraft/utils/{name}.py")
    return load(f"audiocraft_{name}", Path(str(path)))
