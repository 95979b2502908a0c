"""The data side of multi-rank training. Each module replaces one that a trainer already imports."""

from rankwise._native import __version__

__all__ = ["__version__"]
