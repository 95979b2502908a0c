"""From file to padded 16 kHz batch on one thread, against NVIDIA DALI and mlx-data."""

import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import soundfile
from threadpoolctl import threadpool_limits

from measure import Peer, Side, Workload
from peers import decoders, loaders
from rankwise import Loader

CLIPS, SECONDS, RATE = 32, 10, 16000
# Each form's suffix, ffmpeg's arguments, and the leads to reach for waveforms and for filterbanks.
FORMS = {
    "WAV": ("wav", "", 1.2, 7),
    "FLAC": ("flac", "", 1.1, 3.5),
    "Vorbis": ("ogg", "-c:a libvorbis", 1.5, 3),
    "Opus": ("opus", "-c:a libopus -b:a 32k", 1.1, 1.5),
    "MP3 at 48 kHz": ("mp3", "-ar 48000 -b:a 64k", 6, 6),
    "WAV at 44.1 kHz": ("wav", "-ar 44100", 4, 5),
}


def cpu_seconds(job: Callable[[], object]) -> Side:
    def side() -> float:
        # Numpy's other threads would spin on into the next side's turn, and be counted there.
        with threadpool_limits(1):
            start = time.process_time()
            job()
            return time.process_time() - start

    return side


def ours(files: list[Path], output: str) -> Callable[[], object]:
    folder = files[0].parent
    index = folder.with_name("index")
    loader = Loader(folder, outputs={"input": output}, batch_size=decoders.BATCH, num_threads=1, index_dir=index)
    return lambda: sum(1 for _ in loader)


def forms(corpus: Path, scratch: Path) -> Iterator[Workload]:
    speech = [soundfile.read(clip, dtype="int16")[0] for clip in loaders.unpack(corpus, "wav", scratch / "clips")[:400]]
    clips = np.concatenate(speech)[: CLIPS * SECONDS * RATE].reshape(CLIPS, -1)
    for number, (form, (suffix, arguments, *targets)) in enumerate(FORMS.items()):
        (folder := scratch / str(number)).mkdir()
        files = [folder / f"{place}.{suffix}" for place in range(CLIPS)]
        for file, clip in zip(files, clips, strict=True):
            command = f"ffmpeg -v error -f s16le -ar {RATE} -i - {arguments}".split()
            subprocess.run([*command, file], input=clip.tobytes(), check=True)
        rate = RATE if "-ar" in arguments else None
        for (work, output), target in zip((("Waveforms", "waveform"), ("Filterbanks", "fbank")), targets, strict=True):
            makers = {"mlx-data": decoders.mlx_data} | ({} if suffix == "mp3" else {"DALI": decoders.dali})
            peers = [
                Peer(name, cpu_seconds(make(files, output == "fbank", rate)), target) for name, make in makers.items()
            ]
            yield Workload(
                f"{work} of {CLIPS * SECONDS} s of {form}, on one thread", cpu_seconds(ours(files, output)), peers
            )
