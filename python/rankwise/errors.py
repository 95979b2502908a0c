"""rankwise's exceptions. Each is also the built-in type that the code it replaces raised."""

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
    """The base of them all."""


class InvalidArgumentError(RankwiseError, ValueError, AssertionError):
    """An argument or a setting makes no sense."""


class MismatchError(InvalidArgumentError):
    """Two things that have to agree do not."""


class FileAccessError(RankwiseError, OSError):
    """The operating system refused a file operation."""

    path: Path


class MissingFileError(FileAccessError, FileNotFoundError):
    """A file is not there."""


class ForbiddenFileError(FileAccessError, PermissionError):
    """A file may not be read or written."""


class BadFileError(RankwiseError, ValueError, OSError, zipfile.BadZipFile):
    """A file is damaged, or is not what it has to be."""

    path: Path


class BadRowError(RankwiseError, ValueError):
    """A line of a manifest or a recipe cannot be used, or too many cannot."""

    path: Path | None = None
    line: int | None = None


class RefusedClassError(RankwiseError, pickle.UnpicklingError):
    """A file holds an object whose class may not be rebuilt."""


class RankError(RankwiseError):
    """Another rank's part of a shared operation failed."""

    rank: int


class OutOfStepError(RankwiseError):
    """Ranks entered different collectives."""


class StalledError(RankwiseError, TimeoutError):
    """A shared operation waited until its deadline for `ranks`."""

    ranks: list[int]


class NoGroupError(RankwiseError):
    """This process is one of several ranks, and cannot reach the others."""


class SamplingError(RankwiseError, ValueError):
    """A row cannot be sampled from."""

    row: int


class GpuError(RankwiseError):
    """There is no GPU to use, or its driver refused a call."""
