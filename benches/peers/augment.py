"""icefall's recipe through Lhotse, and windows of music through AudioCraft. Each function returns an epoch."""

import importlib
import importlib.metadata
from collections.abc import Iterable
from pathlib import Path

import torch
from torch.utils.data import DataLoader

from peers.general import BATCH_SECONDS, Epoch
from peers.sources import stand_in

WINDOW_SECONDS, WINDOW_ROWS = 30, 4


def icefall(manifest: Path, noises: list[Path], workers: int) -> Epoch:
    """As its data module sets Lhotse up with `--on-the-fly-feats`, and MUSAN in windows of 10 s."""
    from lhotse import CutSet, Fbank, Recording
    from lhotse.dataset import (
        CutMix,
        DynamicBucketingSampler,
        K2SpeechRecognitionDataset,
        OnTheFlyFeatures,
        SpecAugment,
    )
    from lhotse.dataset.sampling.dynamic_bucketing import estimate_duration_buckets

    plain, copies = CutSet.from_file(manifest), manifest.with_name("copies.jsonl")
    (plain + plain.perturb_speed(0.9) + plain.perturb_speed(1.1)).to_eager().shuffle().to_file(copies)
    noise = CutSet.from_cuts(Recording.from_file(path).to_cut() for path in noises).cut_into_windows(10).to_eager()
    bins = estimate_duration_buckets(CutSet.from_jsonl_lazy(copies), 10)

    def epoch() -> Iterable[torch.Tensor]:
        dataset = K2SpeechRecognitionDataset(
            cut_transforms=[CutMix(noise, p=0.5, snr=(10, 20), preserve_id=True)],
            input_transforms=[SpecAugment()],
            input_strategy=OnTheFlyFeatures(Fbank()),
        )
        cuts = CutSet.from_jsonl_lazy(copies)
        sampler = DynamicBucketingSampler(cuts, max_duration=BATCH_SECONDS, duration_bins=bins, shuffle=True)
        return (batch["inputs"] for batch in DataLoader(dataset, None, sampler=sampler, num_workers=workers))

    return epoch


def audiocraft(manifest: Path, windows: int, rate: int, workers: int) -> Epoch:
    # Its folder alone: importing the package would need all of its dependencies.
    folder = importlib.metadata.distribution("audiocraft").locate_file("audiocraft/data")
    stand_in("audiocraft_data", __path__=[str(folder)])
    dataset = importlib.import_module("audiocraft_data.audio_dataset").AudioDataset.from_meta(
        manifest,
        segment_duration=WINDOW_SECONDS,
        min_segment_ratio=1,
        num_samples=windows,
        sample_rate=rate,
        channels=2,
    )
    return lambda: DataLoader(dataset, WINDOW_ROWS, num_workers=workers, collate_fn=dataset.collater)
