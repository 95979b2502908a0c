"""Ctrl-C, threads, forks and memory."""

import contextlib
import os
import signal
import threading
import time
from pathlib import Path

import pytest
import torch

from launchers import in_fork, on_ranks
from rankwise import cache, utils
from test_cache import write
from test_speech import ids, load


def workers():
    found = set()
    for task in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):  # it has just ended
            if (task / "comm").read_text().removeprefix("rankwise-").strip().isdigit():
                found.add(task.name)
    return found


def wait_for_workers(count, beside):
    deadline = time.monotonic() + 60
    while len(workers() - beside) != count:
        assert time.monotonic() < deadline
        time.sleep(0.01)


def cached_loader(**options):
    loader = cache.CachedBatchLoader("cache", 6, **options)
    loader.start_epoch(1)
    return loader


def interrupt_stuck_loaders(corpus):
    """A pipe that nobody writes to is as stuck as a dead file server."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    write(cache, "cache", steps=1)
    os.mkfifo("cache/00001/000001.zip")
    os.mkfifo("stuck.wav")
    Path("stuck.tsv").write_text(
        f"audio\traw_tgt_text\ttgt_text\ttgt_lang\tduration\n{Path.cwd()}/stuck.wav\tone\t1\teng\t1\n"
    )
    speech, states = load(Path(corpus), manifest_list=str(Path.cwd() / "stuck")), []
    signal.signal(signal.SIGUSR1, lambda *_: states.append(speech.state_dict()["step"]))
    for batches in cached_loader(), speech.iterate_batches():
        threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGUSR1]).start()
        threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            list(batches)
    assert states == [0, 0]


def test_ctrl_c_stops_a_waiting_loader(corpus):
    on_ranks("alone", interrupt_stuck_loaders, str(corpus))


def test_a_dropped_iterator_frees_its_threads(corpus):
    write(cache, "cache")
    speech, before = load(corpus, num_threads=3), workers()
    for batches in iter(cached_loader(num_workers=3)), speech.iterate_batches():
        next(batches)
        wait_for_workers(3, before)
        batches.close()
        wait_for_workers(0, before)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_all_that_was_in_use_works_in_a_forked_worker(corpus):
    write(cache, "cache")
    embeddings = cache.EmbeddingCache("embeddings", "cpu", lambda *_: torch.ones(1), memory_bytes=0)
    speech, cached, probs = load(corpus).iterate_batches(), iter(cached_loader()), torch.rand(64, 50_000)

    def use(key):
        drawn = utils.multinomial(probs, 1, seed=0).tolist()
        return (
            ids([next(speech)]),
            next(cached)[0].tolist(),
            embeddings.get_embed_from_cache([key], None).tolist(),
            drawn,
        )

    use("a")
    worker = torch.utils.data.DataLoader(
        ["b"], None, num_workers=1, collate_fn=use, timeout=60, multiprocessing_context="fork"
    )
    assert list(worker) == [use("b")]


def test_loaders_say_where_their_time_went(corpus):
    write(cache, "cache")
    speech, cached = load(corpus), cached_loader()
    assert list(speech.iterate_batches()) and list(cached)
    assert speech.timings().keys() == cached.timings().keys()
    assert [stage for stage, seconds in speech.timings().items() if seconds == 0] == ["retries"]
    assert [stage for stage, seconds in cached.timings().items() if seconds == 0] == ["features", "retries"]


def ten_epochs(corpus):
    write(cache, "cache", steps=300)
    speech, cached, resident = load(Path(corpus)), cached_loader(num_workers=2), []
    for _ in range(12):
        assert sum(1 for _ in speech.iterate_batches()) > 10 and sum(1 for _ in cached) == 300
        speech.reset()
        resident.append(int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE"))
    # An epoch hands over 13 MB of features and 1,800 objects.
    assert resident[-1] - resident[1] < 15e6, resident


def test_memory_stays_level(corpus):
    in_fork(ten_epochs, str(corpus))
