"""rankwise alone, at one and at ten times a large job's size."""

import json
import os
import random
import subprocess
from collections.abc import Iterator
from pathlib import Path

from measure import Figure

WORDS = "zero one two three four five six seven eight nine".split()  # noqa: SIM905
TOKENIZER = Path(__file__).parents[1] / "tests/stored/speech-1/spm.model"


def timed(*arguments: object) -> list[float]:
    """The numbers that a workload of timed.rs prints."""
    return [
        float(word) for word in subprocess.check_output([os.environ["RANKWISE_TIMED"], *map(str, arguments)]).split()
    ]


def write_recipe(folder: Path, rows: int) -> Path:
    """Rows of 5 to 25 words and 20 to 100 units, which all name one clip."""
    rng, manifest = random.Random(0), folder / f"{rows}.tsv"
    tails = [
        f"{' '.join(rng.choices(WORDS, k=rng.randint(5, 25)))}\t"
        f"{' '.join(map(str, rng.choices(range(1000), k=rng.randint(20, 100))))}\teng\t{rng.uniform(1, 14):.2f}\n"
        for _ in range(10_000)
    ]
    with manifest.open("w") as out:
        out.write("id\taudio\traw_tgt_text\ttgt_text\ttgt_lang\tduration\n")
        for first in range(0, rows, len(tails)):
            out.writelines(f"row-{row}\tpcm.wav\t{tail}" for row, tail in enumerate(tails, first))
    section = {
        "manifest_list": manifest.name,
        "audio": {"audio_root_dir": str(TOKENIZER.parents[1] / "clips")},
        "text_tokenization": {"spm_path": str(TOKENIZER), "langtoks": ["eng"]},
        "unit_tokenization": {"num_units": 1000, "langtoks": ["eng"]},
        "max_frames_per_batch": 20_000,
        "shuffle_window": 0,
        "batch_ranks": 8,
        "num_threads": 2,
        "index_dir": "index",
    }
    recipe = manifest.with_suffix(".yaml")
    recipe.write_text(json.dumps({"train_data": section}))
    return recipe


def memory(name: str, own_bytes: float) -> Figure:
    return Figure(name, f"{own_bytes / 1e6:.0f} MB", "200 MB", own_bytes < 200e6)


def scale(corpus: Path, scratch: Path) -> Iterator[Figure]:
    for rows in 10**6, 10**7:
        recipe = write_recipe(scratch, rows)
        (indexing, _), (opening, _) = timed("open", recipe), timed("open", recipe)
        own_bytes, resuming, _ = timed("resume", recipe)
        rate, size = rows / indexing / 2, f"{rows:,} rows"
        yield Figure(f"{size}: indexed, a second and core", f"{rate:,.0f}", "at least 50,000", rate >= 50_000)
        yield Figure(f"{size}: open the index", f"{opening:.3f} s", "1 s", opening < 1)
        yield Figure(f"{size}: resume at 99%", f"{resuming:.2f} s", "2 s", resuming < 2)
        yield memory(f"{size}: memory beside the index", own_bytes)
    for files in 2_000, 20_000:
        own_bytes, seconds, _ = timed("replay-files", scratch / f"cache-{files}", files)
        yield Figure(f"An epoch of {files:,} files: replay", f"{seconds:.2f} s")
        yield memory(f"An epoch of {files:,} files: memory", own_bytes)
