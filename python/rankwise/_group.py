"""Which group this process is in. It imports neither torch nor mpi4py unless they are its transport."""

import atexit
import hashlib
import importlib
import os
import sys
import time
from collections import Counter
from collections.abc import Callable
from types import ModuleType
from typing import Any

from rankwise import _native
from rankwise.errors import InvalidArgumentError, RankwiseError, StalledError

# What a forked process has of its parent's transports. It may start one of its own.
_inherited: list[object] = []
# The transport's own object, so that a new one is noticed, and the group over it.
_connected: tuple[object, _native.Group] | None = None
# The groups over those of torch's that hold only some of the ranks.
_subgroups: dict[object, _native.Group] = {}
_connections: Counter[str] = Counter()

# It waits until the first is true. The second gives the absent ranks, and the third whether this rank should warn.
Wait = Callable[[Callable[[], bool], Callable[[], list[int]], Callable[[], bool]], None]


def torch_distributed() -> ModuleType | None:
    module = sys.modules.get("torch.distributed")
    return module if module and module.is_available() and module.is_initialized() else None


def _is_inherited(dist: ModuleType) -> bool:
    return any(dist.group.WORLD is each for each in _inherited)


def torch_store(prefix: str) -> Any:
    """A part of torch.distributed's store that may outlive a restart; None if this process has no store of its own."""
    dist = torch_distributed()
    if dist is None or _is_inherited(dist):
        return None
    return dist.PrefixStore(f"rankwise/{prefix}", dist.distributed_c10d._get_default_store())


def is_store_an_agents() -> bool:
    """The store of torchrun's agent outlives a restart, and holds the addresses of the ranks that failed."""
    return os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"


def meet(store: Any, rank: int, size: int, wait: Wait) -> Any:
    """Waits for all ranks, and returns a part of `store` that no earlier attempt has used.

    Each rank draws a ticket, and rank 0's names the part. A rank believes that name only once its own ticket has been
    answered, which the rank 0 of an earlier attempt cannot have done.
    """
    ticket = store.add("tickets", 1)
    if rank == 0:
        store.set("attempt", str(ticket))
    else:
        wait(lambda: store.add("answered", 0) >= ticket, lambda: [0], lambda: True)
    part = sys.modules["torch.distributed"].PrefixStore(f"attempt/{store.get('attempt').decode()}", store)
    part.add(f"here/{rank}", 1)
    part.add("count", 1)

    def are_all_here() -> bool:
        if rank == 0:
            store.add("answered", store.add("tickets", 0) - store.add("answered", 0))
        return bool(part.add("count", 0) >= size)

    def is_here(other: int) -> bool:
        return bool(part.add(f"here/{other}", 0))

    wait(
        are_all_here,
        lambda: [other for other in range(size) if not is_here(other)],
        lambda: not any(map(is_here, range(rank))),  # one warning, not a thousand
    )
    return part


def end_mpi_job_on_exceptions() -> None:
    """If the program has started MPI, a rank that raised would wait at its exit, whatever our transport is."""
    if (mpi := sys.modules.get("mpi4py.MPI")) and mpi.Is_initialized() and not mpi.Is_finalized():
        mpi_world()


def mpi_world() -> Any:
    """mpi4py's world, if it holds the ranks that a launcher started."""
    meeting = _native.meeting()
    if meeting is None or not meeting.has_mpi or _inherited:
        return None
    try:
        world = importlib.import_module("mpi4py.MPI").COMM_WORLD
    except (ImportError, RuntimeError):  # the second where it finds no MPI library
        return None
    if world.size != _launched()[1]:
        return None
    from rankwise._mpi_wire import abort_on_uncaught_exceptions

    abort_on_uncaught_exceptions(world)
    return world


def _after_fork() -> None:
    """They are kept, since their destructors would wait for threads that are not here."""
    global _connected
    dist = torch_distributed()
    _inherited.extend([_connected, dict(_subgroups), dist and dist.group.WORLD])
    _connected = None
    _subgroups.clear()


os.register_at_fork(after_in_child=_after_fork)


def process_group(group: Any) -> Any:
    """torch's process group, given that or a `DeviceMesh` of one dimension; None for None."""
    if not hasattr(group, "mesh_dim_names"):
        return group
    if group.ndim != 1:
        names = group.mesh_dim_names
        choices = " or ".join(f"mesh[{name!r}]" for name in names) if names else "mesh.get_group(0)"
        raise InvalidArgumentError(
            f"group: the mesh has {group.ndim} dimensions; give the one whose ranks get different rows, as {choices}"
        )
    if group.get_coordinate() is None:
        raise InvalidArgumentError(f"rank {group.get_rank()} is not in the mesh that it was given")
    return group.get_group(0) if hasattr(group, "get_group") else group.get_dim_groups(0)  # the latter in torch 2.1


def place(group: Any = None) -> tuple[int, int]:
    """The rank and the rank count, in a process group or a mesh, or else in the job, with no communication."""
    group = process_group(group)
    if dist := torch_distributed():
        if dist.get_rank(group) < 0:
            raise InvalidArgumentError(f"rank {dist.get_rank()} is not in the group that it was given")
        return dist.get_rank(group), dist.get_world_size(group)
    if group is not None:
        raise InvalidArgumentError("a group was given, but torch.distributed is not initialised")
    return _launched()


def _launched() -> tuple[int, int]:
    launch = _native.launch()
    return launch[1:3] if launch else (0, 1)


def current(group: Any = None) -> _native.Group:
    """The first call with a transport connects the ranks, so all of them must make it."""
    global _connected
    group = process_group(group)
    rank, size = place(group)
    if size == 1:
        return _native.Group(0, 1, "")
    if _native.is_in_collective():
        raise RankwiseError(
            "a signal handler cannot start a collective inside another; set a flag, and act on it later"
        )
    dist = torch_distributed()
    if _inherited and (dist is None or _is_inherited(dist)):
        return _native.Group(rank, size, "a forked process cannot use its parent's group")
    if dist and group is not None and group is not dist.group.WORLD:
        if group not in _subgroups:
            _subgroups[group] = _over_gloo(rank, size, dist.get_process_group_ranks(group))
        return _subgroups[group]
    transport = dist.group.WORLD if dist else mpi_world()
    if transport is None:
        return _native.Group(rank, size, "call rankwise.distrib.init() first")
    if _connected is None or _connected[0] is not transport:
        if dist:
            _connected = transport, _over_gloo(rank, size, [])
        else:
            from rankwise._mpi_wire import MpiWire

            _connected = transport, _native.Group.connect(rank, size, MpiWire(transport), True)
    return _connected[1]


def _over_gloo(rank: int, size: int, members: list[int]) -> _native.Group:
    """`members` is empty for the whole job. Only they count their connections, so each set of ranks has a count."""
    from rankwise._gloo_wire import GlooWire

    name = hashlib.sha256(str(members).encode()).hexdigest()[:16]
    _connections[name] += 1
    end_mpi_job_on_exceptions()
    store = torch_store(f"{name}/{_connections[name]}")
    if is_store_an_agents():  # the program may have started torch.distributed by itself
        store = meet(store, rank, size, _wait_to_connect)
    return _native.Group.connect(rank, size, GlooWire(rank, size, store), False)


def _wait_to_connect(is_done: Callable[[], bool], absent: Callable[[], list[int]], _warns: Callable[[], bool]) -> None:
    start, deadline = time.monotonic(), _native.default_deadline()
    while not is_done():
        waited = time.monotonic() - start
        if deadline is not None and waited > deadline and (ranks := absent()):
            names = f"rank{'s' * (len(ranks) > 1)} {', '.join(map(str, ranks))}"
            error = StalledError(f"connecting the ranks stalled for {waited:.1f} s, waiting for {names}")
            error.ranks = ranks
            raise error
        time.sleep(min(0.002 + waited / 8, 0.5))


@atexit.register
def _forget() -> None:
    """torch's groups must not outlive the interpreter."""
    global _connected
    _connected = None
    _subgroups.clear()
