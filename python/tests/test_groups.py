"""`group=` on four ranks: two replicas, each of which is split over two ranks."""

import sys
from unittest import mock

import numpy as np
import pytest
import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Shard

from launchers import fork_ranks, in_fork
from rankwise import _buckets, _native, blocks, cache, distrib, errors, storage
from test_storage import assert_holds, new_store, record


def objects_and_metrics(group, rank, peers):
    assert distrib.all_gather_object(rank, group=group) == peers
    assert distrib.gather_object(rank, 1, group=group) == (peers if rank == peers[1] else None)
    assert distrib.broadcast_object(rank, 1, group=group) == peers[1]
    assert distrib.average_metrics({"rank": rank}, group=group) == {"rank": sum(peers) / 2}
    with pytest.raises(errors.RankError if rank == peers[0] else Exception, match="lambda"):
        distrib.all_gather_object(rank == peers[0] or (lambda: 0), group=group)
    with pytest.raises(errors.RankError if rank == peers[0] else ValueError, match="cheese"):
        distrib.gather_object(Unloadable(), 1, group=group)
    total = torch.tensor(rank)
    distrib.all_reduce(total, group=group)
    assert total == sum(peers)
    if rank in (0, 2):  # one group goes on without the other
        distrib.barrier(group=group)


class Unloadable:
    def __reduce__(self):
        return int, ("cheese",)


def gradients(group, rank, peers):
    model = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.constant_(model.weight, rank)
    distrib.broadcast_model(model, 1, group=group)
    assert model.weight == peers[1]
    rows, weight = torch.tensor([4.0 * rank]), 1 if rank == peers[0] else 3
    with distrib.eager_sync_model(model, weight=weight, group=group):
        model(rows).backward()
    found = [model.weight.grad]
    model.zero_grad()
    model(rows).backward()
    distrib.sync_model(model, weight=weight, group=group)
    found.append(model.weight.grad)
    model.zero_grad()
    wrapped = distrib.wrap(model, group=group)
    distrib.scale_loss(wrapped(rows), weight, group=group).backward()
    assert [*found, model.weight.grad] == [peers[0] + 3 * peers[1]] * 3


def split_parameters(mesh, rank, peers):
    param = torch.nn.Parameter(DTensor.from_local(torch.zeros(1), mesh["tensor"], [Shard(0)]))
    with distrib.eager_sync_gradients([param], group=mesh["data"]):
        (param.to_local() * rank).sum().backward()
    assert param.grad.to_local() == sum(peers) / 2
    with pytest.raises(errors.InvalidArgumentError, match="different parts"):
        distrib.sync_gradients([param])


def caches_and_stores(group, rank, peers):
    writer = cache.CachedBatchWriter(f"cache{peers[0]}", group=group)
    writer.start_epoch(1)
    with mock.patch.dict(sys.modules, audiocraft=mock.Mock()), mock.patch.object(_native, "finish_at_exit") as armed:
        writer.save(torch.tensor([rank, 10 + rank]))
    assert armed.called == (rank == peers[0])
    writer.finish()
    loader = cache.CachedBatchLoader("cache0", None, group=group)
    distrib.barrier()
    loader.start_epoch(1)
    assert [batch[0].tolist() for batch in loader] == [[0, 10] if rank == peers[0] else [2, 12]]

    for kind in "ram", "file":
        own = new_store(kind, f"store.{rank}.bin")
        own.put(record(rank))
        gathered = storage.storage_gather(own, 1, group=group)
        assert (gathered is not None) == (rank == peers[1])
        for place, peer in enumerate(peers if gathered else []):
            assert_holds(gathered.get(place, 0), peer)

    blocks.fill(f"blocks{peers[0]}", 2, 1, 1, lambda *_: np.full((1, 1), rank, "float32"), group=group)
    assert sorted(blocks.merge(f"blocks{peers[0]}").flat) == peers


def every_case():
    mesh, rank = init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "tensor")), distrib.rank()
    peers = [rank % 2, rank % 2 + 2]
    objects_and_metrics(mesh["data"], rank, peers)
    gradients(mesh["data"], rank, peers)
    with mock.patch.object(_buckets.Ranks, "backend_serves", return_value=True):  # as on a GPU
        gradients(mesh.get_group("data"), rank, peers)
    split_parameters(mesh, rank, peers)
    caches_and_stores(mesh["data"], rank, peers)


def on_four_ranks():
    fork_ranks(4, every_case)


def test_each_data_parallel_group_works_apart():
    in_fork(on_four_ranks)
