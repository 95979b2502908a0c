"""flashy's `distrib`, whose collectives fail on all ranks together and never hang."""

import functools
import itertools
import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, DistributedSampler, Subset

from rankwise import _gradients, _group
from rankwise._rendezvous import init
from rankwise.errors import InvalidArgumentError

__all__ = [
    "all_reduce",
    "average_metrics",
    "average_tensors",
    "barrier",
    "broadcast_model",
    "broadcast_object",
    "broadcast_tensors",
    "eager_sync_gradients",
    "eager_sync_model",
    "init",
    "is_distributed",
    "is_rank_zero",
    "loader",
    "rank",
    "rank_zero_only",
    "sync_gradients",
    "sync_model",
    "world_size",
    "wrap",
]

_T = TypeVar("_T")
_Named = list[tuple[str, torch.Tensor]]


def rank() -> int:
    """This process's rank: torch.distributed's, or else the launcher's."""
    return _group.place()[0]


def world_size() -> int:
    """The number of ranks."""
    return _group.place()[1]


def is_rank_zero() -> bool:
    return rank() == 0


def is_distributed() -> bool:
    return world_size() > 1


def rank_zero_only(fn: Callable[..., _T]) -> Callable[..., _T | None]:
    """The decorated function does nothing on the other ranks."""
    return functools.wraps(fn)(lambda *args, **kwargs: fn(*args, **kwargs) if is_rank_zero() else None)


def all_reduce(tensor: torch.Tensor, op: Any = dist.ReduceOp.SUM) -> None:
    """torch.distributed's, once all ranks are known to make the same call."""
    group = _group.current()
    if group.size > 1:
        group.expect_same("all_reduce", f"{op} of {tensor.dtype}{list(tensor.shape)}")
        dist.all_reduce(tensor, op)


def wrap(model: torch.nn.Module) -> torch.nn.Module:
    """`DistributedDataParallel`, where there are several ranks."""
    if not is_distributed():
        return model
    on_gpu = any(parameter.is_cuda for parameter in model.parameters())
    return torch.nn.parallel.DistributedDataParallel(model, [torch.cuda.current_device()] if on_gpu else None)


def barrier() -> None:
    """Returns when every rank has called it."""
    _group.current().barrier()


def broadcast_object(obj: _T = None, src: int = 0, device: object = None) -> _T:  # type: ignore[assignment]
    """Gives every rank `src`'s object. It travels between hosts, so `device` is not used."""
    group = _group.current()
    if group.size == 1 and src == 0:
        return obj
    pickled = group.broadcast(lambda: pickle.dumps(obj, pickle.HIGHEST_PROTOCOL), src)
    return group.agree("broadcast_object", lambda: obj if group.rank == src else pickle.loads(pickled))


def _broadcast(tensors: _Named, src: int) -> None:
    group = _group.current()
    if group.size > 1:
        compact = group.agree(
            "broadcast_tensors", lambda: [tensor.detach().cpu().contiguous() for _, tensor in tensors]
        )
        group.broadcast_tensors([(name, own) for (name, _), own in zip(tensors, compact, strict=True)], src)
        for (_, tensor), own in zip(tensors, compact, strict=True):
            if own.data_ptr() != tensor.data_ptr():
                tensor.detach().copy_(own)


def _numbered(tensors: Iterable[Any]) -> _Named:
    return [entry if isinstance(entry, tuple) else (f"number {place}", entry) for place, entry in enumerate(tensors)]


def broadcast_tensors(tensors: Iterable[torch.Tensor], src: int = 0) -> None:
    """Gives every rank `src`'s values."""
    _broadcast(_numbered(tensors), src)


def broadcast_model(model: torch.nn.Module, src: int = 0) -> None:
    """Gives every rank `src`'s parameters and buffers, the integer ones too."""
    _broadcast(list(itertools.chain(model.named_parameters(), model.named_buffers())), src)


def average_metrics(metrics: Mapping[str, Any], count: float = 1.0) -> dict[str, float]:
    """Each metric's mean over the ranks that have it, weighted by `count`. Metrics are matched by name."""
    group = _group.current()
    if group.size == 1:
        return metrics  # type: ignore[return-value]
    own = group.agree("average_metrics", lambda: [(name, float(value)) for name, value in metrics.items()])
    means = group.average_metrics(own, float(count))
    return {name: means[name] for name in metrics} | means


def _real(tensor: torch.Tensor) -> torch.Tensor:
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def _compact(name: str, tensor: torch.Tensor) -> torch.Tensor:
    if tensor.layout != torch.strided:
        raise InvalidArgumentError(f"{name!r} is sparse, and only dense tensors are averaged")
    return tensor.detach().resolve_conj().resolve_neg().contiguous()


@torch.no_grad()
def sync_gradients(params: Iterable[torch.Tensor | tuple[str, torch.Tensor]], weight: float | None = None) -> None:
    """Replaces each gradient with its mean over the ranks. With named parameters, errors name them.

    `weight` is the rows or tokens that this rank's loss is a mean of; with it, any rank count computes what one rank
    would. A gradient that is None counts as zeros, and stays None if it is on all ranks.
    """
    group = _group.current()
    if group.size == 1:
        return
    named = [(name, param) for name, param in _numbered(params) if param.requires_grad or param.grad is not None]

    def room(name: str, param: torch.Tensor) -> torch.Tensor:
        return param.new_empty(param.shape) if param.grad is None else _compact(name, param.grad)

    rooms = group.agree("averaging gradients", lambda: [room(*entry) for entry in named])
    entries = [(name, _real(own), param.grad is not None) for (name, param), own in zip(named, rooms, strict=True)]
    found = _gradients.average(group, "gradients", entries, 1.0 if weight is None else float(weight))
    for (_, param), own, is_anywhere in zip(named, rooms, found, strict=True):
        if not is_anywhere:
            param.grad = None
        elif param.grad is None:
            param.grad = own if param.is_contiguous() else torch.empty_like(param).copy_(own)
        elif own.data_ptr() != param.grad.data_ptr():
            param.grad.copy_(own)


def _is_inexact(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


@torch.no_grad()
def average_tensors(tensors: Iterable[torch.Tensor | tuple[str, torch.Tensor]]) -> None:
    """Replaces each tensor with its mean over the ranks. Integer ones are left alone."""
    group = _group.current()
    if group.size == 1:
        return
    named = [(name, tensor) for name, tensor in _numbered(tensors) if _is_inexact(tensor)]
    rooms = group.agree("averaging tensors", lambda: [_compact(*entry) for entry in named])
    entries = [(name, _real(own), True) for (name, _), own in zip(named, rooms, strict=True)]
    _gradients.average(group, "tensors", entries, 1.0)
    for (_, tensor), own in zip(named, rooms, strict=True):
        if own.data_ptr() != tensor.data_ptr():
            tensor.copy_(own)


def sync_model(
    model: torch.nn.Module, sync_buffers: bool = True, average_buffers: bool = True, *, weight: float | None = None
) -> None:
    """Averages the gradients, and then the buffers; integer ones, or all without `average_buffers`, are rank 0's."""
    sync_gradients(model.named_parameters(), weight)
    if sync_buffers and average_buffers:
        average_tensors(model.named_buffers())
    if sync_buffers:
        _broadcast(
            [(name, each) for name, each in model.named_buffers() if not (average_buffers and _is_inexact(each))], 0
        )


@contextmanager
def eager_sync_gradients(params: Iterable[torch.Tensor]) -> Iterator[None]:
    """`sync_gradients` at the end of the block."""
    yield
    sync_gradients(params)


@contextmanager
def eager_sync_model(model: torch.nn.Module, sync_buffers: bool = True, average_buffers: bool = True) -> Iterator[None]:
    """`sync_model` at the end of the block."""
    yield
    sync_model(model, sync_buffers, average_buffers)


def loader(
    dataset: Any, *args: Any, shuffle: bool = False, klass: Callable[..., Any] = DataLoader, **kwargs: Any
) -> Any:
    """This rank's share of `dataset`. Shuffled shares are padded to one length; the others hold each row once."""
    own_rank, size = _group.place()
    if size == 1:
        return klass(dataset, *args, shuffle=shuffle, **kwargs)
    if shuffle:
        return klass(dataset, *args, sampler=DistributedSampler(dataset, size, own_rank), **kwargs)
    return klass(Subset(dataset, list(range(own_rank, len(dataset), size))), *args, shuffle=False, **kwargs)
