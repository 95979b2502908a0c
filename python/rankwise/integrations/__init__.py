"""Adapters for Accelerate and Hugging Face's trainers, which would otherwise shard a loader again or not resume it."""

import importlib
from typing import TYPE_CHECKING

__all__ = ["AccelerateLoader", "Seq2SeqTrainer", "Trainer"]

if TYPE_CHECKING:
    from rankwise.integrations._accelerate import AccelerateLoader
    from rankwise.integrations._transformers import Seq2SeqTrainer, Trainer
else:

    def __getattr__(name):
        """Each imports its framework, which a user of another need not have."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = "_accelerate" if name == "AccelerateLoader" else "_transformers"
        return getattr(importlib.import_module(f"{__name__}.{module}"), name)
