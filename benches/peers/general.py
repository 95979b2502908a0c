"""Waveforms and Whisper's features through Lhotse and Hugging Face datasets. Each function returns an epoch."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import soundfile
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

Epoch = Callable[[], Iterable[torch.Tensor]]
RATE, WHISPER_FRAMES = 16_000, 3000
BATCH_SECONDS, BATCH_ROWS = 200, 16


def write_cuts(clips: list[Path]) -> Path:
    from lhotse import CutSet, Recording, SupervisionSegment

    cuts = [Recording.from_file(clip).to_cut() for clip in clips]
    for cut in cuts:
        cut.supervisions = [SupervisionSegment(cut.id, cut.recording_id, 0, cut.duration, text=cut.id)]
    CutSet.from_cuts(cuts).to_file(manifest := clips[0].with_name("cuts.jsonl"))
    return manifest


def lhotse_waveforms(manifest: Path, workers: int) -> Epoch:
    from lhotse import CutSet
    from lhotse.dataset import AudioSamples, DynamicBucketingSampler, K2SpeechRecognitionDataset
    from lhotse.dataset.sampling.dynamic_bucketing import estimate_duration_buckets

    bins = estimate_duration_buckets(CutSet.from_jsonl_lazy(manifest), 10)

    def epoch() -> Iterable[torch.Tensor]:
        cuts, dataset = CutSet.from_jsonl_lazy(manifest), K2SpeechRecognitionDataset(input_strategy=AudioSamples())
        sampler = DynamicBucketingSampler(cuts, max_duration=BATCH_SECONDS, duration_bins=bins, shuffle=True)
        return (batch["inputs"] for batch in DataLoader(dataset, None, sampler=sampler, num_workers=workers))

    return epoch


def lhotse_whisper(manifest: Path, workers: int) -> Epoch:
    """As icefall does it: features of the clip alone, padded afterwards. That is less work than Whisper's own way."""
    from lhotse import CutSet, WhisperFbank
    from lhotse.dataset import DynamicCutSampler, K2SpeechRecognitionDataset, OnTheFlyFeatures

    def padded(features: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.pad(features.transpose(1, 2), (0, WHISPER_FRAMES - features.shape[1]))

    def epoch() -> Iterable[torch.Tensor]:
        dataset = K2SpeechRecognitionDataset(input_strategy=OnTheFlyFeatures(WhisperFbank()))
        sampler = DynamicCutSampler(CutSet.from_jsonl_lazy(manifest), max_cuts=BATCH_ROWS, shuffle=True)
        return (padded(batch["inputs"]) for batch in DataLoader(dataset, None, sampler=sampler, num_workers=workers))

    return epoch


def _samples(row: dict[str, Any]) -> torch.Tensor:
    if isinstance(row["audio"], dict):
        return torch.from_numpy(soundfile.read(row["audio"]["path"], dtype="float32")[0])
    samples: torch.Tensor = row["audio"].get_all_samples().data[0]
    return samples


def _waveforms(rows: list[dict[str, Any]]) -> torch.Tensor:
    return pad_sequence(list(map(_samples, rows)), batch_first=True)


def _whisper(extractor: Any, rows: list[dict[str, Any]]) -> Any:
    return extractor([_samples(row).numpy() for row in rows], sampling_rate=RATE, return_tensors="pt").input_features


def datasets(clips: list[Path], workers: int, whisper: bool, own_decoder: bool) -> Epoch:
    """Without its `own_decoder`, which is torchcodec, libsndfile reads the files."""
    from datasets import Audio, Dataset
    from transformers import WhisperFeatureExtractor

    rows = Dataset.from_dict({"audio": list(map(str, clips)), "text": [clip.stem for clip in clips]})
    rows = rows.cast_column("audio", Audio(decode=own_decoder))
    extractor = WhisperFeatureExtractor()  # type: ignore[no-untyped-call]
    collate: Any = partial(_whisper, extractor) if whisper else _waveforms
    return lambda: DataLoader(rows, BATCH_ROWS, shuffle=True, num_workers=workers, collate_fn=collate)
