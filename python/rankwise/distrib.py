"""Collectives and gradient averaging for PyTorch, with the interface of flashy's `distrib`.

Every rank must make the same calls in the same order. If one rank fails or never arrives, the others get an error that
names it.

`group` limits a call to a torch process group, or to one dimension of a mesh. `src` and `dst` are then ranks within
that group.
"""

import functools
import itertools
import logging
import pickle
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, DistributedSampler, Subset

from rankwise import _gradients, _group
from rankwise._buckets import COPY, GRADIENT, MEAN, Entry, Ranks
from rankwise._loader import Loader
from rankwise._rendezvous import init
from rankwise.errors import InvalidArgumentError, RankwiseError

__all__ = [
    "all_gather_object",
    "all_reduce",
    "average_metrics",
    "average_tensors",
    "barrier",
    "broadcast_model",
    "broadcast_object",
    "broadcast_tensors",
    "eager_sync_gradients",
    "eager_sync_model",
    "gather_object",
    "init",
    "is_distributed",
    "is_rank_zero",
    "loader",
    "rank",
    "rank_zero_only",
    "scale_loss",
    "sync_gradients",
    "sync_model",
    "world_size",
    "wrap",
]

_T = TypeVar("_T")
_logger = logging.getLogger("rankwise")


def rank() -> int:
    """Returns this process's rank, from torch.distributed if it has started, and otherwise from the launcher."""
    return _group.place()[0]


def world_size() -> int:
    """Returns the number of ranks."""
    return _group.place()[1]


def is_rank_zero() -> bool:
    """Returns whether this process is rank 0."""
    return rank() == 0


def is_distributed() -> bool:
    """Returns whether there is more than one rank."""
    return world_size() > 1


def rank_zero_only(fn: Callable[..., _T]) -> Callable[..., _T | None]:
    """Decorates a function so that it runs only on rank 0, and returns None on the other ranks."""
    return functools.wraps(fn)(lambda *args, **kwargs: fn(*args, **kwargs) if is_rank_zero() else None)


def all_reduce(tensor: torch.Tensor, op: Any = dist.ReduceOp.SUM, *, group: Any = None) -> None:
    """Checks that all ranks pass the same operation, dtype and shape, and then reduces `tensor` in place."""
    ranks = Ranks(group)
    if ranks.core.size > 1:
        ranks.core.expect_same("all_reduce", f"{op} of {tensor.dtype}{list(tensor.shape)}")
        dist.all_reduce(tensor, op, ranks.torch)


def wrap(model: torch.nn.Module, *, group: Any = None) -> torch.nn.Module:
    """Wraps `model` in `DistributedDataParallel` if there are several ranks, and otherwise returns it unchanged.

    The wrapper averages gradients itself. Use `scale_loss` to weight that average.
    """
    if _group.place(group)[1] == 1:
        return model
    if _group.torch_distributed() is None:
        raise RankwiseError("DistributedDataParallel needs torch.distributed; call rankwise.distrib.init() first")
    devices = [torch.cuda.current_device()] if any(parameter.is_cuda for parameter in model.parameters()) else None
    return torch.nn.parallel.DistributedDataParallel(model, devices, process_group=_group.process_group(group))


def barrier(*, group: Any = None) -> None:
    """Returns when every rank has called it."""
    _group.current(group).barrier()


def _pickler(obj: object) -> Callable[[], bytes]:
    return lambda: pickle.dumps(obj, pickle.HIGHEST_PROTOCOL)


def broadcast_object(obj: _T = None, src: int = 0, device: object = None, *, group: Any = None) -> _T:  # type: ignore[assignment]
    """Returns rank `src`'s object on every rank. The object must be picklable. `device` is ignored."""
    core = _group.current(group)
    if core.size == 1 and src == 0:
        return obj
    pickled = core.broadcast(_pickler(obj), src)
    return core.agree("broadcast_object", lambda: obj if core.rank == src else pickle.loads(pickled))


def gather_object(obj: _T, dst: int = 0, *, group: Any = None) -> list[_T] | None:
    """Gives `dst` a copy of every rank's object, in the order of the ranks. The others get None."""
    return _group.current(group).gather("gather_object", _pickler(obj), pickle.loads, dst)


def all_gather_object(obj: _T, *, group: Any = None) -> list[_T]:
    """Gives every rank a copy of every rank's object, in the order of the ranks."""
    return _group.current(group).gather("all_gather_object", _pickler(obj), pickle.loads, None) or []


def _entries(tensors: Iterable[Any], role: str) -> list[Entry]:
    """A tensor that is listed twice counts once."""
    entries: dict[int, Entry] = {}
    for place, each in enumerate(tensors):
        name, tensor = each if isinstance(each, tuple) else (f"number {place}", each)
        entries.setdefault(id(tensor), Entry(name, tensor, role))
    return list(entries.values())


def _gradient_entries(params: Iterable[Any]) -> list[Entry]:
    return [each for each in _entries(params, GRADIENT) if each.tensor.requires_grad or each.tensor.grad is not None]


def _is_inexact(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _model_entries(model: torch.nn.Module, sync_buffers: bool, average_buffers: bool) -> list[Entry]:
    return _gradient_entries(model.named_parameters()) + [
        Entry(name, buffer, MEAN if average_buffers and _is_inexact(buffer) else COPY)
        for name, buffer in (model.named_buffers() if sync_buffers else ())
    ]


def _synchronise(
    group: Any, operation: str, listing: _gradients.Listing, weight: float | None = None, root: int = 0
) -> None:
    if (ranks := Ranks(group)).core.size > 1:
        _gradients.synchronise(ranks, operation, listing, weight, root)


def broadcast_tensors(tensors: Iterable[torch.Tensor], src: int = 0, *, group: Any = None) -> None:
    """Overwrites `tensors` on every rank with rank `src`'s values."""
    _synchronise(group, f"broadcast_tensors from rank {src}", lambda: _entries(tensors, COPY), root=src)


def broadcast_model(model: torch.nn.Module, src: int = 0, *, group: Any = None) -> None:
    """Overwrites every rank's parameters and buffers, including integer ones, with rank `src`'s."""
    named: Iterable[Any] = itertools.chain(model.named_parameters(), model.named_buffers())
    broadcast_tensors(named, src, group=group)


def average_metrics(metrics: Mapping[str, Any], count: float = 1.0, *, group: Any = None) -> dict[str, float]:
    """Returns each metric's mean over the ranks that have it, weighted by `count`. Metrics are matched by name."""
    core = _group.current(group)
    if core.size == 1:
        return metrics  # type: ignore[return-value]
    own = core.agree("average_metrics", lambda: [(name, float(value)) for name, value in metrics.items()])
    means = core.average_metrics(own, float(count))
    return {name: means[name] for name in metrics} | means


def scale_loss(loss: torch.Tensor, weight: float | torch.Tensor, *, group: Any = None) -> torch.Tensor:
    """Scales `loss` so that the plain mean that DDP or FSDP takes becomes a weighted mean.

    `weight` is the number of rows or tokens that this rank's `loss` is a mean over. Call `backward` on the result.
    Every rank must call this, even one whose weight is 0.
    """
    return loss * _group.current(group).loss_scale(weight)


def sync_gradients(
    params: Iterable[torch.Tensor | tuple[str, torch.Tensor]], weight: float | None = None, *, group: Any = None
) -> None:
    """Replaces each gradient with its mean over the ranks. Pass named parameters to get their names in errors.

    `weight` is the number of rows or tokens that this rank's loss is a mean over. With it, the result is the same on
    any number of ranks. A gradient that is None counts as zeros, and stays None if no rank has it.
    """
    _synchronise(group, _gradients.AVERAGING, lambda: _gradient_entries(params), weight)


def average_tensors(tensors: Iterable[torch.Tensor | tuple[str, torch.Tensor]], *, group: Any = None) -> None:
    """Replaces each tensor with its mean over the ranks. Integer ones are left alone."""
    _synchronise(
        group, "averaging tensors", lambda: [each for each in _entries(tensors, MEAN) if _is_inexact(each.tensor)]
    )


@functools.cache
def _warn_of_ddp() -> None:
    _logger.warning(
        "`weight` has no effect on a model in DistributedDataParallel, which has already taken a plain mean;"
        " call rankwise.distrib.scale_loss(loss, weight).backward() instead"
    )


def _check_weight_counts(model: torch.nn.Module, weight: float | None) -> None:
    if weight is None or not is_distributed():
        return
    # DDP's flag says whether the last forward pass was outside `no_sync`, even once that block has ended.
    wrappers = (each for each in model.modules() if isinstance(each, torch.nn.parallel.DistributedDataParallel))
    if any(each.require_forward_param_sync for each in wrappers):
        _warn_of_ddp()


def sync_model(
    model: torch.nn.Module,
    sync_buffers: bool = True,
    average_buffers: bool = True,
    *,
    weight: float | None = None,
    group: Any = None,
) -> None:
    """Averages the model's gradients over the ranks, with `weight` as in `sync_gradients`.

    With `sync_buffers`, it also averages the floating-point buffers, and copies the integer ones from rank 0. With
    `average_buffers=False`, it copies all buffers from rank 0.
    """
    _synchronise(group, _gradients.AVERAGING, lambda: _model_entries(model, sync_buffers, average_buffers), weight)
    _check_weight_counts(model, weight)


def _overlapped(group: Any, listing: _gradients.Listing, weight: float | None) -> AbstractContextManager[None]:
    ranks = Ranks(group)
    return _gradients.overlapped(ranks, listing, weight) if ranks.core.size > 1 else nullcontext()


@contextmanager
def eager_sync_gradients(
    params: Iterable[torch.Tensor], *, weight: float | None = None, group: Any = None
) -> Iterator[None]:
    """A context manager that does what `sync_gradients` does, but overlaps it with the backward pass in its block."""
    # It is read at both ends of the block, which only a container is sure to allow.
    listed = params if isinstance(params, Collection | torch.nn.ParameterList) else list(params)
    with _overlapped(group, lambda: _gradient_entries(listed), weight):
        yield


@contextmanager
def eager_sync_model(
    model: torch.nn.Module,
    sync_buffers: bool = True,
    average_buffers: bool = True,
    *,
    weight: float | None = None,
    group: Any = None,
) -> Iterator[None]:
    """A context manager that does what `sync_model` does, but overlaps it with the backward pass in its block."""
    with _overlapped(group, lambda: _model_entries(model, sync_buffers, average_buffers), weight):
        yield
    _check_weight_counts(model, weight)


def loader(
    dataset: Any,
    *args: Any,
    shuffle: bool = False,
    klass: Callable[..., Any] = DataLoader,
    group: Any = None,
    **kwargs: Any,
) -> Any:
    """Returns a `DataLoader`, or a `klass`, over this rank's share of a map-style dataset.

    With `shuffle`, rows are repeated to give all ranks equal shares. Without it, each row appears exactly once.
    """
    own_rank, size = _group.place(group)
    if size == 1:
        return klass(dataset, *args, shuffle=shuffle, **kwargs)
    if isinstance(dataset, Loader):
        raise InvalidArgumentError("a rankwise.Loader already gives each rank its own batches; loop over it directly")
    if shuffle:
        return klass(dataset, *args, sampler=DistributedSampler(dataset, size, own_rank), **kwargs)
    return klass(Subset(dataset, list(range(own_rank, len(dataset), size))), *args, shuffle=False, **kwargs)
