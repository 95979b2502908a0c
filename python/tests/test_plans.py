"""Ranks that follow one plan, and ranks that do not. All the cases share one job, which is slow to start."""

import logging.handlers
import shutil
from pathlib import Path

import pytest
import torch.distributed as dist

import rankwise
import test_loader
import test_speech
from launchers import fork_ranks, in_fork
from rankwise import errors

RANKS = 3


def gathered(value):
    everyone = [None] * RANKS
    dist.all_gather_object(everyone, value)
    return everyone


def in_turn(work):
    """Each rank's result, or its error's message. A collective in `work` would hang."""
    for rank in range(RANKS):
        if rank == dist.get_rank():
            try:
                outcome = work(rank)
            except errors.MismatchError as error:
                outcome = str(error)
        dist.barrier()
    return gathered(outcome)


def no_alarm(work):
    assert [outcome for outcome in in_turn(work) if isinstance(outcome, str)] == []


class General:
    ids = staticmethod(test_loader.ids)

    def write(self, name):
        return test_loader.write_clips(name).rename(f"{name}/{name}.tsv").resolve()

    def add_row(self, manifest, clip):
        manifest.write_text(f"{manifest.read_text()}new\t{clip}\tone\n")

    def batches(self, manifest, rank, size=RANKS, **keys):
        return iter(rankwise.Loader(manifest, batch_size=2, rank=rank, world_size=size, **keys))


class Unity:
    ids = staticmethod(test_speech.ids)

    def __init__(self, corpus):
        self.corpus = Path(corpus)

    def write(self, name):
        Path(name).mkdir()
        return Path(shutil.copy(self.corpus / "manifests/eval-eng.tsv", f"{name}/{name}.tsv")).resolve()

    def add_row(self, manifest, clip):
        manifest.write_text(f"{manifest.read_text()}new\t{clip}\tone\t1\teng\n")

    def batches(self, manifest, rank, size=RANKS, **keys):
        return test_speech.load(self.corpus, rank, size, manifest_list=[manifest], **keys).iterate_batches()


def new_manifest(front, name):
    return in_turn(lambda rank: rank or front.write(f"{type(front).__name__}-{name}"))[0]


def a_clip_arrives_between_indexings(front, size):
    manifest = new_manifest(front, f"late-{size}")
    late = manifest.with_name("late.wav")
    in_turn(lambda rank: rank or front.add_row(manifest, late))

    def epoch(rank):
        if rank == 2:
            shutil.copy("clips/0.wav", late)
        return front.ids(front.batches(manifest, rank % size, size, index_dir=f"index-{rank}"))

    return in_turn(epoch)


def different_plans(front, warnings):
    *sound, message = a_clip_arrives_between_indexings(front, RANKS)
    assert "ranks 0 and 2 follow different plans" in message and "-late-3" in message, message
    assert all(isinstance(each, list) for each in sound)

    manifest = new_manifest(front, "seeds")
    outcomes = in_turn(lambda rank: front.ids(front.batches(manifest, rank, seed=rank % 2)))
    assert "ranks 0 and 1 follow different plans" in outcomes[1] and "in the settings," in outcomes[1]

    # Fewer ranks than the job's may be a group of their own.
    assert all(isinstance(each, list) for each in a_clip_arrives_between_indexings(front, 2))
    assert gathered(sum("different plans" in record.getMessage() for record in warnings.buffer)) == [0, 0, 1]
    warnings.flush()


def rightly_different_loaders(front, warnings):
    shared, other = new_manifest(front, "shared"), new_manifest(front, "other")
    no_alarm(lambda rank: list(front.batches(shared, 0, 1, seed=rank)) and None)
    no_alarm(lambda rank: rank or list(front.batches(other, rank)) and None)

    def peek_then_train(rank):
        if rank == 0:
            next(front.batches(shared, rank, seed=9))
        return front.ids(front.batches(shared, rank))

    no_alarm(peek_then_train)
    # One rank is ahead, or evaluates on the side; and then the manifest is written anew for all.
    no_alarm(lambda rank: [front.ids(front.batches(shared, rank, seed=seed)) for seed in ([0], [1, 0], [0])[rank]])
    in_turn(lambda rank: rank or front.add_row(shared, Path("clips/0.wav").resolve()))
    no_alarm(lambda rank: front.ids(front.batches(shared, rank)))
    assert not [record for record in warnings.buffer if "plan" in record.getMessage()]


def connected_groups(made_early):
    everything, rank = [f"r{row}" for row in range(test_loader.ROWS)], dist.get_rank()
    slices = gathered(test_loader.ids(made_early))
    assert sorted(sum(sum(slices, []), [])) == sorted(everything) and len(set(map(len, slices))) == 1

    pair = dist.new_group([0, 2])
    loader = rankwise.Loader("clips/rows.tsv", batch_size=2, group=pair)
    if rank == 1:
        with pytest.raises(errors.InvalidArgumentError, match="rank 1 is not in the group"):
            len(loader)
    else:
        alike = rankwise.Loader("clips/rows.tsv", batch_size=2, rank=rank // 2, world_size=2)
        assert test_loader.ids(loader) == test_loader.ids(alike)

    # With no collective, a group's ranks compare among themselves.
    def sampled(rank):
        return rank == 1 or len(list(rankwise.BatchSampler([1 + rank] * 9, 1, group=pair)))

    assert "ranks 0 and 2 follow different plans" in in_turn(sampled)[2]

    own = test_loader.write_clips(f"own-{rank}", 3 + rank // 2)
    with pytest.raises(errors.RankwiseError, match="rank 2") as raised:
        len(rankwise.Loader(own, batch_size=2))
    assert "rows.tsv" in str(raised.value), raised.value


def every_case(corpus, made_early):
    warnings = logging.handlers.BufferingHandler(1000)
    logging.getLogger("rankwise").addHandler(warnings)
    for front in General(), Unity(corpus):
        different_plans(front, warnings)
        rightly_different_loaders(front, warnings)
    connected_groups(made_early)


def job(corpus):
    fork_ranks(RANKS, every_case, corpus, rankwise.Loader(test_loader.write_clips("clips"), batch_size=2))


def test_ranks_compare_their_plans(corpus):
    in_fork(job, str(corpus), RANKWISE_DEADLINE="60")
