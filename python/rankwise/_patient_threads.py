"""Threads that keep their share of a busy core, but do not interrupt the backward pass for every packet that arrives.

That is Linux's SCHED_BATCH. A sandbox may refuse it, and a program that has chosen another policy keeps its own.
"""

import contextlib
import os
from collections.abc import Iterator


def _all_threads() -> set[int]:
    try:
        return set(map(int, os.listdir("/proc/self/task")))
    except OSError:
        return set()


def _has_policy(thread: int, policy: int) -> bool:
    try:
        return os.sched_getscheduler(thread) == policy
    except OSError:  # it has ended
        return False


def _switch(thread: int, old: int, new: int) -> bool:
    with contextlib.suppress(OSError):
        if _has_policy(thread, old):
            os.sched_setscheduler(thread, new, os.sched_param(0))
            return True
    return False


class PatientThreads:
    def __init__(self) -> None:
        self._threads: set[int] = set()

    @contextlib.contextmanager
    def adopting(self) -> Iterator[None]:
        """Takes the threads that the block starts. They inherit the policy, which tells them from other new ones."""
        earlier = _all_threads()
        if not (earlier and _switch(0, os.SCHED_OTHER, os.SCHED_BATCH)):
            yield
            return
        try:
            yield
        finally:
            _switch(0, os.SCHED_BATCH, os.SCHED_OTHER)
        self._threads = {thread for thread in _all_threads() - earlier if _has_policy(thread, os.SCHED_BATCH)}

    def wait_their_turn(self) -> None:
        for thread in self._threads:
            _switch(thread, os.SCHED_OTHER, os.SCHED_BATCH)

    def hurry(self) -> None:
        for thread in self._threads:
            _switch(thread, os.SCHED_BATCH, os.SCHED_OTHER)
