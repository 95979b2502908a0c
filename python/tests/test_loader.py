"""`rankwise.Loader`: what Python adds to the core's loader."""

import collections
import contextlib
import copy
import itertools
import json
import os
import pickle
import threading
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from torch.utils.data import DataLoader

import rankwise
from launchers import run
from rankwise import _ahead, _group, _native, errors
from rankwise._gloo_wire import GlooWire

ROWS = 22


def write_clips(folder, rows=ROWS):
    """Returns their manifest. Row `n` says "row" and then `n % 3` more words."""
    Path(folder).mkdir(exist_ok=True)
    lines, noise = ["id\taudio\ttext"], np.random.default_rng(0)
    for row in range(rows):
        soundfile.write(f"{folder}/{row}.wav", noise.uniform(-0.5, 0.5, 3200 + 80 * row), 16_000)
        lines.append(f"r{row}\t{row}.wav\trow{' more' * (row % 3)}")
    Path(folder, "rows.tsv").write_text("\n".join(lines) + "\n")
    return Path(folder, "rows.tsv")


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    return write_clips(tmp_path_factory.mktemp("clips"))


def ids(batches):
    return [[row for row, filler in zip(each["id"], each["is_filler"], strict=True) if not filler] for each in batches]


def test_importing_the_package_does_not_import_torch():
    run("alone", "-c", "import sys, rankwise.__main__; assert 'Loader' in dir(rankwise) and 'torch' not in sys.modules")


def test_a_batch_is_a_plain_dict_of_the_files_samples(clips):
    loader = rankwise.Loader(clips, batch_size=np.int64(4), max_seconds=np.float32(0.2775), shuffle=False)
    batches = list(loader)
    assert sum(ids(batches), []) == [f"r{row}" for row in range(16)] and len(batches) == len(loader) == 4
    batch = batches[1]
    assert type(batch) is dict and batch.keys() == {"audio", "audio_lengths", "text", "id", "is_filler"}
    assert (batch["is_filler"].dtype, batch["text"][:2]) == (torch.bool, ["row more", "row more more"])
    expected = soundfile.read(clips.parent / "4.wav", dtype="float32")[0]
    assert batch["audio"][0, : batch["audio_lengths"][0]].tolist() == expected.tolist()
    assert (loader.row_counts()["kept"], loader.skipped_rows()[0]["line"]) == (16, 18)
    assert loader.timings()["waited"] > 0


@pytest.mark.parametrize(
    "keys, message",
    [
        ({"batch_sise": 4}, "batch_sise.*batch_size"),
        ({}, "batch_size.*batch_seconds"),
        ({"batch_seconds": float("inf")}, "batch_seconds cannot be used"),
        ({"batch_size": 4, "outputs": {"audio"}}, "outputs cannot be used: a set"),
        ({"batch_size": 4, "rank": 0}, "both rank and world_size"),
        ({"batch_size": 4, "rank": 2, "world_size": 2}, "no rank 2 among 2"),
        ({"batch_size": 4, "transform": "text"}, "has to be a function"),
    ],
)
def test_keywords_are_checked_before_any_file_is_opened(keys, message):
    with pytest.raises(errors.InvalidArgumentError, match=message):
        rankwise.Loader("absent.tsv", **keys)


def test_a_recipes_keys_can_be_replaced_and_paths_outlast_a_chdir(monkeypatch):
    write_clips("clips", 3)
    Path("clips/recipe.yaml").write_text("eval: {data: rows.tsv, batch_size: 2, outputs: {wave: waveform}}")
    as_written = rankwise.Loader.from_recipe("clips/recipe.yaml", "eval")
    outputs = {"half": {"type": "waveform", "dtype": torch.float16}}
    changed = rankwise.Loader.from_recipe("clips/recipe.yaml", "eval", outputs=outputs, index_dir="here", device="meta")
    monkeypatch.chdir("clips")
    assert sorted(len(batch["wave"]) for batch in pickle.loads(pickle.dumps(as_written))) == [1, 2]
    half = next(iter(changed))["half"]
    assert (half.dtype, half.device.type, Path("../here").is_dir()) == (torch.float16, "meta", True)


@pytest.mark.parametrize("transform", [None, dict])
def test_epochs_move_on_with_their_last_batch(clips, transform):
    loader = rankwise.Loader(clips, batch_size=4, transform=transform)
    peek = iter(loader)
    peeked = ids([next(peek)])
    epochs = [(batch["id"], loader.epoch) for batch in loader]
    first = [rows for rows, _ in epochs]
    assert [epoch for _, epoch in epochs] == [0] * 5 + [1] and first[:1] == peeked
    with pytest.raises(errors.RankwiseError, match="ended by a later iter"):
        next(peek)
    second = ids(batch for _, batch in zip(range(len(loader)), loader, strict=False))
    assert second != first and sorted(sum(second, [])) == sorted(sum(first, [])) and loader.epoch == 2
    loader.set_epoch(np.int64(1))
    assert ids(loader) == second


@pytest.mark.parametrize("transform", [None, dict])
def test_a_state_counts_what_the_trainer_was_given(clips, transform):
    def make(**keys):
        return rankwise.Loader(clips, batch_size=4, micro_batches=2, transform=transform, **keys)

    loader = make()
    states = [(loader.state_dict(), [])]
    states += [(json.loads(json.dumps(loader.state_dict())), batch["id"]) for batch in loader]
    epoch = [rows for _, rows in states[1:]]
    for given, (state, _) in enumerate(states[:-1]):
        loader.load_state_dict(state)
        loader.set_epoch(0)
        assert [batch["id"] for batch in loader] == epoch[given:]

    slices = [make(rank=rank, world_size=3) for rank in range(3)]
    for each in slices:
        each.load_state_dict(states[2][0])
    assert sorted(row for each in slices for rows in ids(each) for row in rows) == sorted(sum(epoch[2:], []))

    other = make(seed=1)
    with pytest.raises(errors.MismatchError, match="strict=False"):
        other.load_state_dict(states[3][0])
    other.load_state_dict(states[3][0], strict=False)
    assert other.epoch == 1 and len(list(other)) == len(epoch)


def test_a_transform_runs_ahead_on_a_thread_and_its_result_is_moved(clips):
    threads, began = set(), threading.Semaphore(0)
    Pair = collections.namedtuple("Pair", "tokens more")

    def transform(batch):
        threads.add(threading.current_thread())
        began.release()
        return Pair(collections.UserDict(ids=batch["audio_lengths"] + 1), [batch["id"], (batch["audio"],)])

    batches = iter(rankwise.Loader(clips, batch_size=4, transform=transform, device="meta"))
    pair = next(batches)
    assert began.acquire(timeout=60) and began.acquire(timeout=60)
    assert pair.tokens["ids"].is_meta and pair.more[1][0].is_meta and type(pair.tokens) is collections.UserDict
    (thread,) = threads
    del batches
    thread.join(60)
    assert not thread.is_alive()


@pytest.mark.parametrize("failure, seen", [(KeyError, KeyError), (StopIteration, RuntimeError), (None, ValueError)])
def test_a_transform_that_fails_loses_no_batch(clips, failure, seen):
    expected = ids(rankwise.Loader(clips, batch_size=4))
    failing = [expected[1]]

    def transform(batch):
        if batch["id"] not in failing:
            return batch
        if failure:
            raise failure

    loader = rankwise.Loader(clips, batch_size=4, transform=transform)
    batches = iter(loader)
    next(batches)
    with pytest.raises(seen):
        next(batches)
    failing.clear()
    assert loader.state_dict()["step"] == 1 and ids(batches) == expected[1:]


def test_a_bad_row_ahead_does_not_hide_the_batch_before_it():
    loader = rankwise.Loader(write_clips("clips", 3), batch_size=1, shuffle=False, on_bad_row="fail", transform=dict)
    assert len(loader) == 3
    Path("clips/1.wav").unlink()
    batches = iter(loader)
    assert next(batches)["id"] == ["r0"]
    with pytest.raises(errors.BadRowError, match="1.wav"):
        next(batches)


class Wrapped(torch.utils.data.IterableDataset):
    def __init__(self, batches):
        self.batches = batches

    def __iter__(self):
        return iter(self.batches())


@pytest.mark.filterwarnings("ignore:.*fork")
def test_inside_another_dataset_it_refuses_workers(clips):
    loader = rankwise.Loader(clips, batch_size=4)
    assert len(list(DataLoader(Wrapped(lambda: loader), None))) == 6
    begun = iter(loader)
    for dataset in Wrapped(lambda: loader), Wrapped(lambda: begun):
        with pytest.raises(errors.RankwiseError, match="num_workers=0"):
            list(DataLoader(dataset, None, num_workers=1, multiprocessing_context="fork", timeout=60))


def test_the_place_is_found_at_first_use_and_cannot_change_in_silence(clips, monkeypatch):
    early, late = rankwise.Loader(clips, batch_size=4), rankwise.Loader(clips, batch_size=4)
    assert len(early) == 6
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert ids(late) == ids(rankwise.Loader(clips, batch_size=4, rank=1, world_size=2)) and len(late) == 3
    with pytest.raises(errors.RankwiseError, match="rank 0 of 1, and the process is now rank 1 of 2"):
        iter(early)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("persistent", [False, True])
def test_workers_that_run_ahead_move_nothing(clips, persistent):
    def make(**keys):
        return rankwise.Loader(clips, batch_size=8, micro_batches=2, **keys)

    plain, loader = make(), make(device="meta")
    first, second = ([batch["id"] for batch in plain] for _ in range(2))
    batches = DataLoader(loader, None, num_workers=1, prefetch_factor=8, persistent_workers=persistent)

    def take(count=None):
        return [batch["id"] for batch in itertools.islice(batches, count)]

    assert take(5) == first[:5] and (loader.state_dict()["step"], loader.state_dict()["micro_batch"]) == (2, 1)
    assert take(3) == first[:3]
    loader.load_state_dict(loader.state_dict())
    assert next(iter(batches))["audio"].is_meta and take() == first[3:] and loader.epoch == 1

    early = iter(batches)
    loader.set_epoch(0)
    assert next(early)["id"] == first[0]
    loader.sampler.set_epoch(1)
    with pytest.raises(errors.RankwiseError, match="ended by a later"):
        next(early)
    assert take() == second


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("workers", [0, 1])
def test_a_dataloaders_errors_reach_the_trainer(clips, workers):
    with pytest.raises(errors.InvalidArgumentError, match="batch_size=None"):
        iter(DataLoader(rankwise.Loader(clips, batch_size=4), num_workers=workers))
    with pytest.raises(FileNotFoundError, match="absent.tsv"):
        iter(DataLoader(rankwise.Loader("absent.tsv", batch_size=4), None, num_workers=workers))

    expected, calls = ids(rankwise.Loader(clips, batch_size=4)), itertools.count()
    loader = rankwise.Loader(clips, batch_size=4, transform=lambda batch: None if next(calls) == 1 else batch)
    batches = iter(DataLoader(loader, None, num_workers=workers))
    next(batches)
    with pytest.raises(errors.InvalidArgumentError, match="returned None"):
        next(batches)
    assert loader.state_dict()["step"] == 1 and ids(batches) == expected[1:] and loader.epoch == 1


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("options", [{}, {"num_workers": 1}, {"num_workers": 2, "persistent_workers": True}])
def test_a_batch_that_a_collate_fn_refuses_is_counted(clips, options):
    plain, calls = rankwise.Loader(clips, batch_size=2), itertools.count()
    epochs = [ids(plain), ids(plain)]

    def collate(batch):
        if batch["id"] in (epochs[0][3], epochs[1][-1]):
            raise KeyError
        return batch

    # The transform's failure loses no batch, so it must not be counted.
    loader = rankwise.Loader(clips, batch_size=2, transform=lambda batch: None if next(calls) == 2 else batch)
    batches = DataLoader(loader, None, collate_fn=collate, **options)
    for epoch, expected in enumerate([epochs[0][:3] + epochs[0][4:], epochs[1][:-1]], 1):
        found, loop = [], iter(batches)
        while True:
            try:
                found.append(next(loop)["id"])
            except (KeyError, errors.InvalidArgumentError):
                continue
            except StopIteration:
                break
        assert (found, loader.epoch, loader.state_dict()["step"]) == (expected, epoch, 0)


def test_a_copy_goes_on_from_where_the_loader_stood(clips, monkeypatch):
    loader = rankwise.Loader(clips, batch_size=4)
    loader.set_epoch(3)
    at_top, batches = pickle.dumps(loader), iter(loader)
    next(batches), next(batches)
    assert ids(copy.deepcopy(loader)) == ids(batches)

    # As when a trainer is spawned: the copy's steps are sized for its own job.
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert pickle.loads(at_top).epoch == 3 and len(pickle.loads(at_top)) == 3


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="one core cannot be shared out")
def test_a_subgroup_leaves_cores_for_the_hosts_other_ranks(clips, monkeypatch):
    def threads():
        before = set(os.listdir("/proc/self/task"))
        batches = iter(rankwise.Loader(clips, batch_size=4))
        next(batches)
        return len(set(os.listdir("/proc/self/task")) - before)

    # A group that has only this rank on the host, as a data-parallel one does across tensor-parallel hosts.
    group = _native.Group.connect(0, 1, GlooWire(0, 1, torch.distributed.HashStore()), False)
    monkeypatch.setattr(_group, "current", lambda _: group)
    monkeypatch.setattr(_group, "place", lambda: (0, 1))
    alone, ranks = threads(), str(len(os.sched_getaffinity(0)))
    for name, value in {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": ranks}.items():
        monkeypatch.setenv(name, value)
    assert threads() == 1 < alone


def test_copies_to_a_gpu_are_made_ahead_and_waited_for_in_order(clips, monkeypatch):
    """CUDA's calls are stood in for, so this shows only their order, threads and streams."""
    calls, streams, copied = [], threading.local(), threading.Semaphore(0)

    def note(call, result=None):
        calls.append((call, threading.current_thread() is threading.main_thread(), getattr(streams, "now", None)))
        return result

    class Stream:
        def __init__(self, name):
            self.name = name

        def record_event(self):
            event = note("record", sum(call[0] == "record" for call in calls))
            copied.release()
            return event

        def wait_event(self, event):
            note(f"{self.name} waits for {event}")

    @contextlib.contextmanager
    def use(stream):
        streams.now = stream.name
        yield
        streams.now = None

    monkeypatch.setattr(_ahead, "_stream_for", lambda device: Stream("own"))
    monkeypatch.setattr(torch.cuda, "stream", use)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: Stream("trainer's"))
    monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: note("pin", tensor))
    monkeypatch.setattr(
        torch.Tensor, "to", lambda own, _, non_blocking=False: note("copy", own) if non_blocking else own
    )
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda tensor, stream: note(f"kept for {stream.name}"))

    batches = iter(rankwise.Loader(clips, batch_size=4, transform=lambda batch: batch["audio"], device="cuda:0"))
    next(batches)
    assert copied.acquire(timeout=60) and copied.acquire(timeout=60)
    assert [call for call in calls if not call[1]] == [(name, False, "own") for name in ("pin", "copy", "record")] * 2
    assert [name for name, is_trainers, _ in calls if is_trainers] == ["trainer's waits for 0", "kept for trainer's"]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_batches_reach_a_gpu_unchanged(clips):
    pairs = zip(*(rankwise.Loader(clips, batch_size=4, device=device) for device in ("cuda", None)), strict=True)
    assert all(sent["audio"].is_cuda and torch.equal(sent["audio"].cpu(), kept["audio"]) for sent, kept in pairs)
