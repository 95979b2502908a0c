"""Starting under each launcher. Slurm and containers are imitated by their variables; ranks meet on loopback."""

import importlib
import logging
import os
import pty
import socket
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from launchers import in_fork, on_ranks
from rankwise import _rendezvous, distrib, errors

SRUN = "SLURM_PROCID={rank} SLURM_STEP_NUM_TASKS=2 SLURM_STEP_TASKS_PER_NODE=2 SLURM_JOB_ID={job} SLURM_LOCALID={local}"
ENV = "RANK={rank} WORLD_SIZE=2 MASTER_ADDR=127.0.0.1"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def as_rank(place, ranks, variables, port, function, *arguments):
    rank = ranks[place]
    words = variables.format(rank=rank, local=rank + 2, job=os.getppid(), port=port)
    os.environ.update((word.split("=") for word in words.split()), GLOO_SOCKET_IFNAME="lo", PATH="")
    function(rank, *arguments)


def fork(ranks, variables, function, *arguments):
    arguments = ranks, variables, free_port(), function, *arguments
    torch.multiprocessing.start_processes(as_rank, arguments, len(ranks), start_method="fork")


def start(rank, backend, gpus, hosts=None):
    """`gpus` is what each rank should choose, of 8 that are pretended; None for a host with none."""
    chosen = []
    cuda = SimpleNamespace(is_available=lambda: bool(gpus), device_count=lambda: 8, set_device=chosen.append)
    _rendezvous.torch = SimpleNamespace(cuda=cuda)
    if hosts:
        socket.gethostname = lambda: hosts[rank]
    asked, real = [], torch.distributed.init_process_group
    if gpus and "nccl" in backend:  # which cannot start on a pretended GPU
        torch.distributed.init_process_group = lambda name, **keys: (asked.append(name), real("gloo", **keys))
    distrib.init(backend)
    assert asked == [backend] * bool(gpus and "nccl" in backend)
    assert chosen == ([gpus[rank]] if gpus else [])
    assert (distrib.rank(), distrib.broadcast_object(rank, 1), torch.distributed.get_world_size()) == (rank, 1, 2)
    distrib.barrier()


def start_under_each():
    fork([0, 1], SRUN + " PMI_RANK={rank} PMI_SIZE=2", start, "gloo", [2, 3])
    fork([0, 1], SRUN + " RANK={rank} WORLD_SIZE=2 LOCAL_RANK={local} MASTER_PORT={port}", start, "cpu:gloo", [2, 3])
    fork([0, 1], ENV, start, "cpu:gloo,cuda:nccl", None)
    fork([0, 1], SRUN, start, "cpu:gloo,cuda:nccl", [2, 3])
    # Nothing tells the local rank, so the ranks compare their hosts' names. 127.1 is loopback, in a form that is not
    # taken to mean one host.
    unknown = "RANK={rank} WORLD_SIZE=2 MASTER_ADDR=127.1 MASTER_PORT={port}"
    fork([0, 1], unknown, start, "gloo", [0, 1], "aa")
    fork([0, 1], unknown, start, "gloo", [0, 0], "ab")


def start_late(rank, late, restarts):
    os.environ["TORCHELASTIC_RESTART_COUNT"] = str(restarts[rank])
    time.sleep(0.3 * (rank == late))
    start(rank, "gloo", None)


def connect_late(rank, late, restarts):
    """The program starts torch.distributed, on the agent's store. Its backend keeps no address there."""
    os.environ["TORCHELASTIC_RESTART_COUNT"] = str(restarts[rank])
    store = torch.distributed.TCPStore("127.0.0.1", int(os.environ["MASTER_PORT"]))
    torch.distributed.init_process_group("fake", store=store, rank=rank, world_size=2)
    time.sleep(0.3 * (rank == late))
    assert distrib.broadcast_object(rank, 1) == 1
    distrib.barrier()


def restart_on_one_store():
    """As under torchrun, whose agent keeps its store. A rank that comes first must not find the other's old address."""
    store = torch.distributed.TCPStore("127.0.0.1", 0, None, True, wait_for_workers=False)
    agent = f" TORCHELASTIC_RUN_ID=none TORCHELASTIC_USE_AGENT_STORE=True MASTER_PORT={store.port}"
    importlib.import_module("torch.testing._internal.distributed.fake_pg")
    for function in start_late, connect_late:
        # An agent counts only the restarts that its own ranks caused.
        for attempt, restarts in enumerate([(0, 0), (1, 0), (1, 0)]):
            fork([0, 1], f"{ENV}{agent} RANKWISE_DEADLINE=20", function, attempt % 2, restarts)


def wait_in_vain(rank):
    warnings = []
    logging.getLogger("rankwise").addFilter(lambda record: warnings.append(record.getMessage()))
    _rendezvous.LEAST_SECONDS = 0
    with pytest.raises(errors.StalledError) as raised:
        distrib.init()
    assert raised.value.ranks == [1 - rank] and len(warnings) == 1
    for message in warnings[0], str(raised.value):
        assert f"waiting for rank {1 - rank} at 127.0.0.1:" in message
        assert f"srun (SLURM_PROCID={rank} SLURM_STEP_NUM_TASKS=2" in message and "RANKWISE_LAUNCHER=off" in message


def find_no_place(rank):
    with pytest.raises(errors.NoGroupError, match="set MASTER_ADDR"):
        distrib.init()
    with socket.create_server(("127.0.0.1", int(os.environ["MASTER_PORT"]))):
        os.environ["MASTER_ADDR"] = "127.0.0.1"
        with pytest.raises(errors.NoGroupError, match="if that port is taken"):
            distrib.init()


def stay_alone(rank):
    distrib.init()
    assert (distrib.rank(), distrib.world_size(), torch.distributed.is_initialized()) == (0, 1, False)


def start_or_say_why():
    start_under_each()
    for rank in 0, 1:
        fork([rank], SRUN + " RANKWISE_DEADLINE=1.5", wait_in_vain)
    fork([0], "RANK=0 WORLD_SIZE=2 MASTER_PORT={port}", find_no_place)
    fork([1], SRUN + " RANKWISE_LAUNCHER=off", stay_alone)
    fork([1], SRUN + " TORCHELASTIC_RUN_ID=none RANK=0 WORLD_SIZE=1", stay_alone)
    restart_on_one_store()


def test_init_starts_or_says_why_not():
    in_fork(start_or_say_why)


def test_only_a_command_of_sruns_shell_is_alone():
    """On a real terminal, as `srun --pty` gives its first task."""
    Path("size.py").write_text("from rankwise import _group; print('ranks:', _group.place()[1])")
    slurm = {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "4", "SLURM_PTY_PORT": "9"}

    def task(options, script):
        ours, theirs = pty.openpty()
        script = f"export SLURM_TASK_PID=$$; {script.format(f'{sys.executable} size.py')}; true"
        command = ["setsid", "--ctty", "--wait", "bash", "--norc", options, script]
        printed = subprocess.check_output(command, stdin=theirs, stderr=theirs, env=os.environ | slurm, timeout=100)
        for end in ours, theirs:
            os.close(end)
        return printed.decode().strip()

    assert task("-ic", "{}") == "ranks: 1"
    assert task("-c", "{}") == "ranks: 4", "a script that is every task"
    # The task of an srun that is typed into that shell has no terminal.
    assert task("-ic", "setsid --wait bash -c 'SLURM_TASK_PID=$$ timeout 100 {}; true'") == "ranks: 4"


def raise_on_rank_1():
    """The ranks are told where to meet, so only the program uses MPI."""
    importlib.import_module("mpi4py.MPI")
    distrib.init()
    if distrib.rank() == 1:
        raise ValueError("the user's own " + "words")
    time.sleep(3600)


def test_a_traceback_outlives_the_abort():
    printed = on_ranks("mpirun", raise_on_rank_1, fails=True, MASTER_ADDR="127.0.0.1", MASTER_PORT=str(free_port()))
    for words in "in raise_on_rank_1", "ValueError: the user's own words", "rank 1 failed":
        assert printed.count(words) == 1, printed


def test_launch_hosts_passes_on_where_ranks_meet(tmp_path):
    """A stand-in mpirun shows its options, since ranks on this host would inherit the variables anyway."""
    Path("hosts").write_text("localhost slots=1\n")
    Path("mpirun").write_text('#!/bin/sh\necho "$@"\n')
    Path("mpirun").chmod(0o755)
    passed = {
        "GLOO_SOCKET_IFNAME": "lo",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": "1",
        "TORCH_NCCL_DESYNC_DEBUG": "1",
    }
    variables = passed | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "CUDA_VISIBLE_DEVICES": "0", "RANK": "0"}
    words = subprocess.check_output([Path(__file__).parents[2] / "launch/hosts", "hosts", "true"], env=variables)
    words = words.decode().split()
    assert {words[place + 1] for place, word in enumerate(words) if word == "-x"} == {*passed, "PATH"}
