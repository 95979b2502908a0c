"""What crops and augmentation do to samples and features, against libsndfile, SciPy and Lhotse."""

import json
import random
import subprocess
import zlib
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from lhotse.dataset.signal_transforms import SpecAugment, time_warp
from scipy import signal, stats

import rankwise
from launchers import run
from rankwise import errors
from rankwise.cache import CachedBatchLoader

RATE = 16_000
LHOTSE = {"features": {"type": "fbank", "preset": "lhotse"}}


def tones(name, seconds, rate=RATE, channels=1):
    """Low ones, on which resamplers agree."""
    time = np.arange(round(seconds * rate))[:, None, None] / rate
    pitches = np.random.default_rng(list(name.encode())).uniform(200, 2500, (channels, 8))
    return write(name, np.sin(2 * np.pi * pitches * time).mean(-1) / 2, rate)


def write(name, samples, rate=RATE):
    Path(name).parent.mkdir(exist_ok=True)
    soundfile.write(name, samples, rate, "FLOAT" if name.endswith("wav") else None)
    return soundfile.read(name, dtype="float32")[0].T


def manifest(rows, name="rows.jsonl"):
    Path(name).write_text("".join(json.dumps({"id": str(id)} | row) + "\n" for id, row in enumerate(rows)))
    return name


def repeated(name, count):
    return manifest([{"audio": name}] * count)


def load(data, epochs=1, **settings):
    """Each row on its own, with no padding."""
    loader = rankwise.Loader(data, **{"batch_size": 1, "shuffle": False, "on_bad_row": "fail"} | settings)
    rows = [{name: value[0] for name, value in batch.items()} for _ in range(epochs) for batch in loader]
    return [{name: value.numpy() if torch.is_tensor(value) else value for name, value in row.items()} for row in rows]


def decibels(samples, other):
    return 10 * np.log10(np.square(samples, dtype=float).sum() / np.square(other, dtype=float).sum())


def assert_uniform(values, low, high):
    assert stats.kstest(values, "uniform", (low, high - low)).pvalue > 1e-3


@pytest.mark.parametrize(
    ("name", "file_rate", "rate"),
    [("a.wav", 48_000, 48_000), ("a.flac", 44_100, 32_000), ("a.mp3", 44_100, 44_100), ("a.ogg", 32_000, 48_000)],
)
def test_a_crop_is_that_window_of_the_whole_file(name, file_rate, rate):
    theirs, settings = tones(name, 3, file_rate, 2), {"sample_rate": rate, "channels": 2}
    whole = load(repeated(name, 1), **settings)[0]["audio"]
    if rate == file_rate:
        np.testing.assert_allclose(whole, theirs, atol=1e-5, rtol=0)
    rows = [{"audio": name}] * 3 + [{"audio": name, "offset": 1.25, "duration": 0.75}] * 3
    found = load(manifest([*rows, {"audio": name, "offset": 2, "duration": 0.3}]), crop_seconds=0.5, **settings)
    for row, seconds in zip(found, [0.5] * 6 + [0.3], strict=True):
        start = round(row["offset"] * rate)
        np.testing.assert_array_equal(row["audio"], whole[:, start : start + round(seconds * rate)])
    assert all(1.25 <= row["offset"] <= 1.5 for row in found[3:6]) and found[6]["offset"] == 2
    assert len({float(row["offset"]) for row in found}) == 7


def test_only_the_window_is_read():
    write("long.flac", np.random.default_rng(0).uniform(-1, 1, 300 * RATE))
    noise = {"data": repeated("long.flac", 1), "probability": 1}
    loader = rankwise.Loader("rows.jsonl", batch_size=1, crop_seconds=1, augment={"noise": noise})
    len(loader)
    before = int(Path("/proc/self/io").read_text().split()[1])
    assert next(iter(loader))["audio"].shape == (1, RATE)
    assert int(Path("/proc/self/io").read_text().split()[1]) - before < Path("long.flac").stat().st_size / 8


def test_offsets_are_uniform_and_reach_both_ends():
    tones("a.wav", 0.0125)
    starts = Counter(round(row["offset"] * RATE) for row in load(repeated("a.wav", 1000), crop_seconds=0.012))
    assert sorted(starts) == list(range(9)) and stats.chisquare(list(starts.values())).pvalue > 1e-3


def test_a_window_is_whole_though_the_stated_duration_is_a_little_off():
    whole = tones("a.wav", 2)
    rows = load(manifest([{"audio": "a.wav", "duration": 2.4}] * 20), crop_seconds=1.5)
    for row in rows:
        np.testing.assert_array_equal(row["audio"], whole[round(row["offset"] * RATE) :][:24_000])
    assert {len(row["audio"]) for row in rows} == {24_000} and max(row["offset"] for row in rows) == 0.5
    brief = load(manifest([{"audio": "a.wav", "duration": 2.4}] * 60), crop_seconds=0.1)
    assert {len(row["audio"]) for row in brief} == {1600} and max(row["offset"] for row in brief) == 1.9
    assert len(load(manifest([{"audio": "a.wav", "duration": 1.6}]), crop_seconds=1.75)[0]["audio"]) == 28_000
    with pytest.raises(errors.BadRowError, match="its stated duration is wrong"):
        load(manifest([{"audio": "a.wav", "duration": 1.2}]), crop_seconds=0.5)


@pytest.mark.parametrize("shuffle", [False, True])
def test_by_duration_draws_a_clip_in_proportion_to_its_length(shuffle):
    windows = {"a": 0.3, "b": 1.4, "c": 2.6, "d": 7.7}
    for name, count in windows.items():
        tones(f"clips/{name}.wav", count / 100)
    rows = load("clips", 200, crop_seconds=0.01, crops="by_duration", shuffle=shuffle)
    assert len(rows) == 200 * 12
    for name, count in windows.items():
        each = [sum(row["id"] == name for row in rows[start : start + 12]) for start in range(0, len(rows), 12)]
        assert set(each) == {int(count), int(count) + 1} and np.mean(each) == pytest.approx(count, abs=0.1)
    assert len({float(row["offset"]) for row in rows[:12] if row["id"] == "d"}) >= 7


def test_each_speed_is_a_copy_that_matches_scipys_resampler():
    whole = tones("a.wav", 1, channels=2)
    slow, same, fast = load(repeated("a.wav", 1), channels=2, augment={"speed": True})
    np.testing.assert_array_equal(same["audio"], whole)
    for row, tenths in (slow, 9), (fast, 11):
        theirs = signal.resample_poly(whole, 10, tenths, axis=1, window=("kaiser", 12))[:, : round(RATE * 10 / tenths)]
        assert row["audio"].shape == theirs.shape
        np.testing.assert_allclose(row["audio"][:, 300:-300], theirs[:, 300:-300], atol=1e-4, rtol=0)


def test_a_copy_that_is_too_long_for_whisper_is_left_out_with_a_warning(caplog):
    tones("clips/a.wav", 29)
    tones("clips/b.wav", 40)
    settings = {"outputs": {"x": "whisper"}, "augment": {"speed": True}}
    assert [int(row["x_lengths"]) for row in load("clips", **settings)] == [2900, 2637]
    assert "1 copies of rows are left out" in caplog.text
    assert [int(row["x_lengths"]) for row in load("clips", crop_seconds=27, **settings)] == [3000, 2700, 2455] * 2


def test_noise_comes_at_its_ratio_cropped_or_looped():
    clean, generator = tones("a.wav", 0.25, channels=2), np.random.default_rng(0)
    for seconds in 0.07, 3:
        noise = write(f"noise-{seconds}/n.wav", generator.normal(0, 0.1, (round(seconds * RATE), 2)))
        augment, starts = {"noise": {"data": f"noise-{seconds}", "snr_db": 7.5, "probability": 1}}, set()
        for row in load(repeated("a.wav", 5), channels=2, augment=augment):
            added, endless = row["audio"] - clean, np.tile(noise, 5)
            assert decibels(clean, added) == pytest.approx(7.5, abs=0.001)
            starts.add(start := signal.correlate(endless[0], added[0], "valid").argmax())
            part = endless[:, start : start + added.shape[1]]
            np.testing.assert_allclose(added, part * added.std() / part.std(), atol=1e-5)
        assert len(starts) == 5


def test_noise_is_drawn_as_icefall_draws_it_and_by_length_or_weight():
    clean = tones("a.wav", 0.01)
    write("up/n.wav", np.full(3000, 0.5))
    write("down/n.wav", np.full(1000, -0.5))
    for noise, share_up in (["up", "down"], 0.75), (["up", {"path": "down", "weight": 4}], 0.2):
        added = [row["audio"] - clean for row in load(repeated("a.wav", 1000), augment={"noise": noise})]
        added = [samples for samples in added if samples.any()]
        assert stats.binomtest(len(added), 1000, 0.5).pvalue > 1e-3
        assert stats.binomtest(sum(samples[0] > 0 for samples in added), len(added), share_up).pvalue > 1e-3
        assert_uniform([decibels(clean, samples) for samples in added], 10, 20)


def test_silence_on_either_side_mixes_nothing():
    loud = tones("loud/a.wav", 0.1)
    write("silent/a.wav", np.zeros(1600))
    for data, noise, expected in ("loud", "silent", loud), ("silent", "loud", 0), ("silent", "silent", 0):
        [row] = load(data, augment={"noise": {"data": noise, "probability": 1}})
        np.testing.assert_array_equal(row["audio"], expected)


def test_a_bad_noise_clip_is_named_and_costs_no_row(caplog):
    clean = tones("a.wav", 0.1)
    tones("good.wav", 1)
    write("nan.wav", np.full(RATE, np.nan))
    noise = manifest([{"audio": name, "duration": 1} for name in ("good.wav", "lost.wav", "nan.wav")], "noise.jsonl")
    augment = {"noise": {"data": noise, "snr_db": 10, "probability": 1}}
    rows = load(repeated("a.wav", 20), augment=augment, on_bad_row="skip")
    assert [round(decibels(clean, row["audio"] - clean), 2) for row in rows] == [10] * 20
    assert "noise.jsonl:2: as noise" in caplog.text and "lost.wav" in caplog.text and "noise.jsonl:3" in caplog.text
    with pytest.raises(errors.BadRowError, match="noise.jsonl:[23]: as noise"):
        load("rows.jsonl", augment=augment)
    augment["noise"]["data"] = manifest([{"audio": "lost.wav", "duration": 1}], "lost.jsonl")
    with pytest.raises(errors.RankwiseError, match="lost.jsonl:1: as noise"):
        load("rows.jsonl", augment=augment, on_bad_row="skip")


def test_damage_in_the_only_noise_recording_costs_just_the_windows_that_hold_it(caplog):
    clean = tones("a.wav", 0.1)
    write("noise/n.wav", np.where(np.arange(RATE) == 8000, np.nan, 0.5))
    rows = load(repeated("a.wav", 60), augment={"noise": {"data": "noise", "probability": 1}}, on_bad_row="skip")
    assert len(rows) == 60 and all((row["audio"] > clean).all() for row in rows) and "as noise" in caplog.text


def test_turning_one_transform_on_moves_no_others_draws():
    tones("a.wav", 1)
    tones("noise/n.wav", 1)
    data, settings = repeated("a.wav", 200), {"crop_seconds": 0.2, "outputs": LHOTSE | {"audio": "waveform"}}
    gain, noise = {"gain_db": [-12, 6]}, {"noise": "noise"}
    masks = {"spec_augment": {"probability": 1, "time_warp_factor": None}}
    plain, louder, noisy, masked, everything = (
        load(data, augment=augment, **settings)
        for augment in ({}, gain, noise, masks, gain | noise | masks | {"speed": True})
    )
    gains = [decibels(after["audio"], before["audio"]) for before, after in zip(plain, louder, strict=True)]
    assert_uniform(gains, -12, 6)
    for row, with_noise, with_masks, decibel in zip(everything[1::3], noisy, masked, gains, strict=True):
        assert row["offset"] == with_noise["offset"] == with_masks["offset"]
        np.testing.assert_allclose(row["audio"], with_noise["audio"] * 10 ** (decibel / 20), atol=1e-6)
        np.testing.assert_array_equal(*(np.ptp(each["features"], axis=0) == 0 for each in (row, with_masks)))


def mask_statistics(plain, masked):
    """For each row: how many bins and frames are masked, and the first of each."""
    for features in masked:
        changed = features != plain
        np.testing.assert_allclose(features[changed], plain.mean(), atol=1e-4)
        bins, frames = changed.all(0), changed.all(1)
        assert (changed == bins | frames[:, None]).all()
        yield bins.sum(), bins.argmax(), frames.sum(), frames.argmax()


def test_masks_are_distributed_as_lhotses():
    tones("a.wav", 8, 8000)
    settings = {"outputs": {"features": {"type": "fbank", "preset": "lhotse", "bins": 40}}, "sample_rate": 8000}
    plain = load(repeated("a.wav", 1), **settings)[0]["features"]
    rows = load(repeated("a.wav", 500), augment={"spec_augment": {"time_warp_factor": 0}}, **settings)
    random.seed(0)
    torch.manual_seed(0)
    theirs = SpecAugment(time_warp_factor=None)(torch.from_numpy(plain).expand(1500, -1, -1).contiguous()).numpy()
    ours, theirs = (np.array([*mask_statistics(plain, each)]) for each in ([row["features"] for row in rows], theirs))
    assert stats.binomtest(int((ours == 0).all(1).sum()), 500, 0.1).pvalue > 1e-3
    assert all(stats.ks_2samp(one, other).pvalue > 1e-3 for one, other in zip(ours.T, theirs.T, strict=True))


def test_the_warp_is_lhotses(monkeypatch):
    write("a.wav", np.random.default_rng(0).normal(0, 0.1, 1600))
    plain = torch.from_numpy(load(repeated("a.wav", 1), outputs=LHOTSE)[0]["features"])
    candidates = []
    for center in range(3, 8):
        for warped in range(center - 2, center + 3):
            monkeypatch.setattr(np.random, "randint", lambda *_, draws=[warped, center]: draws.pop())
            candidates.append(time_warp(plain, 2).numpy())
    masks = {"time_warp_factor": 2, "num_feature_masks": 0, "num_frame_masks": 0, "p": 1}
    rows = load(repeated("a.wav", 300), outputs=LHOTSE, augment={"spec_augment": masks})
    distances = np.array([[abs(row["features"] - each).max() for each in candidates] for row in rows])
    assert distances.min(1).max() < 1e-4 and distances.min(0).max() < 1e-4


def test_whispers_padding_is_not_masked():
    tones("a.wav", 2)
    outputs = {"x": {"type": "whisper", "dtype": "float16"}}
    plain = load(repeated("a.wav", 1), outputs=outputs)[0]["x"]
    rows = load(repeated("a.wav", 10), outputs=outputs, augment={"spec_augment": {"time_warp_factor": 0}})
    changed = np.array([row["x"] != plain for row in rows])
    assert not changed[:, :, 200:].any() and changed[:, :, :200].all(2).any() and changed.all(1).any()


def test_inspect_saves_rows_as_the_model_gets_them():
    clean = tones("clips/a.wav", 1)
    Path("clips/a.txt").write_text("später")
    tones("noise/n.wav", 0.3)
    augment = {"noise": {"data": "noise", "probability": 1}, "gain_db": [-6, 6], "spec_augment": {"p": 1}}
    settings = {"outputs": LHOTSE | {"audio": "waveform", "text": "column"}, "crop_seconds": 0.5, "augment": augment}
    Path("recipe.yaml").write_text(json.dumps({"train_data": {"data": "clips", "batch_size": 1} | settings}))
    saved = json.loads(subprocess.check_output(["rankwise", "inspect", "recipe.yaml", "--save", "heard", "--json"]))
    assert saved["saved"] == ["heard/0-a.wav", "heard/0-a.txt", "heard/0-a.features.png"]

    [row], (samples, rate) = load("clips", **settings), soundfile.read("heard/0-a.wav", dtype="float32")
    np.testing.assert_array_equal(samples, row["audio"])
    notes = dict(line.split(": ") for line in Path("heard/0-a.txt").read_text().splitlines())
    assert (rate, notes["text"], float(notes["offset"])) == (RATE, "später", row["offset"])
    window = clean[round(row["offset"] * RATE) :][:8000]
    noise = samples / 10 ** (float(notes["gain_db"]) / 20) - window
    assert decibels(window, noise) == pytest.approx(float(notes["snr_db"]), abs=0.1)

    picture, features = Path("heard/0-a.features.png").read_bytes(), row["features"].T[::-1]
    lines = np.frombuffer(zlib.decompressobj().decompress(picture.split(b"IDAT")[1]), np.uint8).reshape(80, 51)
    np.testing.assert_allclose(lines[:, 1:], (features - features.min()) / np.ptp(features) * 255, atol=0.51)


def test_the_music_example_caches_windows_and_descriptions_on_two_ranks():
    rows, songs = [], {}
    for name, seconds in ("a", 65), ("b", 55), ("c", 31), ("jingle", 5):
        songs[name] = tones(f"songs/{name}.wav", seconds, 8000, 2)
        Path(f"songs/{name}.json").write_text(json.dumps({"description": name, "bpm": 120}))
        rows.append({"path": str(Path(f"songs/{name}.wav").resolve()), "duration": seconds, "sample_rate": 8000})
    Path("data.jsonl").write_text("".join(json.dumps(row | {"weight": None}) + "\n" for row in rows))
    example = Path(__file__).parents[2] / "examples/cache_music.py"
    run("mpirun", example, "data.jsonl", "cache", "--batch-size", 1, "--sample-rate", 8000)
    replay = CachedBatchLoader("cache", None)
    replay.start_epoch(1)
    items = [item for batch in replay for item in zip(*batch, strict=True)]
    assert len(items) == 5 and {info["description"] for _, info in items} == {"a", "b", "c"}
    for window, info in items:
        np.testing.assert_array_equal(
            window, songs[info["description"]][:, round(info["offset"] * 8000) :][:, :240_000]
        )
