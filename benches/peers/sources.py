"""Upstream's files. The user supplies those that no registry has, since they are under their own licences."""

import concurrent.futures  # noqa: F401  (Retro uses it without importing it)
import importlib.metadata
import importlib.util
import os
import sys
import warnings
from pathlib import Path
from types import ModuleType, SimpleNamespace

import h5py
import torch.distributed as dist

ORIGINS = {
    "seamless_dataloader.py": "facebookresearch/seamless_communication at efe88af, scripts/m4t/train/dataloader.py",
    "densepose_tensor_storage.py": "facebookresearch/detectron2, densepose/evaluation/tensor_storage.py",
    "retro_index_utils.py": "NVIDIA/Megatron-LM at 17a6044ded, tools/retro/index/utils.py",
}

# The full unpickler is upstream's fastest path, and the only one that reads real MusicGen caches.
os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"
warnings.filterwarnings("ignore", "Environment variable TORCH_FORCE|The given NumPy array is not writable")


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


def stand_in(name: str, **members: object) -> None:
    parts = name.split(".")
    for end in range(1, len(parts) + 1):
        sys.modules.setdefault(".".join(parts[:end]), ModuleType(".".join(parts[:end])))
    vars(sys.modules[name]).update(members)


def densepose() -> ModuleType:
    def rank() -> int:
        return dist.get_rank() if dist.is_initialized() else 0

    def gather(value: object, dst: int = 0) -> list[object]:
        if not dist.is_initialized():
            return [value]
        values: list[object] | None = [None] * dist.get_world_size() if rank() == dst else None
        dist.gather_object(value, values, dst=dst)
        return values or []

    stand_in("detectron2.utils.comm", gather=gather, get_rank=rank)
    stand_in("detectron2.utils.file_io", PathManager=SimpleNamespace(open=open, get_local_path=str))
    return load("densepose_tensor_storage", source("densepose_tensor_storage.py"))


def retro(workdir: Path, rows: int, width: int) -> ModuleType:
    """Blocks are read from WORKDIR/index/t/s/train_tmp."""
    arguments = SimpleNamespace(
        retro_workdir=str(workdir),
        retro_index_type="t",
        retro_index_str="s",
        retro_index_train_block_size=3_750_000,
        retro_index_train_load_fraction=1.0,
        retro_index_nfeats=width,
    )
    stand_in("megatron", get_retro_args=lambda: arguments, print_rank_0=print)
    stand_in("tools.retro.db.utils", get_indexed_dataset_infos=lambda: [{"n_chunks_sampled": rows}])
    stand_in("tools.retro.external_libs", h5py=h5py)
    return load("retro_index_utils", source("retro_index_utils.py"))
