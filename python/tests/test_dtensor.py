"""torch's distributed tensors, given to what needs all of their values."""

import pytest
import torch

from launchers import fork_ranks, in_fork
from rankwise import cache, errors, serialization, utils


def on_a_rank():
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor import Replicate, Shard, distribute_tensor

    mesh, values, path = (
        init_device_mesh("cpu", (2,)),
        torch.arange(8.0).reshape(4, 2),
        f"{torch.distributed.get_rank()}.pt",
    )
    whole, part = (distribute_tensor(values, mesh, [placement]) for placement in (Replicate(), Shard(0)))
    writer = cache.CachedBatchWriter("cache")
    writer.start_epoch(1)

    def saved(tensor):
        serialization.save({"plain": tensor, "parameter": torch.nn.Parameter(tensor)}, path)
        return [each.tolist() for each in torch.load(path).values()]

    def cached(tensor):
        writer.start_epoch(1)
        writer.save(tensor)
        loader = cache.CachedBatchLoader("cache", 8, rank=0, world_size=1)
        loader.start_epoch(1)
        return [batch[0].tolist() for batch in loader]

    def hashed(tensor):
        return utils.model_hash(torch.nn.ParameterList([tensor]))

    for use in saved, cached, hashed, lambda tensor: utils.multinomial(tensor, 1, seed=0).tolist():
        assert use(whole) == use(values)
        with pytest.raises(errors.InvalidArgumentError, match="full_tensor"):
            use(part)


def on_two_ranks():
    import torch.distributed.tensor  # noqa: F401 once, for both

    fork_ranks(2, on_a_rank)


def test_a_whole_one_works_and_a_part_says_what_to_do():
    in_fork(on_two_ranks, GLOO_SOCKET_IFNAME="lo")
