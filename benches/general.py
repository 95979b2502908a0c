"""`Loader` against Lhotse and Hugging Face datasets; and what it pays for spans and for tars."""

import json
import os
import random
import subprocess
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from measure import Figure, Peer, Side, Workload, in_python
from peers import general, loaders
from peers.general import BATCH_ROWS, BATCH_SECONDS, RATE
from rankwise import Loader

LEAD = 5
SPANS, SPAN_SECONDS, HOUR = 240, 5, 3600
ENCODERS = {"FLAC": ("flac", []), "Opus": ("opus", ["-b:a", "32k"]), "MP3": ("mp3", ["-q:a", "4"])}


def timed_epoch(epoch: general.Epoch, rows: int) -> Side:
    def run() -> None:
        if (found := sum(map(len, epoch()))) != rows:
            raise AssertionError(f"an epoch gave {found} of {rows} rows")

    return in_python(run)


def ours(data: Path, output: object, **settings: Any) -> general.Epoch:
    settings.setdefault("outputs", {"input": output, "text": "column"})
    return lambda: (batch["input"] for batch in Loader(data, index_dir=data.with_name("index"), **settings))


def loader(corpus: Path, scratch: Path) -> Iterator[Workload]:
    cores = len(os.sched_getaffinity(0))
    for codec in "wav", "flac":
        every = loaders.unpack(corpus, codec, scratch / codec)
        for name, output, lhotse, size, clips in (
            ("Waveforms", "waveform", general.lhotse_waveforms, {"batch_seconds": BATCH_SECONDS}, every),
            # Fewer, since datasets takes over 10 ms for each.
            ("Whisper's features", "whisper", general.lhotse_whisper, {"batch_size": BATCH_ROWS}, every[:400]),
        ):
            cuts = general.write_cuts(clips)
            epochs = [("Lhotse", lhotse(cuts, workers)) for workers in (0, cores)]
            for workers, own_decoder in (cores, True), (cores, False), (0, False):
                epochs.append(("datasets", general.datasets(clips, workers, output == "whisper", own_decoder)))
            peers = [Peer(peer, timed_epoch(epoch, len(clips)), LEAD) for peer, epoch in epochs]
            side = timed_epoch(ours(cuts, output, **size), len(clips))
            yield Workload(f"{name} of {len(clips):,} {codec.upper()} clips", side, peers, runs=3)


def write_rows(path: Path, rows: list[dict[str, Any]]) -> Path:
    path.write_text("".join(json.dumps(row | {"text": "speech"}) + "\n" for row in rows))
    return path


def after_touching(recording: Path, side: Side) -> Side:
    """A process keeps an MP3's seek points until the file changes, and each run should pay for finding them."""

    def run() -> float:
        recording.touch()
        return side()

    return run


def spans(corpus: Path, scratch: Path) -> Iterator[Workload]:
    clips = loaders.unpack(corpus, "wav", scratch / "wav")
    hour = np.concatenate([soundfile.read(clip, dtype="int16")[0] for clip in clips])[: HOUR * RATE]
    soundfile.write(source := scratch / "hour.wav", hour, RATE)
    starts = random.Random(0).sample(range(0, HOUR, SPAN_SECONDS), SPANS)
    for name, (extension, options) in ENCODERS.items():
        ffmpeg, recording = ["ffmpeg", "-nostdin", "-v", "error"], source.with_suffix(f".{extension}")
        subprocess.run([*ffmpeg, "-i", str(source), *options, str(recording)], check=True)
        files, inputs, outputs = [], list[str](), list[str]()
        for number, start in enumerate(starts):
            files.append({"audio": f"{start}.{extension}"})
            inputs += ["-ss", str(start), "-t", str(SPAN_SECONDS), "-i", str(source)]
            outputs += ["-map", str(number), *options, files[-1]["audio"]]
        subprocess.run([*ffmpeg, *inputs, *outputs], cwd=scratch, check=True)
        parts = [{"audio_filepath": recording.name, "offset": start, "duration": SPAN_SECONDS} for start in starts]
        of_parts, of_files = (
            timed_epoch(ours(write_rows(scratch / manifest, rows), "waveform", batch_size=16, num_threads=1), SPANS)
            for manifest, rows in ((f"spans-{extension}.jsonl", parts), (f"files-{extension}.jsonl", list(files)))
        )
        work = f"{SPANS} spans of {SPAN_SECONDS} s from an hour's {name}"
        yield Workload(work, after_touching(recording, of_parts), [Peer("a file for each", of_files, 0.5)])


def bytes_read() -> int:
    return int(Path("/proc/self/io").read_text().split()[1])


def tars(corpus: Path, scratch: Path) -> Iterator[Figure]:
    for codec in "wav", "flac":
        with tarfile.open(shard := scratch / f"{codec}.tar", "w") as archive:
            for clip in loaders.unpack(corpus, codec, scratch / codec):
                archive.add(clip, clip.name)
        fresh, before = Loader(shard, batch_size=1, index_dir=scratch / "index"), bytes_read()
        len(fresh)
        share = (bytes_read() - before) / shard.stat().st_size
        yield Figure(f"A tar of {codec.upper()}: bytes read to index it", f"{share:.1%}", "25%", share < 0.25)
