"""Tensors into the flat buckets of the core's schedule, and out again. It is the same code on every device."""

import functools
import math
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from rankwise import _group, _native
from rankwise.errors import InvalidArgumentError

GRADIENT, MEAN, COPY = "gradient", "mean", "copy"
# The place of what the core moves. Each other place is a device that the program's backend serves.
HOST = 0


class Entry(NamedTuple):
    name: str
    # For a gradient, its parameter.
    tensor: torch.Tensor
    role: str


class Slot(NamedTuple):
    name: str
    dtype: torch.dtype
    shape: tuple[int, ...]
    role: str
    place: int


class Bucket(NamedTuple):
    role: str
    dtype: torch.dtype
    place: int
    # Each tensor's number, and its first element's place.
    members: list[tuple[int, int]]
    length: int


class Layout(NamedTuple):
    slots: tuple[Slot, ...]
    # By place.
    devices: tuple[torch.device, ...]


class Ranks:
    """A `group=` argument, as the core's group and as torch's."""

    def __init__(self, group: Any) -> None:
        self.core, self.torch = _group.current(group), _group.process_group(group)

    def backend_serves(self, device: torch.device) -> bool:
        if device.type == "cpu" or _group.torch_distributed() is None:
            return False
        return f"{device.type}:" in dist.get_backend_config(self.torch)

    def members(self) -> list[int]:
        return dist.get_process_group_ranks(self.torch or dist.group.WORLD)


def _is_distributed(tensor: torch.Tensor) -> bool:
    if type(tensor) in (torch.Tensor, torch.nn.Parameter):
        return False
    modules = (sys.modules.get(f"torch.distributed.{name}") for name in ("tensor", "_tensor"))
    return any(isinstance(tensor, getattr(module, "DTensor", ())) for module in modules)


def memory(tensor: Any) -> torch.Tensor:
    """This rank's part of `tensor`. Autograd does not notice writes to it, so a buffer may be in use by a graph."""
    own: torch.Tensor = tensor._local_tensor if _is_distributed(tensor) else tensor
    return own.data


def _placements(ranks: Ranks, name: str, tensor: Any) -> str:
    mesh, peers = tensor.device_mesh, set(ranks.members())
    for dimension, placement in enumerate(tensor.placements):
        line = list(mesh.get_coordinate())
        line[dimension] = slice(None)
        if not placement.is_replicate() and len(peers.intersection(mesh.mesh[tuple(line)].tolist())) > 1:
            raise InvalidArgumentError(
                f"{name!r} is a DTensor of which these ranks hold different parts; give a `group` of ranks that hold"
                " the same part. FSDP averages gradients by itself."
            )
    return str(tensor.placements)


def _is_expanded(tensor: torch.Tensor) -> bool:
    if tensor.is_contiguous():
        return False
    return any(size > 1 and stride == 0 for size, stride in zip(tensor.shape, tensor.stride(), strict=True))


def describe(ranks: Ranks, entries: Sequence[Entry], all_on_host: bool = False) -> Layout:
    slots: list[Slot] = []
    devices, places = [torch.device("cpu")], {}
    for name, tensor, role in entries:
        is_written = role != GRADIENT or tensor.grad is not None
        if role == GRADIENT and tensor.grad is not None:
            tensor = tensor.grad
        if _is_distributed(tensor):
            name, tensor = f"{name} {_placements(ranks, name, tensor)}", memory(tensor)
        if tensor.layout != torch.strided:
            raise InvalidArgumentError(f"{name!r} is sparse, and only dense tensors can be sent")
        # A meta tensor, a wrapper or a view of freed storage counts its offset from address 0.
        if tensor.numel() and tensor.data_ptr() <= tensor.storage_offset() * tensor.element_size():
            raise InvalidArgumentError(f"{name!r} has no data of its own")
        if is_written and _is_expanded(tensor):
            raise InvalidArgumentError(f"{name!r} is expanded, so its elements cannot be set; clone it")
        if (device := tensor.device) not in places:
            places[device] = len(devices) if not all_on_host and ranks.backend_serves(device) else HOST
            devices += [device] * (places[device] != HOST)
        dtype, shape = tensor.dtype, tuple(tensor.shape)
        if dtype.is_complex and role != COPY:
            dtype, shape = dtype.to_real(), (*shape, 2)
        slots.append(Slot(name, dtype, shape, role, places[device]))
    return Layout(tuple(slots), tuple(devices))


class Plan:
    """A schedule, and what fills its buckets."""

    def __init__(self, core: _native.Group, operation: str, layout: Layout, root: int = 0) -> None:
        self.layout, self.schedule = layout, _native.Schedule(core, operation, layout.slots, root)
        self.buckets = [
            Bucket(role, getattr(torch, dtype), place, members, length)
            for role, dtype, place, members, length in self.schedule.buckets()
        ]

    def allocate(self, place: int, length: int, dtype: torch.dtype) -> torch.Tensor:
        with torch.inference_mode(False):  # the backend's threads write to it
            return torch.empty(length, dtype=dtype, device=self.layout.devices[place])

    def part(self, flat: torch.Tensor, number: int, start: int) -> torch.Tensor:
        shape = self.layout.slots[number].shape
        return flat[start : start + math.prod(shape)].view(shape)

    def as_flat(self, bucket: Bucket, tensor: torch.Tensor) -> torch.Tensor | None:
        """The bucket's first tensor, if that is all of it and can travel where it lies."""
        is_plain = tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg() or tensor.is_inference())
        is_alike = (tensor.dtype, tensor.device) == (bucket.dtype, self.layout.devices[bucket.place])
        # `view` would keep the stride of a single element, which could then not be viewed as bytes.
        return (
            tensor.as_strided((tensor.numel(),), (1,)) if len(bucket.members) == 1 and is_plain and is_alike else None
        )


shared_plan = functools.lru_cache(maxsize=16)(Plan)


@functools.lru_cache(maxsize=8)
def _as_tensor(number: float, dtype: torch.dtype) -> torch.Tensor:
    """torch would wrap and convert a Python number for each gradient, which takes longer than scaling a small one."""
    return torch.tensor(number, dtype=dtype, device="cpu")


def pack(part: torch.Tensor, values: torch.Tensor | None, factor: float) -> None:
    if values is None or factor == 0:
        part.zero_()
        return
    if values.is_complex():
        values = torch.view_as_real(values.resolve_conj())
    if (values.dtype, values.device, values.shape) == (part.dtype, part.device, part.shape):
        torch.mul(values, _as_tensor(factor, part.dtype), out=part)
    else:
        part.copy_(values).mul_(factor)  # halves are scaled once they are wide


def unpack(part: torch.Tensor, values: torch.Tensor) -> None:
    if values.is_complex() and not part.is_complex():
        part = torch.complex(*part.unbind(-1))
    if values.is_inference():
        with torch.inference_mode():
            values.copy_(part)
    else:
        values.copy_(part)
