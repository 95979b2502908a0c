"""AudioCraft's own writer and loader."""

from pathlib import Path

import torch

from torch_files import Info, Span, assert_same
from upstream import audiocraft

cache = audiocraft("cache")


def read(folder, batch_size):
    loader = cache.CachedBatchLoader(Path(folder), batch_size, num_workers=1)
    loader.start_epoch(1)
    return list(loader)


def write():
    writer = cache.CachedBatchWriter(Path("theirs"))
    writer.start_epoch(1)
    for step in range(3):
        pairs = torch.tensor([[step, place] for place in range(12)])
        infos = [Info("тёплый", torch.randint(2048, (9, 4)).T.short(), Span(place, 0.5)) for place in range(12)]
        writer.save(pairs, [f"item {place}" for place in range(12)], infos)


def check_copy():
    copy = read("copy", 12)
    assert len(copy) == 3
    assert_same(copy, read("theirs", 12))


def check_speech():
    items = [item for (column,) in read("cache", 4) for item in column]
    assert [item["id"] for item in items] == [f"a{row}" for row in range(8)]
    assert list(items[5]) == ["id", "error"]
    assert (items[0]["fbank"].dtype, items[0]["fbank"].shape) == (torch.float16, (3, 80))
    assert (items[0]["text_tokens"].tolist(), items[0]["unit_tokens"].tolist()) == ([2, 24, 6, 2], [2, 40, 4, 2])
