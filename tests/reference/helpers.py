"""What torch's generator and AudioCraft's helpers give."""

import json
from pathlib import Path
from unittest import mock

import torch

from upstream import audiocraft

utils = audiocraft("utils")


def write_kept_sets():
    """Weights are 1,024ths, which floats add exactly. Only top-k's have ties, which torch sorts any way."""
    torch.manual_seed(0)
    cases = []
    for _ in range(10):
        tied = torch.randint(4, 12, (30,)) / 1024
        distinct = torch.cat([torch.randperm(40) + 4.0, torch.tensor([84.0])])[torch.randperm(41)] / 1024
        calls = [(utils.sample_top_k, tied, k) for k in (1, 5, 30)]
        calls += [(utils.sample_top_p, distinct, p) for p in (0.0, 84 / 1024, 127 / 1024, 0.5, 0.875, 1.0)]
        for function, probs, argument in calls:
            drawn = function(probs.repeat(6000, 1), argument)
            cases.append((argument, probs, drawn.unique()))
    torch.save(cases, "kept.pt")


def order(length, most, rank, ranks, shuffle):
    with (
        mock.patch.multiple("flashy.distrib", rank=lambda: rank, world_size=lambda: ranks),
        mock.patch.multiple("torch.distributed", get_rank=lambda: rank, get_world_size=lambda: ranks),
    ):
        loader = utils.get_loader(range(length), most, batch_size=1, num_workers=0, seed=7, shuffle=shuffle)
    if shuffle:
        loader.sampler.set_epoch(4)
    return [batch.item() for batch in loader]


def draws(seed):
    torch.manual_seed(seed)
    return [values.tolist() for values in (torch.randperm(0), torch.randperm(1), torch.randperm(700), torch.rand(700))]


def write_draws():
    found = {
        "draws": [draws(seed) for seed in (0, 42, 2**32 + 42, 2**64 - 1)],
        "subsets": [list(utils.random_subset(range(length), most)) for length, most in ((50, 7), (5, 5))],
        "orders": [
            order(length, most, rank, ranks, shuffle)
            for length, most, ranks in ((50, 10, 3), (2, 9, 5))
            for rank in range(ranks)
            for shuffle in (True, False)
        ],
        "hashes": [utils.hash_trick(*pair) for pair in (("", 1), ("piano", 2048), ("тёплый", 2**64 - 1))],
    }
    Path("draws.json").write_text(json.dumps(found))


def advance_states():
    generators = [torch.Generator().set_state(state) for state in torch.load("states.pt")]
    for generator in generators:
        torch.rand(623, generator=generator)
    torch.save([generator.get_state() for generator in generators], "states.pt")
