"""NVIDIA DALI on the CPU, and mlx-data. Each function returns an epoch; `rate` is given only where it resamples."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

BATCH = 16


def dali(files: list[Path], features: bool, rate: int | None) -> Callable[[], object]:
    from nvidia.dali import Pipeline, fn, types

    pipeline = Pipeline(BATCH, 1, None, exec_async=False, exec_pipelined=False, prefetch_queue_depth=1)
    with pipeline:
        encoded = fn.readers.file(files=list(map(str, files)))[0]
        audio = fn.decoders.audio(encoded, dtype=types.FLOAT, downmix=True, sample_rate=rate)[0]
        if features:
            power = fn.spectrogram(fn.preemphasis_filter(audio), nfft=512, window_length=400, window_step=160)
            mel = fn.mel_filter_bank(power, nfilter=80, sample_rate=16000)
            audio = fn.normalize(fn.to_decibels(mel, reference=1.0), axes=[1])
        pipeline.set_outputs(fn.pad(audio))
    pipeline.build()
    return lambda: [pipeline.run() for _ in range(len(files) // BATCH)]


def mlx_data(files: list[Path], features: bool, rate: int | None) -> Callable[[], object]:
    import mlx.data
    from mlx.data.features import mfsc

    options: dict[str, Any] = {"sample_rate": rate} if rate else {}
    rows = mlx.data.buffer_from_vector([{"file": bytes(file)} for file in files])
    rows = rows.load_audio("file", output_key="audio", **options).squeeze("audio")
    batches = (rows.key_transform("audio", mfsc(80, 16000)) if features else rows).batch(BATCH)
    return lambda: [batches[number]["audio"].shape for number in range(len(files) // BATCH)]
