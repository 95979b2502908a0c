"""The outputs `whisper` and `fbank`, against transformers, Lhotse and Kaldi."""

import json
import math
from pathlib import Path

import lhotse
import numpy as np
import pytest
import soundfile
import torch
from transformers import SeamlessM4TFeatureExtractor, WhisperFeatureExtractor

import rankwise
from rankwise import errors
from speech import RATE, fbank, voice


def load(clips, output, rate=RATE, **keys):
    """A loader whose one batch has the clips, under their places in the list as ids."""
    rows = [{"id": str(place), "audio": f"{place}.wav"} for place in range(len(clips))]
    for row, clip in zip(rows, clips, strict=True):
        soundfile.write(row["audio"], clip, rate, "FLOAT")
    Path("clips.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    keys = {"batch_size": len(clips), "shuffle": False, "index_dir": "index", "sample_rate": rate, **keys}
    return rankwise.Loader("clips.jsonl", outputs={"features": output}, **keys)


def features(clips, output, **keys):
    (batch,) = load(clips, output, **keys)
    assert batch["id"] == [str(place) for place in range(len(clips))]
    return batch["features"], batch["features_lengths"].tolist()


def voices(*lengths):
    whole = voice(21_001).astype(np.float32)
    return [np.resize(whole, length) for length in lengths]


def assert_as_close_as_to_kaldi(found, expected):
    assert found.shape == expected.shape
    errors = np.abs(np.asarray(found) - expected)
    assert errors.max() < 1e-2 and errors.mean() < 2e-5


@pytest.mark.parametrize("bins", [80, 128])
def test_whisper_is_transformers(bins):
    clips = voices(1, 160, 161, 1081, 21_001, 479_970, 480_000)
    tone = np.sin(np.arange(RATE) * 0.3).astype(np.float32)
    clips += [clips[4] * np.float32(1e-4), tone, np.zeros(500, np.float32)]
    expected = WhisperFeatureExtractor(feature_size=bins)(clips, sampling_rate=RATE, return_attention_mask=True)
    found, lengths = features(clips, {"type": "whisper", "bins": bins})
    assert found.shape == (len(clips), bins, 3000) and found.dtype == torch.float32
    assert np.abs(found.numpy() - expected["input_features"]).max() < 2e-4
    assert lengths == expected["attention_mask"].sum(1).tolist()


def test_whisper_leaves_out_a_clip_over_30_seconds():
    (batch,) = load(voices(480_001, 480_000), "whisper", on_bad_row="fail")
    assert batch["id"] == ["1"]


@pytest.mark.parametrize(("rate", "bins"), [(16_000, 80), (8_000, 40), (22_050, 128)])
def test_the_preset_lhotse_is_lhotses(rate, bins):
    clips = voices(559, 560, 1359, 1360, 21_001) + [np.zeros(600, np.float32)]
    extractor = lhotse.Fbank(lhotse.FbankConfig(sampling_rate=rate, num_filters=bins))
    found, lengths = features(clips, {"type": "fbank", "preset": "lhotse", "bins": bins}, rate=rate)
    assert found.shape[1] == max(lengths)
    for row, length, clip in zip(found, lengths, clips, strict=True):
        assert_as_close_as_to_kaldi(row[:length], extractor.extract(clip, rate))
        assert (row[length:] == math.log(1e-10)).all()


@pytest.mark.parametrize("longest", [21_001, 21_161])
def test_the_preset_w2v_bert_is_transformers(longest):
    clips = voices(2000, 2160, 9000, longest)
    expected = SeamlessM4TFeatureExtractor(padding_value=1)(clips, sampling_rate=RATE, return_tensors="np")
    found, lengths = features(clips, {"type": "fbank", "preset": "w2v_bert"})
    assert_as_close_as_to_kaldi(found, expected["input_features"])
    assert lengths == expected["attention_mask"].sum(1).tolist()


def test_the_default_preset_is_kaldis():
    clips = voices(9000, 21_001)
    found, lengths = features(clips, "fbank")
    for row, length, clip in zip(found, lengths, clips, strict=True):
        assert_as_close_as_to_kaldi(row[:length], fbank(clip))
        assert not row[length:].any()


OUTPUTS = [{"type": "whisper"}, *({"type": "fbank", "preset": name} for name in ("seamless", "lhotse", "w2v_bert"))]


@pytest.mark.parametrize("output", OUTPUTS)
def test_half_precision_is_full_precision_rounded(output):
    clips = voices(2000, 5000)
    full, _ = features(clips, output)
    for dtype in ("float16", "bfloat16"):
        half, _ = features(clips, {**output, "dtype": dtype})
        torch.testing.assert_close(half, full.to(getattr(torch, dtype)), rtol=0, atol=0)


@pytest.mark.parametrize("output", OUTPUTS)
def test_a_sample_that_is_not_finite_is_an_error(output):
    (clip,) = voices(2000)
    clip[-1] = np.nan
    with pytest.raises(errors.RankwiseError, match="finite"):
        list(load([clip], output, on_bad_row="fail"))


@pytest.mark.parametrize(
    ("output", "keys", "message"),
    [
        ("whisper", {"rate": 8000}, "expected 16000, found 8000"),
        ("whisper", {"channels": 2}, "mean or first"),
        ({"type": "whisper", "bins": 64}, {}, "80 or 128"),
        ({"type": "fbank", "preset": "w2v_bert"}, {"rate": 8000}, "expected 16000, found 8000"),
        ({"type": "fbank", "preset": "nemo"}, {}, "w2v_bert"),
    ],
)
def test_settings_that_a_model_was_not_made_for_are_refused(output, keys, message):
    with pytest.raises(errors.RankwiseError, match=message):
        list(load(voices(2000), output, **keys))
