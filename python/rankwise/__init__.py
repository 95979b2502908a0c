"""Data loading for multi-rank training. `Loader` makes batches of audio, and `BatchSampler` batches any dataset."""

import importlib
from typing import TYPE_CHECKING

from rankwise._native import __version__
from rankwise._patch import patch_audiocraft

__all__ = ["BatchSampler", "Loader", "__version__", "patch_audiocraft"]

if TYPE_CHECKING:
    from rankwise._loader import Loader
    from rankwise._sampler import BatchSampler
else:
    # These import torch, which the command need not wait for.
    _LAZY = {"BatchSampler": "rankwise._sampler", "Loader": "rankwise._loader"}

    def __getattr__(name):
        if name not in _LAZY:
            raise AttributeError(f"module 'rankwise' has no attribute {name!r}")
        return getattr(importlib.import_module(_LAZY[name]), name)

    def __dir__():
        return [*globals(), *_LAZY]
