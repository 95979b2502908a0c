"""`rankwise.Loader`. Its settings are declared in the core; here are the place, the device and the transform."""

import json
import operator
import os
import threading
import time
import weakref
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from rankwise import _group, _native
from rankwise._agreement import Agreement
from rankwise._ahead import prepared
from rankwise.errors import InvalidArgumentError, RankwiseError

Batch = dict[str, Any]

# A lock for each loader's first use. It is kept apart, so that a loader can be pickled or copied until then.
_opening: "weakref.WeakKeyDictionary[Loader, threading.RLock]" = weakref.WeakKeyDictionary()


class _Position(NamedTuple):
    cursor: "_native.Cursor"
    epoch: int
    length: int
    state: str


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, torch.dtype):
        return str(value).removeprefix("torch.")
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Sequence) and not isinstance(value, bytes):
        return list(value)
    raise TypeError(f"a {type(value).__name__} is not a number, string, path, list or dict")


def _to_json(keys: Mapping[str, Any]) -> str:
    def entry(name: str, value: Any) -> str:
        try:
            return f"{json.dumps(name)}:{json.dumps(value, default=_plain, allow_nan=False)}"
        except (TypeError, ValueError) as error:
            raise InvalidArgumentError(f"{name} cannot be used: {error}") from None

    return "{" + ",".join(entry(*pair) for pair in keys.items()) + "}"


class _Opened:
    """The core, which may have gone further than the trainer has."""

    def __init__(self, settings: str, group: _native.Group) -> None:
        self.core, self.place = _native.Loader(settings, group), (group.rank, group.size)
        self.observer, self.agreement = self.core.observer(), Agreement(self.core.agreement(), group.size)
        self.given = _Position(*self.core.position())
        self.has_given_any, self.waited = False, 0.0
        # Stands for the one iterator that may go on.
        self.turn = object()

    def move(self, how: Callable[[], None]) -> None:
        self.turn = object()
        self.core.seek(self.given.cursor)
        how()
        self.given = _Position(*self.core.position())

    def rest_of_epoch(self, turn: object) -> Generator[tuple[Batch, _Position], None, None]:
        try:
            self.core.seek(self.given.cursor)
            while (batch := self.core.next()) is not None:
                yield batch, _Position(*self.core.position())
        finally:
            if self.turn is turn:
                self.core.stop_threads()


class _Epoch(Iterator[Batch]):
    """Unlike a generator, it goes on after an exception, with the batch that was not given."""

    def __init__(self, loader: "Loader", opened: _Opened) -> None:
        self._loader, self._opened, self._turn, self._epoch = loader, opened, opened.turn, opened.given.epoch
        self._batches: Iterator[tuple[Batch, _Position]] | None = None
        self._process, self._is_over = os.getpid(), False

    def __next__(self) -> Batch:
        loader, opened, asked = self._loader, self._opened, time.perf_counter()
        if opened.has_given_any:
            opened.agreement.check()
        if self._is_over:
            self._batches = None
            raise StopIteration
        if opened.turn is not self._turn:
            raise RankwiseError("this iterator was ended by a later iter(), set_epoch() or load_state_dict()")
        if self._process != os.getpid():
            _refuse_workers()
            self._batches, self._process = None, os.getpid()  # the transform's thread is not here
        # While it runs, only this frame holds it, so that an exception anywhere below starts it anew.
        batches, self._batches = self._batches, None
        batches = batches or prepared(opened.rest_of_epoch(self._turn), loader.transform, loader.device)
        batch, position = next(batches)
        opened.waited += time.perf_counter() - asked
        # No call follows, so no signal handler comes between counting the batch and giving it.
        self._batches, self._is_over = batches, position.epoch != self._epoch
        opened.given, opened.has_given_any = position, True
        return batch


def _refuse_workers() -> None:
    if torch.utils.data.get_worker_info() is not None:
        raise RankwiseError(
            "in a DataLoader's workers, a Loader would give each row once a worker, and the same epoch each time. It "
            "has threads of its own: loop over it directly, or set num_workers=0"
        )


class Loader:
    """This rank's slice of each step, as dicts. Every rank gets the same number of them.

    `data` and the `settings` are a recipe's keys. Unless `rank` and `world_size` are given, the place is that in
    `group` or else in the job, at first use; all those ranks then open the corpus together. `transform` turns each
    batch into another on a thread, ahead of the step, and its result's tensors are moved to `device`.
    """

    def __init__(
        self,
        data: Any,
        *,
        rank: int | None = None,
        world_size: int | None = None,
        group: "torch.distributed.ProcessGroup | None" = None,
        device: torch.device | str | int | None = None,
        transform: Callable[[Batch], Any] | None = None,
        **settings: Any,
    ) -> None:
        self._settings = _native.check_settings(_to_json({"data": data} | settings))
        self._place: tuple[int, int] | None = None
        if rank is not None or world_size is not None:
            if rank is None or world_size is None or group is not None:
                raise InvalidArgumentError("give both rank and world_size, or group, or none of them")
            self._place = operator.index(rank), operator.index(world_size)
            if not 0 <= rank < world_size:
                raise InvalidArgumentError(f"there is no rank {rank} among {world_size}")
        if transform is not None and not callable(transform):
            raise InvalidArgumentError(f"transform has to be a function, not a {type(transform).__name__}")
        self.device, self.transform = None if device is None else torch.device(device), transform
        self._group = group
        self._opened: _Opened | None = None

    @classmethod
    def from_recipe(cls, path: str | os.PathLike[str], section: str = "train_data", **keys: Any) -> "Loader":
        """A section of a YAML recipe, with `keys` replaced. Paths among those are relative to the working folder."""
        return cls(**json.loads(_native.read_settings(path, section)) | keys)

    def _open(self) -> _Opened:
        if self._opened is None:
            with _opening.setdefault(self, threading.RLock()):  # a logging thread may be here too
                if self._opened is None:
                    group = _native.Group(*self._place, "") if self._place else _group.current(self._group)
                    self._opened = _Opened(self._settings, group)
        return self._opened

    def __iter__(self) -> Iterator[Batch]:
        """The epoch from its top; or, straight after `load_state_dict`, the rest of it."""
        _refuse_workers()
        opened = self._open()
        if self._place is None and self._group is None and (now := _group.place()) != opened.place:
            raise RankwiseError(
                "this loader was first used as rank {} of {}, and the process is now rank {} of {}. Start "
                "torch.distributed before its first use, or give it rank and world_size".format(*opened.place, *now)
            )
        opened.move(opened.core.begin_epoch)
        return _Epoch(self, opened)

    def __len__(self) -> int:
        """The batches of this epoch, from its top."""
        return self._open().given.length

    @property
    def epoch(self) -> int:
        """It counts from 0, and moves on with an epoch's last batch."""
        return self._opened.given.epoch if self._opened else 0

    def set_epoch(self, epoch: int) -> None:
        """Goes to the top of `epoch`; but keeps the step of an epoch that has just been loaded."""
        if not 0 <= operator.index(epoch) < 2**64:
            raise InvalidArgumentError(f"there is no epoch {epoch}; they count from 0")
        opened = self._open()
        opened.move(lambda: opened.core.set_epoch(epoch))

    def state_dict(self) -> dict[str, Any]:
        """What the trainer has been given, as plain JSON. It is the same on every rank, and holds on any rank count."""
        return dict(json.loads(self._open().given.state))

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> None:
        """If the data or the settings have changed it raises; or, unless `strict`, starts the state's next epoch."""
        opened = self._open()
        opened.move(lambda: opened.core.restore(_to_json(state), bool(strict)))

    def row_counts(self) -> dict[str, int]:
        """The rows that are kept, and those that are not by reason."""
        return dict(json.loads(self._open().observer.row_counts()))

    def skipped_rows(self) -> list[dict[str, Any]]:
        """The `manifest`, `line` and `reason` of each row that is not kept."""
        return list(json.loads(self._open().observer.skipped_rows()))

    def timings(self) -> dict[str, float]:
        """The seconds that its threads have spent to `read`, `decode`, make `features` and `collate`; and `waited`."""
        opened = self._open()
        return dict(json.loads(opened.observer.timings()), waited=opened.waited)


Loader.__module__ = "rankwise"
