"""The caches against AudioCraft's own classes."""

import copy
import inspect
import os
from pathlib import Path

import pytest
import torch

from rankwise import cache, errors
from torch_files import Info, Span, assert_same
from upstream import audiocraft

theirs = audiocraft("cache")


def write(module, folder, steps=3):
    torch.manual_seed(0)
    writer = module.CachedBatchWriter(Path(folder))
    writer.start_epoch(1)
    for _ in range(steps):
        infos = [Info("тёплый", torch.randint(2048, (9, 4)).T.short(), Span(place, 0.5)) for place in range(6)]
        writer.save(torch.randn(6, 2), [torch.rand(3) > 0.5 for _ in infos], infos, range(6))
    return writer


def read(module, folder, batch_size, **options):
    loader = module.CachedBatchLoader(Path(folder), batch_size, **options)
    loader.start_epoch(1)
    return [list(batch) for batch in loader]


def assert_same_names(ours, upstream):
    """Ours may add keyword arguments, and nothing else."""
    for name, member in vars(upstream).items():
        if name.startswith("_") and name not in ("__init__", "__len__", "__iter__"):
            continue
        if getattr(member, "__module__", None) != getattr(upstream, "__module__", upstream.__name__):
            continue
        if inspect.isclass(member):
            assert_same_names(getattr(ours, name), member)
        else:
            kept, wanted = (inspect.signature(f).parameters.values() for f in (getattr(ours, name), member))
            wanted = [(each.name, each.default) for each in wanted]
            assert [(each.name, each.default) for each in kept][: len(wanted)] == wanted, name


def test_every_name_and_signature_is_kept():
    assert_same_names(cache, theirs)


@pytest.mark.parametrize("batch_size", [6, 4])
def test_each_reads_the_others_batches(batch_size):
    write(theirs, "theirs")
    write(cache, "ours")
    expected = read(theirs, "theirs", batch_size)
    assert len(expected) == 3
    for module, folder in (cache, "theirs"), (cache, "ours"), (theirs, "ours"):
        assert_same(read(module, folder, batch_size), expected)


def test_a_loader_has_a_length_resumes_and_needs_no_group():
    write(cache, "cache")
    loader = cache.CachedBatchLoader(Path("cache"), None, num_workers=0, rank=1, world_size=3)
    assert len(loader) == 3
    with pytest.raises(AssertionError, match="start_epoch"):
        iter(loader)
    loader.start_epoch(1, step=1)
    assert [(batch.step, batch[3]) for batch in loader] == [(1, (2, 3)), (2, (2, 3))]


def test_faults_are_errors_of_upstreams_types():
    writer = write(cache, "cache")
    with pytest.raises(RuntimeError, match="holds 6 items"):
        read(cache, "cache", 7)
    with pytest.raises(errors.MismatchError, match="column 1"):
        writer.save([1, 2], [1])
    damaged = bytearray(Path("cache/00001/000001.zip").read_bytes())
    damaged[200] ^= 1
    Path("cache/00001/000001.zip").write_bytes(damaged)
    with pytest.raises(errors.BadFileError, match="000001.zip"):
        read(cache, "cache", 6)


def test_embeddings_are_audiocrafts_and_each_item_gets_its_own_chunk():
    computed = []

    def compute(path, x, idx):
        computed.append(path)
        return torch.arange(6.0).reshape(3, 2) + len(str(path))

    def extract(whole, x, idx):
        return whole.mul_(2)[x[idx]]

    paths = [Path("songs/été.mp3"), "b"]
    ours = cache.EmbeddingCache("ours", "cpu", compute, extract)
    for _ in range(2):
        ours.populate_embed_cache([*paths, "b"], None)
        assert ours.get_embed_from_cache([*paths, "b"], [0, 0, 2]).tolist() == [[26, 28], [2, 4], [10, 12]]
    assert computed == paths

    expected = theirs.EmbeddingCache("theirs", "cpu", compute).get_embed_from_cache(paths, None)
    for module, folder in (cache, "theirs"), (theirs, "ours"):
        warm = module.EmbeddingCache(folder, "cpu", None)
        warm.populate_embed_cache(paths, None)
        assert torch.equal(warm.get_embed_from_cache(paths, None), expected)
    assert copy.deepcopy(ours).get_embed_from_cache(["b"], [1]).tolist() == [[6, 8]]


def test_a_failed_save_is_logged_and_the_embedding_returned(caplog):
    embeddings = cache.EmbeddingCache("folder", "cpu", lambda *_: torch.ones(2))
    os.rmdir("folder")
    Path("folder").write_text("in the way")
    assert embeddings.get_embed_from_cache(["a"], None).tolist() == [[1, 1]]
    assert "is not saved" in caplog.text
