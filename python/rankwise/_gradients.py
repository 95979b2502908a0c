"""Averaging tensors in place: by the core on the CPU, and by torch.distributed on a GPU, where they stay."""

import functools
import math
from collections.abc import Sequence

import torch
import torch.distributed as dist

from rankwise import _group, _native
from rankwise.errors import InvalidArgumentError

BUCKET_ELEMENTS = 16 << 20

# A name, a compact real tensor, and whether it holds anything yet.
Entry = tuple[str, torch.Tensor, bool]


@functools.lru_cache(maxsize=4)
def _sync(group: _native.Group, kind: str) -> _native.Gradients:
    return _native.Gradients(group)


def average(group: _native.Group, kind: str, entries: Sequence[Entry], weight: float) -> list[bool]:
    """Returns, for each entry, whether any rank's held anything."""
    off_host = any(not tensor.is_cpu for _, tensor, _ in entries)
    if all(group.all_gather(off_host and _group.torch_distributed() is not None)):
        return average_in_torch(group, kind, entries, weight)
    on_host = [(name, tensor.cpu(), present) for name, tensor, present in entries]
    found = _sync(group, kind).average(on_host, weight)
    for (_, tensor, _), (_, result, _) in zip(entries, on_host, strict=True):
        if result is not tensor:
            tensor.copy_(result)
    return found


def average_in_torch(group: _native.Group, kind: str, entries: Sequence[Entry], weight: float) -> list[bool]:
    def check_weight() -> None:
        if not 0 <= weight < math.inf:
            raise InvalidArgumentError(f"the weight: expected a finite number from 0 up, found {weight}")

    group.agree("averaging gradients", check_weight)
    _sync(group, kind).compare([(name, tensor) for name, tensor, _ in entries])
    total, *ranks_with = group.sum([weight, *(float(present and weight > 0) for _, _, present in entries)])
    for _, tensor, present in entries:
        if not (present and weight > 0):
            tensor.zero_()
    for bucket in _buckets([tensor for (_, tensor, _), ranks in zip(entries, ranks_with, strict=True) if ranks]):
        flat = torch.cat([tensor.view(-1) for tensor in bucket])
        flat = flat.to(torch.promote_types(flat.dtype, torch.float32)).mul_(weight / total)
        dist.all_reduce(flat)
        for tensor, part in zip(bucket, flat.split([tensor.numel() for tensor in bucket]), strict=True):
            tensor.view(-1).copy_(part)
    return [ranks > 0 for ranks in ranks_with]


def _buckets(tensors: list[torch.Tensor]) -> list[list[torch.Tensor]]:
    buckets: list[list[torch.Tensor]] = []
    filled = 0
    for tensor in tensors:
        is_like = bool(buckets) and (buckets[-1][0].dtype, buckets[-1][0].device) == (tensor.dtype, tensor.device)
        if not is_like or filled + tensor.numel() > BUCKET_ELEMENTS:
            buckets.append([])
            filled = 0
        buckets[-1].append(tensor)
        filled += tensor.numel()
    return buckets
