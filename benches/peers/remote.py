"""Shards on a web server, through webdataset and Lhotse. Each function returns an epoch of waveforms."""

import io
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import soundfile
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

from peers.general import BATCH_ROWS, Epoch


def _waveforms(samples: list[dict[str, Any]]) -> torch.Tensor:
    clips = [soundfile.read(io.BytesIO(sample["flac"]), dtype="float32")[0] for sample in samples]
    return pad_sequence(list(map(torch.from_numpy, clips)), batch_first=True)


def webdataset(urls: list[str], workers: int) -> Epoch:
    """It streams whole shards, and shuffles only within a buffer."""
    from webdataset import WebDataset

    def epoch() -> Iterable[torch.Tensor]:
        samples = WebDataset(urls, shardshuffle=len(urls)).shuffle(200)
        return DataLoader(samples.batched(BATCH_ROWS, _waveforms), None, num_workers=workers)

    return epoch


def write_shar(manifest: Path, folder: Path, rows_in_a_shard: int) -> None:
    from lhotse import CutSet

    folder.mkdir()
    CutSet.from_file(manifest).to_shar(folder, fields={"recording": "flac"}, shard_size=rows_in_a_shard)


def lhotse_shar(url: str, shards: int, workers: int) -> Epoch:
    """Lhotse's own form for streaming."""
    from lhotse import CutSet
    from lhotse.dataset import AudioSamples, DynamicCutSampler, K2SpeechRecognitionDataset
    from lhotse.dataset.iterable_dataset import IterableDatasetWrapper

    names = {"cuts": "cuts.{:06}.jsonl.gz", "recording": "recording.{:06}.tar"}
    # The cuts are gzipped, which Lhotse undoes only for a path.
    commands = {"cuts": "pipe:curl -s {}/{} | gunzip", "recording": "pipe:curl -s {}/{}"}
    fields = {key: [commands[key].format(url, name.format(n)) for n in range(shards)] for key, name in names.items()}

    def epoch() -> Iterable[torch.Tensor]:
        cuts = CutSet.from_shar(fields, shuffle_shards=True, split_for_dataloading=True)
        sampler = DynamicCutSampler(cuts, max_cuts=BATCH_ROWS, rank=0, world_size=1)
        batches = IterableDatasetWrapper(K2SpeechRecognitionDataset(input_strategy=AudioSamples()), sampler)
        return (batch["inputs"] for batch in DataLoader(batches, None, num_workers=workers))

    return epoch
