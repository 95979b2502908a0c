"""rankwise's exceptions. Most also derive from a built-in type, so that existing `except` clauses catch them."""

import pickle
import zipfile
from pathlib import Path

__all__ = [
    "BadFileError",
    "BadRowError",
    "FileAccessError",
    "ForbiddenFileError",
    "GpuError",
    "InvalidArgumentError",
    "MismatchError",
    "MissingFileError",
    "NoGroupError",
    "OutOfStepError",
    "RankError",
    "RankwiseError",
    "RefusedClassError",
    "SamplingError",
    "StalledError",
]


class RankwiseError(RuntimeError):
    """The base class of all rankwise's exceptions."""


class InvalidArgumentError(RankwiseError, ValueError, AssertionError):
    """An argument or a setting is not valid."""


class MismatchError(InvalidArgumentError):
    """Two things that must agree do not, such as a saved state and the loader's settings."""


class FileAccessError(RankwiseError, OSError):
    """The operating system refused a file operation."""

    path: Path


class MissingFileError(FileAccessError, FileNotFoundError):
    """A file does not exist."""


class ForbiddenFileError(FileAccessError, PermissionError):
    """Permission to read or write a file was denied."""


class BadFileError(RankwiseError, ValueError, OSError, zipfile.BadZipFile):
    """A file is damaged, or is not in the expected format."""

    path: Path


class BadRowError(RankwiseError, ValueError):
    """A line of a manifest or a recipe cannot be used, or a corpus has too many bad rows."""

    path: Path | None = None
    line: int | None = None


class RefusedClassError(RankwiseError, pickle.UnpicklingError):
    """A file holds an object whose class is not allowed; see `serialization.allow`."""


class RankError(RankwiseError):
    """Another rank's part of a shared operation failed."""

    rank: int


class OutOfStepError(RankwiseError):
    """Ranks entered different collectives."""


class StalledError(RankwiseError, TimeoutError):
    """A shared operation reached its deadline while it was waiting for `ranks`."""

    ranks: list[int]


class NoGroupError(RankwiseError):
    """This process is one of several ranks, and cannot reach the others."""


class SamplingError(RankwiseError, ValueError):
    """No token can be drawn from the probabilities or logits in `row`."""

    row: int


class GpuError(RankwiseError):
    """There is no GPU to use, or its driver refused a call."""
