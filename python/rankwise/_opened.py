"""A `Loader` at work: its core, where the trainer stands, and the loop over an epoch."""

import json
import os
import time
from collections.abc import Callable, Generator, Iterator
from typing import Any, NamedTuple

from rankwise import _callers, _native
from rankwise._agreement import Agreement
from rankwise._ahead import prepared
from rankwise.errors import RankwiseError

Batch = dict[str, Any]

ENDED = (
    "this iterator was ended by a later iter(), set_epoch() or load_state_dict(); to evaluate in the middle of an "
    "epoch, make a second loader"
)


class Position(NamedTuple):
    cursor: "_native.Cursor"
    epoch: int
    length: int
    state: str
    # Of the batch before it, whose own mark a transform may have dropped.
    was_filler: bool = False


class Opened:
    """The core, which may have gone further than the trainer has."""

    def __init__(self, settings: str, ranks: _native.Group, group: Any = None) -> None:
        self.core, self.place = _native.Loader(settings, ranks), (ranks.rank, ranks.size)
        self.observer, self.agreement = self.core.observer(), Agreement(self.core.agreement(), ranks.size, group)
        self.given = Position(*self.core.position())
        self.has_given_any, self.waited = False, 0.0
        # Stands for the one iterator that may go on.
        self.turn = object()

    def state(self) -> dict[str, Any]:
        return dict(json.loads(self.given.state))

    def move(self, how: Callable[[], None]) -> None:
        self.turn = object()
        self.core.seek(self.given.cursor)
        how()
        self.given = Position(*self.core.position())

    def restore(self, state: str, strict: bool = True) -> None:
        self.move(lambda: self.core.restore(state, strict))

    def rest_of_epoch(self, turn: object) -> Generator[tuple[Batch, Position], None, None]:
        try:
            self.core.seek(self.given.cursor)
            while (batch := self.core.next()) is not None:
                yield batch, Position(*self.core.position(), bool(batch["is_filler"][0]))
        finally:
            if self.turn is turn:
                self.core.stop_threads()


def refuse_workers() -> None:
    if _callers.is_in_worker():
        raise RankwiseError(
            "inside another dataset, a Loader would give each row once a worker, and the same epoch each time. Give "
            "the DataLoader the Loader itself, with batch_size=None; or set num_workers=0"
        )


class Epoch(Iterator[Batch]):
    """Unlike a generator, it goes on after an exception, with the batch that was not given."""

    def __init__(self, loader: Any, opened: Opened) -> None:
        self._loader, self._opened = loader, opened
        self._batches: Iterator[tuple[Batch, Position]] | None = None
        self._process, self._has_begun, self._is_over = os.getpid(), False, False
        self._take_turn()

    def _take_turn(self) -> None:
        self._opened.move(self._opened.core.begin_epoch)
        self._turn, self._epoch = self._opened.turn, self._opened.given.epoch

    def __next__(self) -> Batch:
        loader, opened, asked = self._loader, self._opened, time.perf_counter()
        if opened.has_given_any:
            opened.agreement.check()
        if self._is_over:
            self._batches = None
            raise StopIteration
        if opened.turn is not self._turn:
            if self._has_begun:
                raise RankwiseError(ENDED)
            self._take_turn()  # Lightning makes the iterator first, and sets the epoch afterwards
        if not self._has_begun:
            _callers.check_lightning(loader, opened.place[1])
        if self._process != os.getpid():
            refuse_workers()
            self._batches, self._process = None, os.getpid()  # the transform's thread is not here
        # While it runs, only this frame holds it, so that an exception anywhere below starts it anew.
        batches, self._batches = self._batches, None
        batches = batches or prepared(opened.rest_of_epoch(self._turn), loader.transform, loader.device)
        batch, position = next(batches)
        opened.waited += time.perf_counter() - asked
        # No call follows, so no signal handler comes between counting the batch and giving it.
        self._batches, self._has_begun, self._is_over = batches, True, position.epoch != self._epoch
        opened.given, opened.has_given_any = position, True
        return batch
