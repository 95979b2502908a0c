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
    class Followed(kind):  # type: ignore[misc]
        # Gives the `DataLoader`, until a loop's first batch is asked for.
        _rankwise_unused: Callable[[], Any]

        def _reset(self, loader: Any, *more: Any, **named: Any) -> None:
            self._rankwise_unused = weakref.ref(loader)
            self._rankwise_follower.restart(functools.partial(super()._reset, loader, *more, **named))

        def __next__(self) -> Any:
            # Lightning starts the workers first, and sets the epoch afterwards.
            if (loader := self._rankwise_unused()) is not None and self._rankwise_follower.is_stale():
                self._reset(loader)
            self._rankwise_unused, received = lambda: None, self._rcvd_idx
            try:
                batch = super().__next__()
            except Exception as error:
                if self._rcvd_idx != received and not isinstance(error, StopIteration):
                    self._rankwise_follower.count_failure()
                raise
            return self._rankwise_follower.count(batch)

    Followed.__name__ = kind.__name__
    return Followed


def follower_of(iterator: Any) -> Follower | None:
    return getattr(iterator, "_rankwise_follower", None)


def follow(iterator: Any, follower: Follower) -> None:
    """`iterator` has workers. The first call comes while it is being made."""
    if follower_of(iterator) is None:
        iterator.__class__ = _followed(iterator.__class__)
    iterator._rankwise_follower = follower
