"""Noticing that ranks follow different plans, through torch.distributed's store and with no collective.

Loaders of one rank count and group whose manifests have the same names share a key, which holds the plan that a rank
last took up. A rank that takes up another is at odds with that one, unless either has made a loader for the other's
plan too: then one is merely ahead, or has a loader of its own on the side.
"""

import hashlib
import json
import logging
import os
from collections import defaultdict
from typing import Any

from rankwise import _group
from rankwise.errors import MismatchError

logger = logging.getLogger("rankwise")

MOST_NAMED = 3

# For each key, the plans of the loaders that this process has made.
_made: defaultdict[str, set[str]] = defaultdict(set)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def _members(group: Any) -> list[int]:
    """The ranks of a group that is not the whole job."""
    if group is None or (dist := _group.torch_distributed()) is None:
        return []
    members: list[int] = dist.get_process_group_ranks(_group.process_group(group))
    return members if len(members) < dist.get_world_size() else []


class Agreement:
    def __init__(self, parts: list[tuple[str, str]], world_size: int, group: Any = None) -> None:
        """`parts` has a name and a digest for each manifest, and for the settings."""
        self._names, self._digests = [name for name, _ in parts], [digest for _, digest in parts]
        self._members = _members(group)
        self._key, self._plan = _digest([world_size, self._names, self._members]), _digest(parts)
        self._world_size, self._is_settled = world_size, world_size == 1
        _made[self._key].add(self._plan)

    def check(self) -> None:
        """Call it before each batch but a loader's first, which may be one rank's peek. It compares once."""
        # No collective could make the key new after a restart. Hosts whose counts differ are not compared.
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        if self._is_settled or (store := _group.torch_store(f"plans/{attempt}")) is None:
            return
        rank, size = _group.place()
        try:
            other = self._rival(store, rank)
        except RuntimeError as error:  # the rank that serves the store may have ended
            logger.warning("cannot check that the other ranks follow this loader's plan: %s", error)
            other = None
        if other and (size == self._world_size or self._members):
            raise MismatchError(
                f"{self._difference(rank, other)}, so some rows would come twice and others never. Give all ranks the "
                "same files and settings; if audio came or went between their indexings, delete the indexes, and "
                "share one index_dir"
            )
        if other:
            # They may be in different groups, such as hosts with data of their own.
            logger.warning("%s. That loses rows if they share out one epoch", self._difference(rank, other))
        self._is_settled = True

    def _rival(self, store: Any, rank: int) -> dict[str, Any] | None:
        made, held = _made[self._key], ""
        own = json.dumps({"rank": rank, "plan": self._plan, "made": sorted(made), "digests": self._digests})
        while (held := store.compare_set(self._key, held, own).decode()) != own:
            other: dict[str, Any] = json.loads(held)
            if self._plan in other["made"] and other["rank"] != rank:
                break
            if other["plan"] not in made:
                return other
        return None

    def _difference(self, rank: int, other: dict[str, Any]) -> str:
        pairs = zip(self._names, self._digests, other["digests"], strict=True)
        names = [name for name, own, theirs in pairs if own != theirs]
        more = f" and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
        first, second = sorted([rank, other["rank"]])
        return (
            f"ranks {first} and {second} follow different plans: they differ in {', '.join(names[:MOST_NAMED])}{more}"
        )
