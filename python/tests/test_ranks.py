"""Several ranks, under the real torchrun and mpirun."""

import json
import os
import sys
import time
from pathlib import Path
from unittest import mock

import pytest
import torch

from launchers import in_fork, on_ranks, run
from rankwise import cache, distrib, errors, storage, utils
from rankwise._gloo_wire import GlooWire
from test_storage import assert_holds, new_store, record

EXAMPLE = Path(__file__).parents[2] / "examples/train_torch.py"


def new_model(seed):
    torch.manual_seed(seed)
    model = torch.nn.ModuleDict({name: torch.nn.Linear(3, 2) for name in ("common", "rare", "unused")})
    model.common.weight.data = torch.randn(3, 2).T
    model.register_buffer("mean", torch.full((2,), float(seed)))
    model.register_buffer("count", torch.tensor(seed))
    return model


def backward(model, rows):
    inputs = torch.arange(21.0).reshape(7, 3).sin()
    for row in rows:
        (model.common(inputs[row]).square().sum() / len(rows)).backward()
        if row == 6:
            (model.rare(inputs[row]).sum() / len(rows)).backward()


def replicas(rank):
    model, alone, rows = new_model(rank), new_model(0), [range(5), range(5, 7)][rank]
    distrib.broadcast_model(model)
    assert (utils.model_hash(model), model.count) == (utils.model_hash(alone), 0)
    with distrib.eager_sync_gradients(model.parameters(), weight=len(rows)):
        backward(model, rows)
    backward(alone, range(7))
    torch.testing.assert_close(*([param.grad for param in each.parameters()] for each in (model, alone)))
    model.zero_grad()
    backward(model, rows)
    model.mean += rank
    model.count += 3 + rank
    total, mean = torch.tensor([rank + 1]), torch.tensor([rank * 1j])
    distrib.average_tensors([total, mean])
    distrib.broadcast_tensors([total], 1)
    assert (total, mean, distrib.rank_zero_only(int)()) == (2, 0.5j, [0, None][rank])
    distrib.sync_model(model, weight=len(rows))
    torch.testing.assert_close(*([param.grad for param in each.parameters()] for each in (model, alone)))
    assert (model.mean.tolist(), model.count) == ([0.5, 0.5], 3)

    with pytest.raises(errors.RankError, match='rank 1 .* lacks the parameter "common.weight"'):
        distrib.sync_gradients(list(model.named_parameters())[rank:])
    metrics = dict([("a", 1.0), ("b", torch.tensor(2.0))] if rank else [("b", 6), ("a", 5)])
    assert distrib.average_metrics(metrics, [1, 3][rank]) == {"a": 2, "b": 3}


def stores_and_caches(rank):
    writer = cache.CachedBatchWriter("cache")
    writer.start_epoch(1)
    writer.save(torch.arange(3 * rank, 3 * rank + 3))
    with pytest.raises(errors.InvalidArgumentError if rank else errors.RankError, match="lambda"):
        writer.save([(lambda: 0) if rank else 0])
    loader = cache.CachedBatchLoader("cache", 2)
    loader.start_epoch(1)
    assert [batch[0].tolist() for batch in loader] == [[2 * rank, 2 * rank + 1]]

    for kind, destination in ("ram", 0), ("ram", 1), ("file", 1):
        own = new_store(kind, f"store.{rank}.bin")
        for number in range(2 * rank):
            own.put(record(number))
        if gathered := storage.storage_gather(own, destination):
            assert [store.next_record_id for store in gathered.rank_to_storage.values()] == [0, 2]
            assert_holds(gathered.get(1, 1), 1)
        assert (gathered is None) == (rank != destination)


def everything(start):
    if start == "without mpi4py":
        sys.modules["mpi4py"] = None
    if start != "no init":
        distrib.init()
    rank = distrib.rank()
    assert (distrib.world_size(), torch.distributed.is_initialized()) == (2, start != "no init")
    assert distrib.broadcast_object({"from": rank, "long": bytes(300_000)}, 1)["from"] == 1
    assert distrib.gather_object([rank], 1) == [None, [[0], [1]]][rank]
    assert distrib.all_gather_object(bytes(rank * 5_000_000)) == [b"", bytes(5_000_000)]
    assert [row.item() for row in distrib.loader(range(5))] == list(range(rank, 5, 2))
    with pytest.raises(errors.OutOfStepError, match="barrier.*average_metrics"):
        distrib.average_metrics({}) if rank else distrib.barrier()
    replicas(rank)
    stores_and_caches(rank)

    if (child := os.fork()) == 0:
        try:
            distrib.barrier()
        except errors.NoGroupError:
            os._exit(0 if distrib.rank() == rank else 1)
        os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    distrib.barrier()


@pytest.mark.parametrize(
    "launcher, start", [("torchrun", "init"), ("mpirun", "no init"), ("mpirun", "init"), ("mpirun", "without mpi4py")]
)
def test_every_shared_operation(launcher, start):
    on_ranks(launcher, everything, start)


def forked_rank(rank):
    torch.distributed.init_process_group("gloo", f"file://{Path.cwd()}/meeting", rank=rank, world_size=2)
    assert distrib.broadcast_object(rank, 1) == 1
    model = distrib.wrap(new_model(rank).common)
    with distrib.eager_sync_model(model):
        model(torch.full((3,), float(rank))).sum().backward()
    total = model.module.weight.grad.sum()
    distrib.all_reduce(total)
    assert total == 6
    distrib.barrier()


def fork_two_ranks():
    torch.multiprocessing.start_processes(forked_rank, nprocs=2, start_method="fork")


def test_forked_processes_can_start_a_group_of_their_own():
    in_fork(fork_two_ranks)


def rank_1_fails(way, init):
    if init:
        distrib.init()
    distrib.barrier()
    if distrib.rank() == 1:
        time.sleep(3600) if way == "sleeps" else 1 / 0
    distrib.barrier()


@pytest.mark.parametrize("launcher, init", [("torchrun", True), ("mpirun", False)])
def test_a_rank_that_never_arrives_is_named(launcher, init):
    printed = on_ranks(launcher, rank_1_fails, "sleeps", init, fails=True, RANKWISE_DEADLINE="6")
    assert "barrier stalled for" in printed and "waiting for rank 1" in printed


def test_a_dead_store_is_tried_once_in_a_collective():
    wire = GlooWire(0, 1, torch.distributed.HashStore())
    wire.start(b"header")
    wire._store = mock.Mock(**{"add.side_effect": RuntimeError("its host has died")})
    with pytest.raises(RuntimeError, match="died"):
        wire.call()
    wire.call()
    assert wire._store.add.call_count == 1


def test_an_exception_on_one_rank_ends_the_job():
    assert "rank 1 failed" in on_ranks("mpirun", rank_1_fails, "raises", False, fails=True)


def test_with_no_group_a_rank_is_not_rank_0(monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert not distrib.is_rank_zero()
    with pytest.raises(errors.NoGroupError, match="init"):
        distrib.barrier()


@pytest.mark.parametrize("launcher", ["torchrun", "mpirun"])
def test_the_command_runs_on_the_launchers_ranks(launcher, corpus):
    printed = run(launcher, "-m", "rankwise", "warm", corpus / "recipe.yaml", "--cache", "cache")
    assert printed.count("18 steps written") == 1
    assert "no-such" in run(launcher, "-m", "rankwise", "verify", "no-such", fails=True)


def test_the_example_stops_and_resumes_under_either_launcher(corpus):
    def train(launcher, steps, *more, **variables):
        printed = run(launcher, EXAMPLE, corpus / "recipe.yaml", "--steps", steps, *more, **variables)
        return json.loads(next(line for line in printed.splitlines() if "model_hash" in line))

    unbroken = train("mpirun", 25)
    assert unbroken["loss"] < unbroken["first_loss"] - 0.5
    train("mpirun", 7, "--checkpoint", "saved.pt", COLLECT_AT_EXIT="1")
    train("torchrun", 20, "--checkpoint", "saved.pt", COLLECT_AT_EXIT="1")
    assert train("mpirun", 25, "--checkpoint", "saved.pt") == unbroken
