"""Caches 30 s stereo windows of an AudioCraft corpus, with their descriptions, as MusicGen's batches are cached.

torchrun --nproc-per-node 2 cache_music.py egs/music/data.jsonl cache --epochs 10
"""

import argparse
import json
from pathlib import Path
from typing import Any

import rankwise
from rankwise import distrib
from rankwise.cache import CachedBatchWriter

SECONDS = 30


def describe(batch: dict[str, Any]) -> dict[str, Any]:
    """AudioCraft keeps a song's description in a JSON file beside it. The loader runs this ahead of the step."""
    infos = [
        {"description": json.loads(Path(path).with_suffix(".json").read_bytes())["description"], "offset": offset}
        for path, offset in zip(batch["path"], batch["offset"].tolist(), strict=True)
    ]
    return batch | {"infos": infos}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("manifest", help="AudioCraft's data.jsonl or data.jsonl.gz")
    parser.add_argument("cache", help="the folder to write, which all ranks must share")
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--batch-size", type=int, default=4, help="windows for each rank")
    parser.add_argument("--sample-rate", type=int, default=32_000)
    arguments = parser.parse_args()

    distrib.init()
    loader = rankwise.Loader(
        arguments.manifest,
        outputs={"audio": "waveform", "path": "column"},
        sample_rate=arguments.sample_rate,
        channels=2,
        min_seconds=SECONDS,  # so that all windows have one length
        crop_seconds=SECONDS,
        crops="by_duration",
        batch_size=arguments.batch_size,
        transform=describe,
    )
    writer = CachedBatchWriter(arguments.cache)
    for epoch in range(1, arguments.epochs + 1):  # AudioCraft counts them from 1
        writer.start_epoch(epoch)
        for batch in loader:
            # A filler row is not stored. MusicGen would store the tokens that its codec makes of the audio.
            rows = 0 if batch["is_filler"].any() else len(batch["infos"])
            writer.save(batch["audio"][:rows], batch["infos"][:rows])
    writer.finish()
    if distrib.is_rank_zero():
        print(f"wrote {arguments.epochs} epochs of {len(loader)} steps to {arguments.cache}")


if __name__ == "__main__":
    main()
