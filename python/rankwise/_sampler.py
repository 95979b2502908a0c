"""The loader's plan for any dataset, as a `batch_sampler` for torch's `DataLoader`."""

import json
import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np

from rankwise import _group, _native
from rankwise._agreement import Agreement
from rankwise.errors import InvalidArgumentError, RankwiseError

T = TypeVar("T")

LONGEST = 2**32 - 1


class Indices(list[int]):
    """One rank's batch. If `is_filler`, the step had no row for this rank, and the one index is another rank's."""

    def __init__(self, indices: Iterable[int] = (), is_filler: bool = False) -> None:
        super().__init__(indices)
        self.is_filler = is_filler


def _whole(name: str, value: Any) -> int:
    try:
        number = int(value) if isinstance(value, float) and value.is_integer() else operator.index(value)
    except TypeError:
        number = -1
    if isinstance(value, bool) or not 0 <= number < 2**64:
        raise InvalidArgumentError(f"{name} must be a whole number from 0 to 2**64 - 1, not {value!r}")
    return number


def _packed(lengths: Any) -> bytes:
    if (torch := sys.modules.get("torch")) and isinstance(lengths, torch.Tensor):
        lengths = lengths.detach().cpu()
    wanted = "lengths must be a list, array or tensor with one number for each row"
    try:
        array = np.asarray(lengths)
    except (TypeError, ValueError) as error:
        raise InvalidArgumentError(f"{wanted}: {error}") from error
    if array.ndim != 1 or array.dtype.kind not in "iuf":
        raise InvalidArgumentError(f"{wanted}; this {type(lengths).__name__} is {array.dtype} of shape {array.shape}")
    with np.errstate(invalid="ignore"):
        packed = array.astype("<u4")
    if len(wrong := np.flatnonzero(packed != array)):
        raise InvalidArgumentError(
            f"length {wrong[0]} is {array[wrong[0]]}; lengths count tokens or samples, from 0 to {LONGEST}"
        )
    return packed.tobytes()


class BatchSampler:
    """Yields this rank's lists of indices. An epoch holds each index once, and every rank gets as many lists.

    Every rank gives the `lengths` of the whole dataset, and either `batch_size` (rows for each rank) or `batch_tokens`
    (rows times the longest's length, for each rank). Those sizes are stated for `batch_ranks`, which defaults to a
    loaded state's, or else to the rank count. The place is `rank` of `world_size`, or else this process's in `group`
    or in the job when it is used.
    """

    def __init__(
        self,
        lengths: Any,
        batch_size: int | None = None,
        *,
        batch_tokens: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        batch_ranks: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        group: Any = None,
    ) -> None:
        if (rank is None) != (world_size is None) or (rank is not None and group is not None):
            raise InvalidArgumentError("give both rank and world_size, or group, or none of them")
        if shuffle not in (True, False):
            raise InvalidArgumentError(f"shuffle must be True or False, not {shuffle!r}")
        sizes = {"batch_size": batch_size, "batch_tokens": batch_tokens, "batch_ranks": batch_ranks}
        settings = {name: _whole(name, size) for name, size in sizes.items() if size is not None}
        self._settings = json.dumps(settings | {"seed": _whole("seed", seed), "shuffle": bool(shuffle)})
        self._lengths, self._group = _packed(lengths), group
        self._stated_place = None if rank is None else (_whole("rank", rank), _whole("world_size", world_size))
        self._native = _native.Sampler(self._lengths, self._settings)
        if self._stated_place:
            self._native.take_place(*self._stated_place)
        self._has_begun = False
        # How often the cursor was put elsewhere, which ends the iterations that are under way.
        self._jumps = 0
        # What `__iter__` reads while `follow` starts a loader.
        self._followed: _native.SamplerPass | None = None

    def __iter__(self) -> Iterator[Indices]:
        if self._followed is not None:
            return (Indices(*batch) for batch in iter(self._followed.copy().read_ahead, None))
        return self._batches()

    def __len__(self) -> int:
        """The batches in a whole epoch, which are as many in every epoch."""
        return self._native.steps(*self._place())

    @property
    def epoch(self) -> int:
        """The epoch, from 0. It moves on when its last batch is delivered."""
        return self._native.epoch()

    def set_epoch(self, epoch: int) -> None:
        """Goes to the start of `epoch`; but straight after `load_state_dict`, the loaded epoch keeps its step."""
        epoch = _whole("epoch", epoch)
        self._jumps += epoch != self.epoch
        self._native.set_epoch(epoch)

    def follow(self, loader: Iterable[T]) -> Iterator[tuple[T, bool]]:
        """Yields `(batch, is_filler)` for an epoch of a `DataLoader` that has this as its `batch_sampler`.

        A loader's workers take indices ahead of the trainer. Here the state counts only the batches that were yielded.
        """
        if getattr(loader, "batch_sampler", None) is not self or not getattr(loader, "in_order", True):
            raise InvalidArgumentError("follow needs a DataLoader with this batch_sampler, and in_order left on")
        own, deliver = self._begin()
        self._followed = own.copy()
        try:
            batches = iter(loader)
        finally:
            self._followed = None
        for batch in batches:
            if (indices := deliver()) is None:
                raise InvalidArgumentError("the loader gave more batches than its sampler has")
            yield batch, indices.is_filler

    def state_dict(self) -> dict[str, Any]:
        """Plain data that is the same on every rank, and holds on any rank count."""
        if not self._has_begun:
            self._native.take_place(*self._place())
        state: dict[str, Any] = json.loads(self._native.state())
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next iteration goes on from `state`. The lengths and the settings must be the same."""
        try:
            text = json.dumps(state, default=lambda value: dict(value) if isinstance(value, Mapping) else value.item())
        except (AttributeError, RuntimeError, TypeError, ValueError) as error:
            raise InvalidArgumentError(f"this is not a sampler's state: {error}") from error
        self._native.restore(text)
        self._jumps += 1

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_native": self._native.cursor(), "_followed": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._native = _native.Sampler(self._lengths, self._settings)
        self._native.seek(state["_native"])

    def _place(self) -> tuple[int, int]:
        return self._stated_place or _group.place(self._group)

    def _batches(self) -> Iterator[Indices]:
        """It begins with its first batch, since a `DataLoader` makes iterators that it never uses."""
        _, deliver = self._begin()
        while (indices := deliver()) is not None:
            yield indices

    def _begin(self) -> tuple[_native.SamplerPass, Callable[[], Indices | None]]:
        """An iteration, and the function that takes its next batch and moves the cursor past it."""
        rank, size = self._place()
        self._native.take_place(rank, size)
        self._has_begun = True
        own, jumps, is_first = self._native.begin(), self._jumps, True
        agreement = Agreement([(f"{name} (BatchSampler)", value) for name, value in self._native.agreement()], size)

        def deliver() -> Indices | None:
            nonlocal is_first
            if jumps != self._jumps:
                if own.read_ahead() is None:
                    return None
                raise RankwiseError("set_epoch or load_state_dict moved the sampler during an epoch; iterate anew")
            if not is_first:
                agreement.check()
            batch, is_first = self._native.deliver(own), False
            return Indices(*batch) if batch else None

        return own, deliver
