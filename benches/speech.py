"""Features and loading, against fairseq2 and SeamlessM4T's loader."""

import io
import zipfile
from collections.abc import Iterator
from pathlib import Path

import soundfile
import torch

from measure import OURS, Workload, in_python, in_rust

FRAMES = 900_000  # 2.5 hours


def fbank(corpus: Path, scratch: Path) -> Iterator[Workload]:
    from fairseq2.data.audio import WaveformToFbankConverter

    with zipfile.ZipFile(corpus / "audio/en-fr-wav.zip") as archive:
        files = [io.BytesIO(archive.read(name)) for name in archive.namelist()]
    clips = [torch.from_numpy(soundfile.read(file, dtype="float32", always_2d=True)[0]) for file in files]
    torch.save(clips, scratch / "clips.pt")
    convert = WaveformToFbankConverter(waveform_scale=32768, channel_last=True, standardize=True)

    def theirs() -> None:
        torch.set_num_threads(1)
        for clip in clips:
            convert({"waveform": clip, "sample_rate": 16_000.0})

    sides = {"fairseq2": in_python(theirs), OURS: in_rust("fbank", scratch / "clips.pt")}
    yield Workload("fbank of one hour, one core", 2, sides)


def load(corpus: Path, scratch: Path) -> Iterator[Workload]:
    from peers import unity

    for codec, target in (("wav", 3), ("flac", 1), ("ogg", 1)):
        recipe = corpus / f"{codec}.yaml"

        def theirs(recipe: Path = recipe) -> None:
            # Its prefetch thread would run on into the other side's turn; five threads is its fastest setting.
            batches, frames = unity.load(recipe, num_threads=5, prefech_batches=None).iterate_batches(), 0
            while frames < FRAMES:
                frames += int(next(batches).speech_to_text.src_lengths.sum())

        sides = {"SeamlessM4T": in_python(theirs), OURS: in_rust("load", recipe, FRAMES)}
        yield Workload(f"load 2.5 hours of {codec}", target, sides, runs=3)
