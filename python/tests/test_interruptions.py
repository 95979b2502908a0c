"""Both loaders, when something comes between their batches."""

import itertools
import sys
import threading
from pathlib import Path

import pytest

import rankwise
from test_loader import write_clips
from test_speech import load


class General:
    def __init__(self, corpus, **keys):
        self.loader = rankwise.Loader(write_clips("clips", 6), batch_size=2, num_threads=1, **keys)

    def start(self):
        self.loader.set_epoch(0)
        self.batches = iter(self.loader)

    def rest(self):
        for batch in self.batches:
            yield batch["id"]


class Unity:
    def __init__(self, corpus):
        self.loader = load(corpus, section="eval_data", manifest_list="eval-eng", fixed_batch_size=4, num_threads=1)

    def start(self):
        self.loader.set_epoch(1)

    def rest(self):
        for batch in self.loader.iterate_batches():
            yield batch.row_ids


FRONTS = {"Loader": General, "transform": lambda corpus: General(corpus, transform=dict), "Unity": Unity}


def interrupt_after(calls):
    """Python raises a signal's exception when a compiled function returns, which may be after its work is done."""
    package, returns = str(Path(rankwise.__file__).parent), itertools.count()

    def profile(frame, event, function):
        is_ours = event == "c_return" and frame.f_code.co_filename.startswith(package)
        if is_ours and function.__name__ != "stop_threads" and next(returns) == calls:
            raise KeyboardInterrupt

    sys.setprofile(profile)


@pytest.mark.parametrize("front", FRONTS)
def test_ctrl_c_at_any_moment_skips_no_step(front, corpus):
    front = FRONTS[front](corpus)
    front.start()
    expected = list(front.rest())
    for calls in itertools.count():
        front.start()
        found = []
        try:
            interrupt_after(calls)
            for rows in front.rest():
                found.append(rows)
        except KeyboardInterrupt:
            assert front.loader.state_dict()["step"] in ([len(found)] if found != expected else [0, len(found)])
            assert found + list(front.rest()) == expected
        else:
            break
        finally:
            sys.setprofile(None)
    assert calls > 3 * len(expected)


@pytest.mark.parametrize("front", FRONTS)
def test_a_logging_thread_can_look_at_a_busy_loader(front, corpus):
    front, seen, done = FRONTS[front](corpus), [], threading.Event()
    loader = front.loader

    def log():
        while not done.is_set():
            seen.append((loader.row_counts()["kept"], len(loader.skipped_rows()), len(loader.timings())))
            loader.state_dict()

    thread = threading.Thread(target=log)
    thread.start()
    for _ in range(10):
        front.start()
        list(front.rest())
    was_alive = thread.is_alive()
    done.set()
    thread.join()
    assert was_alive and len(set(seen)) == 1
