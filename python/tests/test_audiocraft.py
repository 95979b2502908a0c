"""AudioCraft's own modules and launcher, with rankwise put in place. `launch/musicgen` runs its whole solver."""

import importlib.util
import json
import os
import shutil
import sys
from pathlib import Path
from types import ModuleType

import pytest
import torch

import rankwise
from launchers import on_ranks, run
from rankwise import cache, errors, utils

TRAINER = """
import argparse

import dora
import flashy
import rankwise.cache, rankwise.distrib, rankwise.utils
import torch

from .utils import utils
from .utils.cache import CachedBatchWriter


@dora.argparse_main(argparse.ArgumentParser(), dir="outputs")
def main():
    assert (CachedBatchWriter, utils.collate) == (rankwise.cache.CachedBatchWriter, rankwise.utils.collate)
    assert flashy.adversarial.distrib.eager_sync_model is rankwise.distrib.eager_sync_model
    assert utils.a_forks_own([torch.ones(1)])[1] == 1
    flashy.distrib.init()
    assert flashy.solver.is_rank_zero() == (dora.distrib.get_distrib_spec().rank == 0)
    writer = CachedBatchWriter("cache")
    for epoch in 1, 2:
        writer.start_epoch(epoch)
        writer.save([flashy.distrib.rank()])
"""


def steps(folder, epoch=1):
    return json.loads(Path(f"{folder}/{epoch:05}/rankwise.json").read_text())["steps"]


def test_one_line_puts_rankwise_in_place_under_dora():
    # The rest of AudioCraft needs libraries that the tests do without.
    shutil.copytree(Path(importlib.util.find_spec("audiocraft").origin).with_name("utils"), "audiocraft/utils")
    with open("audiocraft/utils/utils.py", "a") as fork:
        fork.write("\na_forks_own = lambda tensors: collate(tensors, -1)\n")
    Path("audiocraft/__init__.py").write_text("import rankwise; rankwise.patch_audiocraft()\n")
    Path("audiocraft/train.py").write_text(TRAINER)
    run("alone", "-m", "dora", "run", "-d", "--ddp_workers", 2, GLOO_SOCKET_IFNAME="lo")
    assert "4 items in 2 files" in run("alone", "-m", "rankwise", "verify", "cache")
    assert steps("cache", 2) == 1, "the exit finishes an epoch that is as long as the one before"


def test_patching_too_late_is_an_error(monkeypatch):
    monkeypatch.setitem(sys.modules, "audiocraft.utils.utils", utils)
    with pytest.raises(errors.RankwiseError, match="before importing audiocraft"):
        rankwise.patch_audiocraft()


# The steps of each epoch that is written, and what the last one is then marked with.
ENDINGS = dict.fromkeys(["failure", "exception", "changed", "no-audiocraft"], ([2], None))
ENDINGS |= {"success": ([2], 2), "shorter": ([3, 2], None)}


def write_and_exit():
    """Each child ends through the interpreter's own exit, as a program does."""
    for ending, (lengths, _) in ENDINGS.items():
        if (child := os.fork()) != 0:
            os.waitpid(child, 0)
            continue
        if ending != "no-audiocraft":
            sys.modules["audiocraft"] = ModuleType("audiocraft")
        writer = cache.CachedBatchWriter(ending)
        for epoch, length in enumerate(lengths, 1):
            writer.start_epoch(epoch)
            for step in range(length):
                writer.save([step])
        if ending == "exception":
            raise ValueError
        if ending == "changed":
            os.remove("changed/00001/000001.zip")
        os.chdir("/")
        sys.exit(ending == "failure")


def test_an_exit_finishes_only_an_epoch_of_audiocrafts_that_looks_whole():
    on_ranks("alone", write_and_exit, COLLECT_AT_EXIT="1")
    for ending, (lengths, marked) in ENDINGS.items():
        assert steps(ending, len(lengths)) == marked, ending


@pytest.mark.parametrize("column", [{"a": 1}, {1}, "a", b"a"])
def test_what_has_no_entry_for_each_item_is_not_saved(column):
    writer = cache.CachedBatchWriter("cache")
    writer.start_epoch(1)
    with pytest.raises(errors.InvalidArgumentError, match=f"found a {type(column).__name__}"):
        writer.save(torch.ones(1), column)
    assert not Path("cache").exists()


def test_chords_by_frame():
    ids, changes = {"N": 0, "C": 1, "G": 2, "Am": 3}, [(0.1, "Am"), (1.0, "C"), (1.1, "Am"), (1.2, "G"), (2.0, "")]
    assert utils.construct_frame_chords(0, changes, ids, "G", 2.0, 2.9) == [2, 3, 1, 2, 0]
    assert utils.construct_frame_chords(3, changes, ids, None, 2.0, 1.0) == [2, 0]
    assert utils.construct_frame_chords(0, [], ids, None, 50, 0.04) == [0, 0]
