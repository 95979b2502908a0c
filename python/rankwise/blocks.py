"""Embeddings in blocks of HDF5 files. These are Retro's index helpers, with arguments in place of global settings."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rankwise import _group, _native

__all__ = [
    "fill",
    "get_added_code_paths",
    "get_added_codes_dir",
    "get_index_dir",
    "get_training_data_dir",
    "get_training_data_group_infos",
    "get_training_data_merged",
    "get_training_data_paths",
    "load_training_block",
    "load_training_group",
    "merge",
    "merge_to_npy",
    "num_samples_to_block_ranges",
]

_Path = str | os.PathLike[str]


def get_index_dir(workdir: _Path, index_type: str, index_str: str) -> str:
    """Returns the path `workdir/index/index_type/index_str`, without creating it."""
    return str(_native.index_dir(workdir, index_type, index_str))


def num_samples_to_block_ranges(num_samples: int, block_size: int) -> list[tuple[int, int]]:
    """Cuts `num_samples` rows into blocks, and returns each block's start and end."""
    return _native.block_ranges(num_samples, block_size)


def _paths(folder: str) -> list[str]:
    return [str(path) for group in _native.list_blocks(folder, 0) for path, _ in group]


def get_training_data_dir(index_dir: _Path) -> str:
    """Returns the path of the folder of training blocks, `index_dir/train_tmp`."""
    return os.path.join(index_dir, "train_tmp")


def get_training_data_paths(index_dir: _Path) -> list[str]:
    """Returns the paths of the training blocks, in the order of their rows."""
    return _paths(get_training_data_dir(index_dir))


def get_added_codes_dir(index_dir: _Path) -> str:
    """Returns the path of the folder of added codes, `index_dir/add_tmp`."""
    return os.path.join(index_dir, "add_tmp")


def get_added_code_paths(index_dir: _Path) -> list[str]:
    """Returns the paths of the blocks of added codes, in the order of their rows."""
    return _paths(get_added_codes_dir(index_dir))


def get_training_data_group_infos(index_dir: _Path, train_block_size: int) -> list[dict[str, Any]]:
    """Groups consecutive training blocks, and returns a dict with each group's `paths` and `size` in rows.

    A group ends once it has at least `train_block_size` rows.
    """
    groups = _native.list_blocks(get_training_data_dir(index_dir), train_block_size)
    return [{"paths": [str(path) for path, _ in group], "size": sum(rows for _, rows in group)} for group in groups]


def load_training_block(path: _Path, load_fraction: float) -> NDArray[np.float32]:
    """Reads the first `load_fraction` of a block's rows."""
    return np.asarray(_native.merge_blocks([path], load_fraction))


def load_training_group(executor: object, group_info: Mapping[str, Any], load_fraction: float) -> NDArray[np.float32]:
    """Reads the first `load_fraction` of each block of a group, in parallel, as one array. `executor` is ignored."""
    return np.asarray(_native.merge_blocks(group_info["paths"], load_fraction))


def get_training_data_merged(
    index_dir: _Path, load_fraction: float = 1.0, *, rows: int | None = None, width: int | None = None
) -> NDArray[np.float32]:
    """Calls `merge` on the index's training blocks."""
    return merge(get_training_data_dir(index_dir), load_fraction, rows=rows, width=width)


def merge(
    folder: _Path,
    load_fraction: float = 1.0,
    *,
    rows: int | None = None,
    width: int | None = None,
    allow_gaps: bool = False,
) -> NDArray[np.float32]:
    """Reads the first `load_fraction` of each block in `folder`, as one array.

    `rows` and `width` are the sizes to expect. Without `rows`, missing blocks at the end of a folder that Retro wrote
    cannot be noticed. A gap between blocks is an error, unless you set `allow_gaps`.
    """
    return np.asarray(_native.merge(folder, (load_fraction, rows, width, allow_gaps)))


def merge_to_npy(
    folder: _Path,
    out: _Path,
    load_fraction: float = 1.0,
    *,
    rows: int | None = None,
    width: int | None = None,
    allow_gaps: bool = False,
) -> tuple[int, int]:
    """Writes what `merge` would return to the `.npy` file `out`, using little memory. Returns its shape."""
    return _native.merge_to_npy(folder, out, (load_fraction, rows, width, allow_gaps))


def fill(
    folder: _Path, rows: int, width: int, block_size: int, compute: Callable[[int, int], Any], *, group: Any = None
) -> int:
    """Writes the blocks that are missing or damaged, and returns how many there were. All ranks must call it.

    `compute(start, end)` must return those rows as a tensor or an array. With `group`, only its ranks share the work.
    """
    import torch

    def as_tensor(start: int, end: int) -> torch.Tensor:
        return torch.as_tensor(compute(start, end))

    return _native.fill_blocks(folder, rows, width, block_size, as_tensor, _group.current(group))
