"""The loader's plan for any dataset, as a `batch_sampler` for torch's `DataLoader`."""

import json
import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np

from rankwise import _callers, _following, _group, _native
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


class _EpochSetter(_callers.EpochSetter):
    def set_epoch(self, epoch: int) -> None:
        if not _callers.is_fabric_calling():
            super().set_epoch(epoch)
        # Fabric counts this process's loops from 0, whatever was loaded. So its call only ends a loop that was cut off.
        elif self._source._looped_epoch == self._source.epoch:
            super().set_epoch(self._source.epoch + 1)


class BatchSampler:
    """A `batch_sampler` for torch's `DataLoader` that can resume on any number of ranks.

    It yields this rank's lists of indices. An epoch contains each index once, and every rank gets the same number of
    lists.

    - `lengths` has an integer for each row of the whole dataset, and must be the same on every rank.
    - `batch_size` is the rows in each rank's batch. Give either this or `batch_tokens`, which limits each rank's padded
      batch: its rows times its longest length.
    - `shuffle` and `seed` control the order, which is new in each epoch.
    - `batch_ranks` is the rank count that the size was chosen for. It defaults to a loaded state's, or else to the
      current rank count.
    - `group` is the process group, or the dimension of a mesh, whose ranks divide each step among them. The default is
      all ranks. You can state `rank` and `world_size` instead.
    """

    # Lightning calls `batch_sampler.sampler.set_epoch`.
    sampler = _EpochSetter()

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
        self._has_begun = self._was_loaded = self._was_filler = False
        # How often the cursor was put elsewhere, which ends the iterations that are under way.
        self._jumps = 0
        # Workers that cannot be followed have taken batches, so the cursor may be ahead of the trainer.
        self._is_ahead = False
        # That of the latest batch, unless the cursor has been set since.
        self._looped_epoch: int | None = None

    def __iter__(self) -> Iterator[Indices]:
        """Yields a list of indices for each batch. Each list also has the attribute `is_filler`."""
        iterator = _callers.torch_iterator()
        if iterator is None or iterator._num_workers == 0:
            return self._batches(is_ahead=False)
        if iterator._index_sampler is not self:
            return self._batches(is_ahead=True)
        ahead = _ReadAhead(self, is_exact=hasattr(iterator, "state_dict") or getattr(iterator, "_in_order", True))
        _following.follow(iterator, ahead)
        return ahead

    def __len__(self) -> int:
        """The number of batches in a whole epoch, which is the same for every epoch."""
        return self._native.steps(*self._place())

    @property
    def epoch(self) -> int:
        """The current epoch, counted from 0. It advances when an epoch's last batch is delivered."""
        return self._native.epoch()

    def set_epoch(self, epoch: int) -> None:
        """Goes to the start of `epoch`. If a state of that epoch was just loaded, its position is kept."""
        epoch = _whole("epoch", epoch)
        self._jumps += epoch != self.epoch
        self._native.set_epoch(epoch)
        self._is_ahead, self._looped_epoch = False, None

    def follow(self, loader: Iterable[T]) -> Iterator[tuple[T, bool]]:
        """Yields `(batch, is_filler)` for an epoch of a `DataLoader` that has this as its `batch_sampler`."""
        if getattr(loader, "batch_sampler", None) is not self or not getattr(loader, "in_order", True):
            raise InvalidArgumentError("follow needs a DataLoader with this batch_sampler, and in_order left on")
        for batch in loader:
            yield batch, self._was_filler

    def state_dict(self) -> dict[str, Any]:
        """Returns the position after the last batch that your loop received, as plain JSON data.

        It is the same on every rank, and can be loaded on any number of ranks.
        """
        # `StatefulDataLoader` asks for a state with each batch that it takes, and keeps track by itself.
        if self._is_ahead and not hasattr(_callers.torch_iterator(), "state_dict"):
            raise RankwiseError(
                "a DataLoader's workers have taken batches that the trainer may not have got. For a state, make this "
                "the DataLoader's own batch_sampler, and leave in_order on; or call set_epoch first"
            )
        if not self._has_begun:
            self._native.take_place(*self._place())
        state: dict[str, Any] = json.loads(self._native.state())
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next loop continue from `state`. It raises an error if the lengths or the settings have changed."""
        try:
            text = json.dumps(state, default=lambda value: dict(value) if isinstance(value, Mapping) else value.item())
        except (AttributeError, RuntimeError, TypeError, ValueError) as error:
            raise InvalidArgumentError(f"this is not a sampler's state: {error}") from error
        batch_ranks = self._batch_ranks()
        self._native.restore(text)
        self._jumps, self._was_loaded, self._is_ahead = self._jumps + 1, True, False
        self._looped_epoch = None
        _callers.refuse_longer_epochs(batch_ranks, self._batch_ranks())

    def _batch_ranks(self) -> int:
        placed = self._native.copy()
        placed.take_place(*self._place())
        return int(json.loads(placed.state())["batch_ranks"])

    def __getstate__(self) -> dict[str, Any]:
        own = self.__dict__ | {"_native": self._native.cursor()}
        # A group cannot be pickled.
        return own if self._group is None else own | {"_group": None, "_stated_place": self._place()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._native = _native.Sampler(self._lengths, self._settings)
        self._native.seek(state["_native"])

    def _place(self) -> tuple[int, int]:
        return self._stated_place or _group.place(self._group)

    def _batches(self, is_ahead: bool) -> Iterator[Indices]:
        """It begins with its first batch, since a `DataLoader` makes iterators that it never uses."""
        _, deliver = self._begin()
        while (indices := deliver()) is not None:
            self._is_ahead = is_ahead
            yield indices

    def _begin(self) -> tuple[_native.SamplerPass, Callable[[], Indices | None]]:
        """An iteration, and the function that takes its next batch and moves the cursor past it."""
        _callers.refuse_second_sharding("a BatchSampler", self._stated_place)
        rank, size = self._place()
        self._native.take_place(rank, size)
        self._has_begun, self._is_ahead = True, False
        own, jumps, is_first = self._native.begin(), self._jumps, True
        parts = [(f"{name} (BatchSampler)", value) for name, value in self._native.agreement()]
        agreement = Agreement(parts, size, self._group)

        def deliver() -> Indices | None:
            nonlocal is_first
            if jumps != self._jumps:
                if own.read_ahead() is None:
                    return None
                raise RankwiseError("set_epoch or load_state_dict moved the sampler during an epoch; iterate anew")
            if is_first:
                _callers.check_lightning(self, size)
                self._looped_epoch = self.epoch
            else:
                agreement.check()
            batch, is_first = self._native.deliver(own), False
            self._was_filler = batch is not None and batch[1]
            return Indices(*batch) if batch else None

        return own, deliver


class _ReadAhead(_following.Follower, Iterator[Indices]):
    """What a `DataLoader` reads for its workers. The sampler's cursor moves only when the trainer gets a batch."""

    def __init__(self, sampler: BatchSampler, is_exact: bool) -> None:
        """Unless `is_exact`, batches arrive out of order, so their count does not say which were given."""
        self._sampler, self._is_exact = sampler, is_exact
        # A sampler and its iteration, which go ahead. They begin at first use, as `BatchSampler._batches` does.
        self._scout: tuple[_native.Sampler, _native.SamplerPass] | None = None

    def _begun(self) -> tuple[_native.Sampler, _native.SamplerPass]:
        if self._scout is None:
            own, self._deliver = self._sampler._begin()
            self._scout, self._jumps = (self._sampler._native.copy(), own.copy()), self._sampler._jumps
        return self._scout

    def __next__(self) -> Indices:
        scout, own = self._begun()
        if (batch := scout.deliver(own)) is None:
            raise StopIteration
        return Indices(*batch)

    def state_dict(self) -> dict[str, Any]:
        """`StatefulDataLoader` keeps one for each batch that it takes, until the trainer has that batch."""
        return dict(json.loads(self._begun()[0].state()))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._sampler.load_state_dict(state)
        self._scout = None

    def restart(self, start_workers: Callable[[], None]) -> None:
        start_workers()

    def epoch(self) -> int:
        return self._sampler.epoch

    def is_stale(self) -> bool:
        return self._scout is not None and self._jumps != self._sampler._jumps

    def count(self, batch: T) -> T:
        epoch = self._sampler.epoch
        self._deliver()
        self._sampler._is_ahead = not self._is_exact and self._sampler.epoch == epoch
        return batch

    def count_failure(self) -> None:
        self.count(None)
