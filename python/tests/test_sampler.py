"""`BatchSampler`, alone and under torch's `DataLoader`."""

import itertools
import json
import pickle
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from rankwise import BatchSampler, _agreement, _group
from rankwise.errors import InvalidArgumentError, MismatchError, RankwiseError

LENGTHS = [40 + row * 37 % 23 for row in range(101)]


def sampler(**options):
    return BatchSampler(LENGTHS, **{"batch_tokens": 200, "seed": 5} | options)


def steps(state, ranks):
    samplers = [sampler(rank=rank, world_size=ranks) for rank in range(ranks)]
    for each in samplers:
        each.load_state_dict(state)
    return [[row for own in step if not own.is_filler for row in own] for step in zip(*samplers, strict=True)]


def test_a_state_holds_on_any_rank_count(caplog):
    first = sampler(rank=1, world_size=2)
    first.set_epoch(1)
    whole = steps(first.state_dict(), 2)
    assert sorted(sum(whole, [])) == list(range(101)) and len(whole) == len(first)
    list(itertools.islice(first, 3))
    torch.save(first.state_dict(), "state.pt")
    state = torch.load("state.pt", weights_only=True)
    assert state == json.loads((Path(__file__).parents[2] / "tests/stored/sampler-1/state.json").read_text())
    assert steps(state, 1) == steps(state, 3) == whole[3:] and not caplog.text
    assert steps(state, 16) == whole[3:] and caplog.text.count("get only filler") == 1
    with pytest.raises(MismatchError, match="seed has changed since the state was saved: expected 5, found 6"):
        sampler(seed=6).load_state_dict(state)
    for other in [{"epoch": 1}, None, state | {"step": object()}]:
        with pytest.raises(InvalidArgumentError, match="not a sampler's state"):
            first.load_state_dict(other)


def test_epochs():
    first, own = list(sampler()), sampler()
    # A peek costs nothing, even in the middle of a loop.
    assert [batch for batch in own if next(iter(own))] == first and own.epoch == 1
    assert list(own) != first and own.epoch == 2
    batches = iter(own)
    next(batches)
    own.set_epoch(2)
    next(batches)
    own.set_epoch(0)
    with pytest.raises(RankwiseError, match="iterate anew"):
        next(batches)
    for number, _ in enumerate(own, 1):
        if number == len(own):
            own.set_epoch(7)
    assert own.epoch == 7


@pytest.mark.parametrize("workers", [0, 1])
def test_a_followed_loader_counts_only_what_it_yielded(workers):
    def loader(own):
        return DataLoader(range(101), batch_sampler=own, num_workers=workers, persistent_workers=workers > 0)

    reference = sampler()
    expected = [list(reference), list(reference)]
    stopped, resumed = sampler(), sampler()
    got = [batch.tolist() for batch, _ in itertools.islice(stopped.follow(loader(stopped)), 4)]
    resumed.load_state_dict(stopped.state_dict())
    data = loader(resumed)
    for epoch in range(2):
        resumed.set_epoch(epoch)
        for batch, _ in resumed.follow(data):
            got.append(batch.tolist())
            state = resumed.state_dict()
            assert (state["epoch"], state["step"]) == divmod(len(got), len(data))
    assert got == expected[0] + expected[1]
    # A plain loop resumes too, though torch makes more iterators than it uses.
    resumed.load_state_dict(stopped.state_dict())
    assert [batch.tolist() for batch in loader(resumed)] == expected[0][4:]
    with pytest.raises(InvalidArgumentError, match="this batch_sampler"):
        next(stopped.follow(data))


class Failing:
    def __getitems__(self, indices):
        if indices == [2]:
            raise KeyError(2)
        return indices


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_plain_loop_counts_only_what_it_was_given():
    own = BatchSampler([1] * 6, 1, shuffle=False)
    batches = iter(DataLoader(Failing(), batch_sampler=own, num_workers=1, prefetch_factor=8))
    assert own.state_dict()["step"] == 0
    next(batches), next(batches)
    assert (own.epoch, own.state_dict()["step"]) == (0, 2)
    with pytest.raises(KeyError):
        next(batches)
    assert own.state_dict()["step"] == 3 and len(list(batches)) == 3 and own.epoch == 1


class Around:
    def __init__(self, inner):
        self.inner = inner

    def __iter__(self):
        return iter(self.inner)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("wrap, options", [(Around, {}), (lambda own: own, {"in_order": False})])
def test_there_is_no_state_where_workers_cannot_be_followed(wrap, options):
    own = sampler()
    next(iter(DataLoader(range(101), batch_sampler=wrap(own), num_workers=1, **options)))
    with pytest.raises(RankwiseError, match="may not have got"):
        own.state_dict()
    own.set_epoch(1)
    assert own.state_dict()["epoch"] == 1


class Flagged:
    def __getitems__(self, indices):
        return [(index, indices.is_filler) for index in indices]


def test_filler_can_be_told_under_a_loader():
    own = BatchSampler([1] * 3, 1, shuffle=False, rank=1, world_size=2)
    data = DataLoader(Flagged(), batch_sampler=own, num_workers=1, collate_fn=list)
    assert list(own.follow(data)) == [([(1, False)], False), ([(2, True)], True)]


def test_it_is_pickled_where_it_stands_and_finds_its_place_when_used(monkeypatch):
    own = sampler()
    assert len(own) and next(iter(own))
    copy = pickle.loads(pickle.dumps(own))
    assert copy.state_dict() == own.state_dict()
    own.load_state_dict(own.state_dict())
    assert list(pickle.loads(pickle.dumps(own))) == list(sampler())[1:]

    monkeypatch.setattr(_group, "place", lambda group: (1, 2))
    expected = list(sampler(rank=1, world_size=2))
    assert len(copy) == len(expected) and list(copy) == expected
    monkeypatch.undo()
    assert copy.state_dict()["batch_ranks"] == 2


def test_ranks_with_different_lengths_are_noticed(monkeypatch):
    store = torch.distributed.HashStore()
    monkeypatch.setattr(_group, "torch_store", lambda prefix: store)

    def run(rank, lengths):
        monkeypatch.setattr(_group, "place", lambda group=None: (rank, 3))
        monkeypatch.setattr(_agreement, "_made", defaultdict(set))
        return list(BatchSampler(lengths, 4))

    assert run(0, LENGTHS) and run(1, LENGTHS)
    with pytest.raises(MismatchError, match="ranks 0 and 2 follow different plans.*digest of the lengths"):
        run(2, LENGTHS[::-1])


@pytest.mark.parametrize("convert", [tuple, np.uint8, np.float32, torch.tensor, torch.Tensor], ids=str)
def test_lengths_come_in_any_form(convert):
    assert list(BatchSampler(convert(LENGTHS), batch_tokens=2e2, seed=np.int64(5))) == list(sampler())


@pytest.mark.parametrize(
    ("lengths", "options", "message"),
    [
        ([], {}, "was given 0"),
        ([1, -1], {}, "length 1 is -1"),
        (np.int32([-1]), {}, "length 0 is -1"),
        ([2**32], {}, "length 0 is 4294967296"),
        ([1.5], {}, "length 0 is 1.5"),
        ([float("nan")], {}, "length 0 is nan"),
        ([[1], [1, 2]], {}, "one number for each row"),
        ([1, None], {}, "one number for each row"),
        (7, {}, "one number for each row"),
        ([1], {"batch_size": None}, "set one of"),
        ([1], {"batch_tokens": 1}, "set one of"),
        ([1], {"batch_size": 0}, "batch_size must be at least 1"),
        ([1], {"batch_size": 1.5}, "batch_size must be a whole number"),
        ([1], {"batch_ranks": 0}, "batch_ranks must be at least 1"),
        ([1], {"seed": -1}, "seed must be a whole number"),
        ([1], {"shuffle": "no"}, "True or False"),
        ([1], {"rank": 0}, "both rank and world_size"),
        ([1], {"rank": 2, "world_size": 2}, "no rank 2 among 2"),
    ],
)
def test_nonsense_is_refused(lengths, options, message):
    with pytest.raises(InvalidArgumentError, match=message):
        BatchSampler(lengths, **{"batch_size": 1} | options)
