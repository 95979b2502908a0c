"""Values that torch saves for rankwise to read, and a check of what rankwise wrote back."""

import collections
import dataclasses
import os
import pathlib

import numpy as np
import torch

DTYPES = [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
DTYPES += [torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64, torch.complex128]
ZIP_ONLY_DTYPES = []
if torch.__version__ >= "2.3":  # the package's tests also run on 2.1, which cannot save these
    ZIP_ONLY_DTYPES = [torch.uint16, torch.uint32, torch.uint64, torch.float8_e4m3fn, torch.float8_e5m2]

Span = collections.namedtuple("Span", "start end")


@dataclasses.dataclass
class Info:
    title: str
    tokens: torch.Tensor
    span: Span


class Call:
    def __reduce__(self):
        return os.mkdir, (os.path.abspath("made-by-a-pickle"),)


def assert_same(found, expected):
    assert type(found) is type(expected), (found, expected)
    if isinstance(expected, torch.Tensor):
        assert (found.dtype, found.shape, found.tolist()) == (expected.dtype, expected.shape, expected.tolist())
    elif dataclasses.is_dataclass(expected):
        assert_same(vars(found), vars(expected))
    elif isinstance(expected, dict):
        assert_same(list(found.items()), list(expected.items()))
    elif isinstance(expected, list | tuple):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    else:
        assert np.array_equal(found, expected), (found, expected)


def values(layout):
    torch.manual_seed(0)
    grid = torch.arange(12).reshape(3, 4)
    return {
        "dtypes": [grid.to(dtype) for dtype in DTYPES + (ZIP_ONLY_DTYPES if layout == "zip" else [])],
        "views": {"transposed": grid.T[:2], "strided": grid[1:, ::2], "expanded": grid[1, 3].expand(2, 2)},
        "shapes": (torch.tensor(1.5), torch.zeros(0, 80)),
        "plain": [None, True, -7, 2**40, -(2**90), 0.1, b"\x00\xff", {1: (2,)}, {3}, torch.float16],
        "library": [np.float32(1.5), np.arange(6).reshape(2, 3), pathlib.PurePosixPath("a/b.wav")],
        "dataclass": Info("naïve", grid.T.short(), Span(1, 2.5)),
        "model": torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2)).state_dict(),
        "parameter": torch.nn.Parameter(torch.randn(2)),
    }


def write():
    torch.save(values("zip"), "zip.pt")
    torch.save(values("legacy"), "legacy.pt", _use_new_zipfile_serialization=False)
    torch.save(Call(), "call.pt")


def check_copies():
    for layout in ("zip", "legacy"):
        for mmap in (False, True):
            assert_same(torch.load(f"{layout}.copy.pt", weights_only=False, mmap=mmap), values(layout))
