"""Following a `DataLoader` whose workers run ahead, so that a state counts only what the trainer was given.

torch has no hook for that, so the one iterator concerned is made an instance of a subclass of its own class.
"""

import functools
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any


class Follower(ABC):
    @abstractmethod
    def restart(self, start_workers: Callable[[], None]) -> None:
        """A loop begins."""

    @abstractmethod
    def epoch(self) -> int:
        """It moves on when an epoch's last batch is counted."""

    @abstractmethod
    def is_stale(self) -> bool:
        """Whether the cursor has been put elsewhere since."""

    @abstractmethod
    def count(self, batch: Any) -> Any:
        """The trainer is about to get what this returns."""

    @abstractmethod
    def count_failure(self) -> None:
        """The trainer is about to get a worker's exception in place of a batch."""


@functools.cache
def _followed(kind: type) -> type:
    from torch._utils import ExceptionWrapper

    class Followed(kind):  # type: ignore[misc]
        # Gives the `DataLoader`, until a loop's first batch is asked for.
        _rankwise_unused: Callable[[], Any]

        def _reset(self, loader: Any, *more: Any, **named: Any) -> None:
            self._rankwise_unused, self._rankwise_is_over = weakref.ref(loader), False
            self._rankwise_follower.restart(functools.partial(super()._reset, loader, *more, **named))

        def __next__(self) -> Any:
            # Lightning starts the workers first, and sets the epoch afterwards.
            if (loader := self._rankwise_unused()) is not None and self._rankwise_follower.is_stale():
                self._reset(loader)
            self._rankwise_unused, epoch = lambda: None, self._rankwise_follower.epoch()
            batch = self._rankwise_follower.count(super().__next__())
            self._rankwise_is_over = self._rankwise_follower.epoch() != epoch
            return batch

        def _process_data(self, data: Any, *more: Any) -> Any:
            try:
                return super()._process_data(data, *more)
            finally:
                if isinstance(data, ExceptionWrapper):
                    self._rankwise_follower.count_failure()

        if hasattr(kind, "state_dict"):

            def state_dict(self) -> dict[str, Any]:
                state: dict[str, Any] = super().state_dict()
                # A resume replays the steps since the snapshot, and would then give a loop with no batch.
                if self._rankwise_is_over and state.get("_steps_since_snapshot"):
                    state["_iterator_finished"] = True
                return state

    Followed.__name__ = kind.__name__
    return Followed


def follower_of(iterator: Any) -> Follower | None:
    return getattr(iterator, "_rankwise_follower", None)


def follow(iterator: Any, follower: Follower) -> None:
    """`iterator` has workers. The first call comes while it is being made."""
    if follower_of(iterator) is None:
        iterator.__class__ = _followed(iterator.__class__)
    iterator._rankwise_follower = follower
