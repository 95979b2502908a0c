"""Which group this process is in. It imports neither torch nor mpi4py unless they are its transport."""

import atexit
import importlib
import os
import sys
from types import ModuleType
from typing import Any

from rankwise import _native
from rankwise.errors import RankwiseError

# What a forked process has of its parent's transports. It may start one of its own.
_inherited: list[object] = []
# The transport's own object, so that a new one is noticed, and the group over it.
_connected: tuple[object, _native.Group] | None = None


def torch_distributed() -> ModuleType | None:
    module = sys.modules.get("torch.distributed")
    return module if module and module.is_available() and module.is_initialized() else None


def mpi_world() -> Any:
    """mpi4py's world, if it holds the ranks that a launcher started."""
    launch = _native.launch()
    if launch is None or launch[0] == "torchrun" or _inherited:
        return None
    if launch[0] == "srun" and not ({"PMIX_RANK", "PMI_RANK"} & os.environ.keys()):
        return None  # starting MPI there would abort
    try:
        world = importlib.import_module("mpi4py.MPI").COMM_WORLD
    except (ImportError, RuntimeError):  # the second where it finds no MPI library
        return None
    if world.size != launch[2]:
        return None
    from rankwise._mpi_wire import abort_on_uncaught_exceptions

    abort_on_uncaught_exceptions(world)
    return world


def _after_fork() -> None:
    """They are kept, since their destructors would wait for threads that are not here."""
    global _connected
    dist = torch_distributed()
    _inherited.extend([_connected, dist and dist.group.WORLD])
    _connected = None


os.register_at_fork(after_in_child=_after_fork)


def place() -> tuple[int, int]:
    """The rank and the rank count, with no communication."""
    if dist := torch_distributed():
        return dist.get_rank(), dist.get_world_size()
    launch = _native.launch()
    return launch[1:3] if launch else (0, 1)


def current() -> _native.Group:
    """The first call with a transport connects the ranks, so all of them must make it."""
    global _connected
    rank, size = place()
    if size == 1:
        return _native.Group(0, 1, "")
    if _native.is_in_collective():
        raise RankwiseError(
            "a signal handler cannot start a collective inside another; set a flag, and act on it later"
        )
    dist = torch_distributed()
    if _inherited and (dist is None or any(dist.group.WORLD is each for each in _inherited)):
        return _native.Group(rank, size, "a forked process cannot use its parent's group")
    transport = dist.group.WORLD if dist else mpi_world()
    if transport is None:
        return _native.Group(rank, size, "call rankwise.distrib.init() first")
    if _connected is None or _connected[0] is not transport:
        if dist:
            from rankwise._gloo_wire import GlooWire

            _connected = transport, _native.Group.connect(rank, size, GlooWire(rank, size), False)
        else:
            from rankwise._mpi_wire import MpiWire

            _connected = transport, _native.Group.connect(rank, size, MpiWire(transport), True)
    return _connected[1]


@atexit.register
def _forget() -> None:
    """torch's groups must not outlive the interpreter."""
    global _connected
    _connected = None
