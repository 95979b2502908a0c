"""The corpus through Lhotse, and through a plain DataLoader with torchaudio's features.

Each clip gets a file of its own. Neither tokenises, so both do less than rankwise. Each function returns what gives
the frames of each batch.
"""

import csv
import random
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import soundfile
import torch
from torch.utils.data import DataLoader
from torchaudio.compliance import kaldi

from peers.general import write_cuts

Frames = Callable[[], Iterable[int]]
LONGEST_SECONDS = 15


def unpack(corpus: Path, codec: str, folder: Path) -> list[Path]:
    folder.mkdir()
    clips = []
    for manifest in sorted(corpus.glob(f"manifests/*-{codec}.tsv")):
        for row in csv.DictReader(manifest.read_text().splitlines(), delimiter="\t", quoting=csv.QUOTE_NONE):
            name, offset, length = row["audio"].split(":")
            with (corpus / "audio" / name).open("rb") as archive:
                archive.seek(int(offset))
                (clip := folder / f"{row['id']}.{codec}").write_bytes(archive.read(int(length)))
            if soundfile.info(clip).duration <= LONGEST_SECONDS:
                clips.append(clip)
    random.Random(0).shuffle(clips)
    return clips


def _features(clip: Path) -> torch.Tensor:
    features: torch.Tensor = kaldi.fbank(
        32768 * torch.from_numpy(soundfile.read(clip, dtype="float32")[0])[None], num_mel_bins=80
    )
    return (features - features.mean(0)) / features.std(0)


def _batch(clips: list[Path]) -> tuple[torch.Tensor, int]:
    rows = list(map(_features, clips))
    return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True), sum(map(len, rows))


def torchaudio(clips: Any, workers: int) -> Frames:
    return lambda: (frames for _, frames in DataLoader(clips, 16, num_workers=workers, collate_fn=_batch))


def lhotse(clips: list[Path], workers: int) -> Frames:
    from lhotse import CutSet, Fbank, FbankConfig
    from lhotse.dataset import DynamicBucketingSampler, K2SpeechRecognitionDataset, OnTheFlyFeatures
    from lhotse.dataset.sampling.dynamic_bucketing import estimate_duration_buckets

    manifest = write_cuts(clips)
    bins = estimate_duration_buckets(CutSet.from_jsonl_lazy(manifest), 10)

    def frames() -> Iterable[int]:
        dataset = K2SpeechRecognitionDataset(input_strategy=OnTheFlyFeatures(Fbank(FbankConfig(num_filters=80))))
        sampler = DynamicBucketingSampler(CutSet.from_jsonl_lazy(manifest), max_duration=200, duration_bins=bins)
        loader = DataLoader(dataset, None, sampler=sampler, num_workers=workers)
        return (int(batch["supervisions"]["num_frames"].sum()) for batch in loader)

    return frames
