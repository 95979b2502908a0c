"""Features and loading, against fairseq2, SeamlessM4T's loader, Lhotse and torchaudio."""

import io
import os
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import soundfile
import torch

from measure import Peer, Side, Workload, in_python, in_rust
from peers import loaders
from peers.sources import MissingSourceError
from rankwise.speech import DataLoadingConfig, UnityDataLoader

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

    ours = in_rust("fbank", scratch / "clips.pt")
    yield Workload("Filterbanks of one hour on one core, in Rust", ours, [Peer("fairseq2", in_python(theirs), 3)])


def until_done(batches: loaders.Frames) -> Side:
    """From making the loader to the batch that completes the frames."""

    def run() -> None:
        left, counts = FRAMES, iter(batches())
        while left > 0:
            left -= next(counts)

    return in_python(run)


def frames_of(make_loader: Callable[[], Any]) -> loaders.Frames:
    return lambda: (int(batch.speech_to_text.src_lengths.sum()) for batch in make_loader().iterate_batches())


def our_loader(recipe: Path) -> UnityDataLoader:
    return UnityDataLoader(DataLoadingConfig.from_recipe(recipe), float_dtype=torch.float32)


def load(corpus: Path, scratch: Path) -> Iterator[Workload]:
    for name, codec, target in (("WAV", "wav", 4), ("FLAC", "flac", 2.5), ("Vorbis", "ogg", 2.5)):
        recipe, peers = corpus / f"{codec}.yaml", []
        try:
            from peers import unity

            # Its prefetch thread would run on into the next side's turn; five threads is its fastest setting.
            theirs = partial(unity.load, recipe, num_threads=5, prefech_batches=None)
            peers.append(Peer("SeamlessM4T", until_done(frames_of(theirs)), target))
        except MissingSourceError as error:
            print(f"SeamlessM4T: skipped; {error}")
        clips, workers = loaders.unpack(corpus, codec, scratch / codec), len(os.sched_getaffinity(0))
        peers.append(Peer("Lhotse", until_done(loaders.lhotse(clips, workers))))
        peers.append(Peer("torchaudio", until_done(loaders.torchaudio(clips, workers))))
        yield Workload(f"Load 2.5 hours of {name}", until_done(frames_of(partial(our_loader, recipe))), peers, runs=3)


def ranks(corpus: Path, scratch: Path) -> Iterator[Workload]:
    one, two = (in_rust("epoch", corpus / "flac.yaml", ranks=count) for count in (1, 2))
    yield Workload("Load FLAC on 2 ranks of one thread, in Rust", two, [Peer("one such rank", one, 1.8)], runs=9)
