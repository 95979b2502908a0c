"""Long recordings that libsndfile writes."""

from pathlib import Path

import numpy as np
import soundfile

from speech import started_late

SECONDS = 30
OPUS = {"format": "OGG", "subtype": "OPUS"}
RECORDINGS = {
    "call.wav": (16_000, 2, {}),
    "call.nist": (8000, 2, {"subtype": "ULAW"}),
    "call.flac": (16_000, 2, {}),
    "deep.flac": (44_100, 1, {"subtype": "PCM_24"}),
    "call.ogg": (16_000, 2, {}),
    "wide.ogg": (44_100, 1, {}),
    "room.ogg": (16_000, 6, {}),
    "silk.opus": (16_000, 1, {**OPUS, "compression_level": 0.97}),
    "celt.opus": (48_000, 2, {**OPUS, "compression_level": 0.8}),
    "call.mp3": (16_000, 2, {}),
    "thin.mp3": (22_050, 1, {"bitrate_mode": "CONSTANT", "compression_level": 0.99}),
    "wide.mp3": (44_100, 2, {"bitrate_mode": "CONSTANT", "compression_level": 0.5}),
}


def talk(rate, channel, seconds):
    """A buzz that never repeats, with pauses, so that the bit rate varies."""
    time = np.arange(seconds * rate + 123) / rate
    phase = 2 * np.pi * np.cumsum(120 + 30 * channel + 25 * np.sin(2.3 * time) + 10 * np.sin(0.37 * time)) / rate
    buzz = (np.sin(12.5 * phase) / np.sin(phase / 2) - 1) / 24
    hiss = np.random.default_rng(channel).normal(size=len(time))
    return np.maximum(0.75 + np.sin(0.9 * time + channel), 0) * (0.3 * buzz + 0.01 * hiss)


def write(name):
    """At 16 kHz, `NAME.f32` has what libsndfile reads: one channel after another."""
    rate, channels, options = RECORDINGS[name]
    samples = np.stack([talk(rate, channel, SECONDS if channels <= 2 else 7) for channel in range(channels)], 1)
    with soundfile.SoundFile(name, "w", rate, channels, **options) as file:
        for start in range(0, len(samples), rate):
            file.write(samples[start : start + rate])
    if rate == 16_000:
        soundfile.read(name, dtype="float32")[0].T.tofile(f"{name}.f32")


def write_recordings():
    for name in RECORDINGS:
        write(name)
    flac, opus, mp3 = (Path(name).read_bytes() for name in ("call.flac", "silk.opus", "wide.mp3"))
    # Writers to a pipe cannot state a length.
    Path("piped.flac").write_bytes(flac[:22] + bytes(4) + flac[26:])
    Path("piped.mp3").write_bytes(mp3[mp3.index(mp3[:2], mp3.index(b"LAME") + 40) :])
    Path("late.opus").write_bytes(started_late(opus, 20 * 48_000))
    # A copy out of WebM, which counts in milliseconds, has positions that are a little off.
    pages = [b"OggS" + rest for rest in opus.split(b"OggS")[1:]]
    pages[5:-1] = [
        started_late(page, 48 if place < 10 else 240 * (place % 2)) for place, page in enumerate(pages[5:-1])
    ]
    Path("copied.opus").write_bytes(b"".join(pages))


def write_calls():
    for name in ("call.flac", "call.ogg", "silk.opus", "wide.mp3"):
        write(name)
