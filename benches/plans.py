"""Plan version 2: how full its batches are, and what it costs at scale."""

import json
import random
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile

from measure import Figure
from peers import loaders
from scale import memory, timed

BATCH_SECONDS, LONGEST_SECONDS, MANY_RANKS = 200, 30, 4096


def write_recipe(data: Path, batch_ranks: int) -> Path:
    section = {"data": data.name, "batch_seconds": BATCH_SECONDS, "batch_ranks": batch_ranks, "index_dir": "index"}
    (recipe := data.with_suffix(".yaml")).write_text(json.dumps({"train_data": section}))
    return recipe


def write_spans(folder: Path, rows: int) -> Path:
    """Log-normal lengths of 1 to 30 s, which are all spans of one recording."""
    soundfile.write(folder / "long.wav", np.zeros(LONGEST_SECONDS * 16_000, np.int16), 16_000)
    rng = random.Random(0)
    lengths = filter(lambda seconds: 1 <= seconds <= LONGEST_SECONDS, iter(lambda: rng.lognormvariate(1.9, 0.6), None))
    with (manifest := folder / f"{rows}.tsv").open("w") as out:
        out.write("audio_filepath\toffset\tduration\ttext\n")
        out.writelines(
            f"long.wav\t0\t{seconds:.3f}\tspeech\n" for _, seconds in zip(range(rows), lengths, strict=False)
        )
    return manifest


def fullness(name: str, data: Path, batch_ranks: int, most_padding: float) -> Iterator[Figure]:
    command = [sys.executable, "-m", "rankwise", "inspect", "--json", str(write_recipe(data, batch_ranks))]
    report = json.loads(subprocess.check_output(command))
    used = report["total"]["hours_kept"] * 3600 / (report["steps"] * batch_ranks * BATCH_SECONDS)
    padding = report["audio_padding"]
    yield Figure(f"{name}: share of the budget that is audio", f"{used:.1%}", "at least 90%", used >= 0.9)
    yield Figure(f"{name}: padding", f"{padding:.1%}", f"{most_padding:.0%}", padding < most_padding)


def plans(corpus: Path, scratch: Path) -> Iterator[Figure]:
    loaders.unpack(corpus, "wav", scratch / "wav")
    yield from fullness("The speech corpus", scratch / "wav", 1, 0.04)
    yield from fullness("1,000,000 rows on 8 ranks", write_spans(scratch, 10**6), 8, 0.02)

    recipe, size = write_recipe(write_spans(scratch, 10**7), MANY_RANKS), f"10,000,000 rows on {MANY_RANKS:,} ranks"
    timed("one-rank", recipe, MANY_RANKS)  # builds the index
    opening, length, resuming, own_bytes, step, _ = timed("one-rank", recipe, MANY_RANKS)
    yield Figure(f"{size}: open the index and list the bands", f"{opening:.2f} s")
    for name, seconds in ("a new epoch's `len`", length), ("resume at 99%", resuming), ("then the first batch", step):
        yield Figure(f"{size}: {name}", f"{1e3 * seconds:.2f} ms", "50 ms", seconds < 0.05)
    yield memory(f"{size}: memory beside the index", own_bytes)

    for count in 1_000, 20_000:
        (folder := scratch / f"manifests-{count}").mkdir()
        for number in range(count):
            (folder / f"{number}.tsv").write_text("audio\tduration\n../long.wav\t30\n")
        section = {"data": f"{folder.name}/*.tsv", "batch_size": 1, "index_dir": "index"}
        (recipe := folder.with_suffix(".yaml")).write_text(json.dumps({"train_data": section}))
        timed("one-rank", recipe, 1)
        yield Figure(f"{count:,} manifests: open their indexes", f"{timed('one-rank', recipe, 1)[0]:.2f} s")
