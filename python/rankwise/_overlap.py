"""Starting the sums of gradients while the backward pass runs.

Copies travel, and `.grad` keeps this rank's own values until the block ends. The schedule hears of each later change to
one, and has its bucket summed again. So the block may hold any number of backward passes, or clip or unscale.
"""

import contextlib
import functools
import threading
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_flatten
from torch.utils.weak import WeakIdKeyDictionary

from rankwise import _buckets, _group, _native, _side_link
from rankwise._buckets import GRADIENT, Entry, Ranks


class _Untouched(torch.Tensor):
    """A gradient's class until Python next uses it. Its version misses writes through `.data`, and GradScaler's."""

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        _release_all((args, kwargs))
        return func(*args, **(kwargs or {}))


def _release(tensor: Any) -> None:
    if type(tensor) is _Untouched:
        tensor.__class__ = torch.Tensor  # type: ignore[assignment]


def _release_all(nest: Any) -> None:
    for each in tree_flatten(nest)[0]:
        if isinstance(each, list | tuple):  # a subclass, which torch looks into though pytree does not
            _release_all(list(each))
        _release(each)


class _Sighting:
    """A parameter's gradient, as it was when the schedule last heard of it."""

    def __init__(self, param: torch.Tensor) -> None:
        self._param, self.grad = param, param.grad
        self.values: torch.Tensor | None = None
        _release(self.grad)
        if self.grad is not None:
            self._version = self.grad._version
            self.values = _buckets.memory(self.grad)
            if type(self.grad) is torch.Tensor:
                self.grad.__class__ = _Untouched

    def end(self) -> bool:
        """Returns whether it may have changed since."""
        if self.grad is None:
            return self._param.grad is not None
        was_touched = type(self.grad) is not _Untouched  # or is of a class of its own, and could not be marked
        _release(self.grad)
        return was_touched or self._param.grad is not self.grad or self.grad._version != self._version


class EarlySums:
    """One copy of a model's gradients, which is kept from step to step. It does not keep the model alive."""

    def __init__(self, core: _native.Group, plan: _buckets.Plan, link: _side_link.SideLink) -> None:
        self.core, self.plan, self._link = core, plan, link
        buckets = {number: bucket for number, bucket in enumerate(plan.buckets) if bucket.role == GRADIENT}
        self.flats = {number: plan.allocate(each.place, each.length, each.dtype) for number, each in buckets.items()}
        self.parts = {
            number: [(slot, plan.part(self.flats[number], slot, start)) for slot, start in bucket.members]
            for number, bucket in buckets.items()
        }
        self._works: dict[int, Any] = {}
        self._unhurried = sum(len(flat) > 0 for flat in self.flats.values()) * 4 // 5

    def start(self, number: int) -> None:
        # Little of the backward pass is left to hide the last sums, so any delay of theirs is the step's.
        if len(self._works) == self._unhurried:
            self._link.threads.hurry()
        if len(self.flats[number]):
            self._works[number] = self._link.start(self.flats[number], self.plan.buckets[number].place)

    def under_way(self) -> list[int]:
        return list(self._works)

    def wait(self, number: int) -> None:
        if number in self._works:
            self._link.wait(self._works.pop(number), self.plan.buckets[number].place)


class Begun(NamedTuple):
    """What a block's sums were started for."""

    sums: EarlySums
    entries: list[Entry]
    weight: float

    def holds_for(self, layout: _buckets.Layout, entries: list[Entry], weight: float) -> bool:
        """If not, this rank finishes as if it had not overlapped, and so all ranks sum every bucket again."""
        return (layout, weight) == (self.sums.plan.layout, self.weight) and all(
            now.tensor is then.tensor for now, then in zip(entries, self.entries, strict=True) if now.role == GRADIENT
        )


def _takes_hooks(param: torch.Tensor) -> bool:
    return param.requires_grad and param.is_leaf


class _Backward:
    """The hooks of one block."""

    def __init__(self, sums: EarlySums, entries: list[Entry], share: float) -> None:
        self._sums, self._schedule, self._share = sums, sums.plan.schedule, share
        self._params = {slot: entry.tensor for slot, entry in enumerate(entries) if entry.role == GRADIENT}
        self._sightings: dict[int, _Sighting] = {}
        self._leaving: deque[int] = deque()
        self._gpus = [device for device in sums.plan.layout.devices if device.type == "cuda"]
        self._streams = {torch.cuda.current_stream(device) for device in self._gpus}
        self._lock = threading.Lock()  # autograd has a thread for each device
        self._hooks: list[Any] = []

    def attach(self) -> None:
        for slot, param in self._params.items():
            if _takes_hooks(param):
                hook = functools.partial(self._ready, slot)
                self._hooks.append(param.register_post_accumulate_grad_hook(hook))
                # `swap_tensors` leaves the table of hooks unknown to autograd, until it is set again.
                param._post_accumulate_grad_hooks = param._post_accumulate_grad_hooks

    def _ready(self, slot: int, param: torch.Tensor) -> None:
        with self._lock:
            if self._gpus and param.is_cuda:
                self._streams.add(torch.cuda.current_stream(param.device))
            self._sight(slot)
            if leaving := self._schedule.ready(slot):
                self._start(leaving)

    def _sight(self, slot: int) -> None:
        if earlier := self._sightings.pop(slot, None):
            _release(earlier.grad)
        self._sightings[slot] = _Sighting(self._params[slot])

    def _start(self, buckets: list[int]) -> None:
        self._leaving.extend(buckets)
        while self._leaving:
            number = self._leaving[0]
            for stream in self._streams:
                if stream != (current := torch.cuda.current_stream(stream.device)):
                    current.wait_stream(stream)
            for slot, part in self._sums.parts[number]:
                try:
                    if slot not in self._sightings:
                        self._sight(slot)
                    _buckets.pack(part, self._sightings[slot].values, self._share)
                except RuntimeError:  # a sparse gradient, say, which all ranks hear of at the end of the block
                    self._leaving.extend(self._schedule.ready(slot))
            self._sums.start(number)
            self._leaving.popleft()

    def end(self) -> None:
        """Starts every sum that is left. The other ranks start theirs even if this one has failed."""
        for hook in self._hooks:
            hook.remove()
        with self._lock, torch.no_grad():
            changed = [slot for slot, sighting in self._sightings.items() if sighting.end()]
            try:
                for slot in changed:
                    self._sight(slot)
                self._start([number for slot in changed for number in self._schedule.ready(slot)])
                self._start(self._schedule.rest())
            finally:
                for sighting in self._sightings.values():
                    _release(sighting.grad)


# By `_key`.
_kept: Any = WeakIdKeyDictionary()


def _key(param: torch.Tensor) -> object:
    """Its table of hooks, which lives as long as it does. `swap_tensors` refuses a tensor that has a weak reference."""
    with param.register_post_accumulate_grad_hook(lambda _: None) as handle:
        return handle.hooks_dict_ref()


def _sums_for(ranks: Ranks, operation: str, entries: list[Entry]) -> EarlySums | None:
    layout = _buckets.describe(ranks, entries)
    first = next((tensor for _, tensor, role in entries if role == GRADIENT and _takes_hooks(tensor)), None)
    places = {slot.place for slot in layout.slots if slot.role == GRADIENT}
    if first is None or not all(_side_link.can_serve(ranks, place) for place in places):
        return None
    key = _key(first)
    if key not in _kept or (_kept[key].core, _kept[key].plan.layout) != (ranks.core, layout):
        _kept.pop(key, None)  # before the next is allocated
        _kept[key] = EarlySums(ranks.core, _buckets.Plan(ranks.core, operation, layout), _side_link.of(ranks))
    sums: EarlySums = _kept[key]
    return sums


@contextlib.contextmanager
def during_backward(
    ranks: Ranks, operation: str, listing: Callable[[], list[Entry]], weight: Callable[[], float]
) -> Iterator[Begun | None]:
    """Gives None if the ranks do not overlap this step. mpi4py's transfers would not advance without a caller."""
    if _group.torch_distributed() is None or (link := _side_link.of(ranks)).is_busy:
        yield None
        return
    try:
        entries, own_weight = listing(), weight()
        sums = _sums_for(ranks, operation, entries)
    except Exception:  # a lazy module, say; if it lasts to the end of the block, it is raised there
        sums, own_weight = None, 1.0
    schedule = sums.plan.schedule if sums else _native.Schedule(ranks.core, operation, [], 0)
    if (share := schedule.begin(own_weight)) is None or sums is None:
        yield None
        return
    for place in sorted({sums.plan.buckets[number].place for number in sums.flats}):
        link.open(ranks, place, sums.plan.layout.devices[place])
    for number in sums.under_way():  # a block that failed has left its sums under way
        sums.wait(number)
    backward, link.is_busy = _Backward(sums, entries, share), True
    try:
        backward.attach()
        yield Begun(sums, entries, own_weight)
    finally:
        link.is_busy = False
        backward.end()
