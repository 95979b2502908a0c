"""A `Loader` lent to a `DataLoader`'s workers.

The first worker makes all the batches, on the rank's threads, so they come in the plan's order. The trainer's process
keeps the cursor: it tells that worker where each loop starts, and counts the batches as they are given.
"""

import json
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from rankwise import _callers, _native
from rankwise._ahead import moved
from rankwise._following import Follower
from rankwise._opened import ENDED, Batch, Opened, Position
from rankwise.errors import RankwiseError

# All of a state that differs between the states of one loader.
_CURSOR = "epoch", "step", "micro_batch", "batch_ranks"


class Loan:
    """What the workers get. Its cursor is in shared memory, since they may persist."""

    def __init__(self, settings: str, opened: Opened, most_ahead: int) -> None:
        self._settings, self._place, self._state = settings, opened.place, opened.state()
        # The cursor, and then whether a worker has loaded it.
        self._shared = torch.zeros(len(_CURSOR) + 1, dtype=torch.int64, device="cpu").share_memory_()
        # A ring of whether each of the worker's latest tries took a batch from the loader.
        self._took = torch.zeros(most_ahead + 2, dtype=torch.bool, device="cpu").share_memory_()
        self._in_worker: Opened | None = None

    def start(self) -> dict[str, Any]:
        return self._state | dict(zip(_CURSOR, self._shared.numpy().view(np.uint64).tolist(), strict=False))

    def start_at(self, state: dict[str, Any], was_loaded: bool) -> None:
        self._shared.numpy().view(np.uint64)[:] = [*(state[name] for name in _CURSOR), was_loaded]

    def was_loaded(self) -> bool:
        """`StatefulDataLoader` hands a state to the worker, and not to the trainer's process."""
        return bool(self._shared[-1])

    def note(self, number: int, took: bool) -> None:
        self._took.numpy()[number % len(self._took)] = took

    def took(self, number: int) -> bool:
        """Whether a loop's try of that number, from 0, moved the worker's cursor."""
        return bool(self._took[number % len(self._took)])

    def opened(self) -> Opened:
        """The worker's own core, with which no collective runs."""
        if self._in_worker is None:
            self._in_worker = Opened(self._settings, _native.Group(*self._place, ""))
        return self._in_worker


class Noted(Iterator[Batch]):
    """The worker's loop. The trainer's process cannot tell by itself a `collate_fn`'s exception from the loader's."""

    def __init__(self, batches: Iterator[Batch], loan: Loan) -> None:
        self._batches, self._loan, self._tries = batches, loan, 0

    def __next__(self) -> Batch:
        number, self._tries = self._tries, self._tries + 1
        self._loan.note(number, False)
        batch = next(self._batches)
        self._loan.note(number, True)
        return batch


class Lender(Follower):
    """It is made while a worker starts, where an exception would be lost; so that waits for the loop's beginning."""

    def __init__(self, loader: Any, settings: str, open_loader: Callable[[], Opened], most_ahead: int) -> None:
        self._loader, self._is_first_loop = loader, True
        self._failure: BaseException | None = None
        self.loan: Loan | None = None
        try:
            self._opened = open_loader()
            self.loan = Loan(settings, self._opened, most_ahead)
            self._begin(self.loan)
        except BaseException as failure:
            self._failure, self.loan = failure, None

    def _begin(self, loan: Loan) -> None:
        self._opened.move(self._opened.core.begin_epoch)
        loan.start_at(self._opened.state(), was_loaded=False)
        self._turn, self._tries = self._opened.turn, 0

    def restart(self, start_workers: Callable[[], None]) -> None:
        if self.loan is None:
            try:
                start_workers()  # or torch could not stop them
            finally:
                raise self._failure or AssertionError from None
        if not self._is_first_loop:
            self._begin(self.loan)
        self._is_first_loop = False
        start_workers()
        if self.loan.was_loaded():
            self._opened.restore(json.dumps(self.loan.start()))
            self._turn = self._opened.turn

    def epoch(self) -> int:
        return self._opened.given.epoch

    def is_stale(self) -> bool:
        return self._opened.turn is not self._turn

    def count(self, batch: Any) -> Any:
        opened = self._opened
        self._tries += 1
        if self.is_stale():
            raise RankwiseError(ENDED)
        if opened.has_given_any:
            opened.agreement.check()
        _callers.check_lightning(self._loader, opened.place[1])
        batch = moved(batch, self._loader.device)
        self._advance()
        return batch

    def count_failure(self) -> None:
        """After the loader's own exception, the worker tries the same batch again; after a later one, it goes on."""
        number, self._tries = self._tries, self._tries + 1
        if self.loan is not None and self.loan.took(number) and not self.is_stale():
            self._advance()

    def _advance(self) -> None:
        opened = self._opened
        opened.core.count_batch()
        opened.given, opened.has_given_any = Position(*opened.core.position()), True
