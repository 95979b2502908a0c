"""Averaging and copying tensors in place, by the core's schedule. Those on a GPU stay there."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist

from rankwise import _buckets, _overlap
from rankwise._buckets import COPY, GRADIENT, HOST, Bucket, Entry, Ranks

AVERAGING = "averaging gradients"

Listing = Callable[[], list[Entry]]


class _Round:
    """All the memory that a step needs, which is found before the ranks meet."""

    def __init__(self, ranks: Ranks, plan: _buckets.Plan, entries: list[Entry], root: int) -> None:
        self.ranks, self.plan, self.entries, self.root = ranks, plan, entries, root
        own = [tensor.grad if role == GRADIENT else tensor for _, tensor, role in entries]
        self.present = [tensor is not None for tensor in own]
        self.tensors = [
            torch.empty_like(entry.tensor) if tensor is None else tensor
            for entry, tensor in zip(entries, own, strict=True)
        ]
        self.values = [_buckets.memory(tensor) for tensor in self.tensors]
        self._flats: list[torch.Tensor] = []
        self._failure: RuntimeError | None = None
        self._anywhere = self.present

    def find_room(self, early: dict[int, torch.Tensor]) -> None:
        """Buckets that have no memory of their own take turns in one buffer on each device."""
        plan = self.plan
        own = [
            early[number] if number in early else plan.as_flat(bucket, self.values[bucket.members[0][0]])
            for number, bucket in enumerate(plan.buckets)
        ]
        sizes = [0] * len(plan.layout.devices)
        for bucket, flat in zip(plan.buckets, own, strict=True):
            if flat is None:
                sizes[bucket.place] = max(sizes[bucket.place], bucket.length * bucket.dtype.itemsize, 1)
        shared = [plan.allocate(place, size, torch.uint8) for place, size in enumerate(sizes)]
        self._flats = [
            shared[bucket.place][: bucket.length * bucket.dtype.itemsize].view(bucket.dtype) if flat is None else flat
            for bucket, flat in zip(plan.buckets, own, strict=True)
        ]

    def _parts(self, number: int) -> Iterator[tuple[int, torch.Tensor]]:
        flat = self._flats[number]
        for slot, start in self.plan.buckets[number].members:
            values = self.values[slot]
            is_in_place = len(flat) and values.data_ptr() == flat.data_ptr() and values.device == flat.device
            yield slot, values if is_in_place else self.plan.part(flat, slot, start)

    def send(self, number: int, share: float) -> None:
        bucket, flat = self.plan.buckets[number], self._flats[number]
        if bucket.length == 0:
            return
        if bucket.role == COPY:
            if self.ranks.core.rank == self.root:
                for slot, part in self._parts(number):
                    part.copy_(self.values[slot])
            self._copy(bucket, flat.view(torch.uint8))  # NCCL lacks some dtypes
            return
        factor = share if bucket.role == GRADIENT else 1 / self.ranks.core.size
        for slot, part in self._parts(number):
            _buckets.pack(part, self.values[slot] if self.present[slot] else None, factor)
        if bucket.place == HOST:
            self.plan.schedule.sum(flat)
        else:
            dist.all_reduce(flat, group=self.ranks.torch)

    def _copy(self, bucket: Bucket, flat: torch.Tensor) -> None:
        if bucket.place == HOST:
            self.plan.schedule.copy(flat)
        else:
            dist.broadcast(flat, self.ranks.members()[self.root], self.ranks.torch)

    def take(self, number: int, present: list[bool]) -> None:
        if self.plan.buckets[number].role == COPY and self.ranks.core.rank == self.root:
            return
        for slot, part in self._parts(number):
            if present[slot]:
                _buckets.unpack(part, self.values[slot])

    def transfer(self, early: _overlap.EarlySums | None, share: float, present: list[bool], tasks: list[str]) -> None:
        """The core holds the group meanwhile, and leaves it if this raises."""
        self._anywhere = present
        # The sums that hold come first, as they arrive, so that each is unpacked while the next ones travel.
        arriving = [number for number in early.under_way() if tasks[number] != "send"] if early else []
        for number in arriving + [number for number, task in enumerate(tasks) if task == "send"]:
            if early:
                early.wait(number)
            if tasks[number] == "send":
                self.send(number, share)
            try:
                self.take(number, present)
            except RuntimeError as error:  # the other ranks wait for the buckets that follow
                self._failure = self._failure or error

    def end(self) -> None:
        if self._failure:
            raise self._failure
        for entry, tensor, here, anywhere in zip(self.entries, self.tensors, self.present, self._anywhere, strict=True):
            if entry.role == GRADIENT and here != anywhere:
                entry.tensor.grad = tensor if anywhere else None


def _read(weight: float | None) -> float:
    return 1.0 if weight is None else float(weight)


def _fail_together(ranks: Ranks, operation: str, error: Exception) -> None:
    def fail() -> None:
        raise error

    ranks.core.agree(operation, fail)


@torch.no_grad()
def synchronise(
    ranks: Ranks,
    operation: str,
    listing: Listing,
    weight: float | None = None,
    root: int = 0,
    begun: _overlap.Begun | None = None,
    all_on_host: bool = False,
) -> None:
    """Gives each entry what its role says. `begun` holds the sums that the backward pass has started."""
    try:
        entries, own_weight = listing(), _read(weight)
        layout = _buckets.describe(ranks, entries, all_on_host)
        early = begun.sums if begun and begun.holds_for(layout, entries, own_weight) else None
        plan = early.plan if early else _buckets.shared_plan(ranks.core, operation, layout, root)
        step = _Round(ranks, plan, entries, root)
        step.find_room(early.flats if early else {})
    except Exception as error:
        return _fail_together(ranks, operation, error)
    if not plan.schedule.finish(own_weight, step.present, functools.partial(step.transfer, early)):
        return synchronise(ranks, operation, lambda: entries, weight, root, all_on_host=True)
    step.end()


@contextmanager
def overlapped(ranks: Ranks, listing: Listing, weight: float | None) -> Iterator[None]:
    """`synchronise` at the end of the block, with the same result, but for sums that start as gradients appear."""
    with _overlap.during_backward(ranks, AVERAGING, listing, lambda: _read(weight)) as begun:
        yield
    synchronise(ranks, AVERAGING, listing, weight, begun=begun)
