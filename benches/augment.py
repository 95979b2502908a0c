"""Augmentation against Lhotse, and crops against AudioCraft."""

import json
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile

from general import ours, timed_epoch
from measure import Peer, Workload
from peers import augment, loaders
from peers.augment import WINDOW_ROWS, WINDOW_SECONDS
from peers.general import BATCH_SECONDS, RATE, write_cuts

CLIPS, NOISES, NOISE_SECONDS = 700, 10, 120
SONGS, SONG_SECONDS = 12, 240


def icefall(corpus: Path, scratch: Path) -> Iterator[Workload]:
    clips, cores = loaders.unpack(corpus, "flac", scratch / "flac")[:CLIPS], len(os.sched_getaffinity(0))
    cuts, noises = write_cuts(clips), [scratch / f"noise/{number}.wav" for number in range(NOISES)]
    noises[0].parent.mkdir()
    for number, path in enumerate(noises):
        soundfile.write(path, np.random.default_rng(number).normal(0, 0.1, NOISE_SECONDS * RATE), RATE)
    recipe = {"speed": True, "noise": noises[0].parent, "spec_augment": True}
    epoch = ours(cuts, {"type": "fbank", "preset": "lhotse"}, batch_seconds=BATCH_SECONDS, augment=recipe)
    peers = [Peer("Lhotse", timed_epoch(augment.icefall(cuts, noises, each), 3 * CLIPS), 8) for each in (0, cores)]
    yield Workload(f"icefall's recipe on {CLIPS} FLAC clips", timed_epoch(epoch, 3 * CLIPS), peers, runs=3)


def write_songs(clips: list[Path], folder: Path) -> Path:
    """Two voices and a hiss over the whole spectrum, at 44.1 kHz and 192 kbit/s."""
    speech = np.concatenate([soundfile.read(clip, dtype="int16")[0] for clip in clips])
    hiss = "aresample=44100[voices];anoisesrc=r=44100:c=pink:a=0.2:seed=0[hiss];[voices][hiss]amix=duration=first"
    with (manifest := folder / "data.jsonl").open("w") as out:
        for number, song in enumerate(speech[: 2 * SONGS * SONG_SECONDS * RATE].reshape(SONGS, 2, -1)):
            soundfile.write(source := folder / "song.wav", song.T, RATE)
            path, options = str(folder / f"{number}.mp3"), ["-filter_complex", hiss, "-ac", "2", "-b:a", "192k"]
            subprocess.run(["ffmpeg", "-nostdin", "-v", "error", "-i", str(source), *options, path], check=True)
            print(json.dumps({"path": path, "duration": SONG_SECONDS, "sample_rate": 44_100}), file=out)
    return manifest


def crops(corpus: Path, scratch: Path) -> Iterator[Workload]:
    manifest, cores = write_songs(loaders.unpack(corpus, "wav", scratch / "wav"), scratch), len(os.sched_getaffinity(0))
    windows = SONGS * SONG_SECONDS // WINDOW_SECONDS
    for rate in 32_000, 44_100:
        settings = {"crop_seconds": WINDOW_SECONDS, "crops": "by_duration", "sample_rate": rate, "channels": 2}
        settings |= {"outputs": {"input": "waveform"}, "batch_size": WINDOW_ROWS}  # it has no text
        side = timed_epoch(ours(manifest, "waveform", **settings), windows)
        epochs = [augment.audiocraft(manifest, windows, rate, workers) for workers in (0, cores)]
        work = f"{windows} stereo windows of {WINDOW_SECONDS} s from MP3s, at {rate / 1000:g} kHz"
        yield Workload(work, side, [Peer("AudioCraft", timed_epoch(epoch, windows), 4) for epoch in epochs], runs=3)
