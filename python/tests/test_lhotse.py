"""Cuts and Kaldi folders that Lhotse wrote, against what Lhotse loads from them."""

from pathlib import Path

import numpy as np
import pytest
import soundfile
from lhotse import CutSet, Recording, RecordingSet, SupervisionSegment, SupervisionSet
from lhotse.kaldi import export_to_kaldi, load_kaldi_data_dir

import rankwise
from rankwise import errors


def recording(name, rate=16000, channels=1):
    """Three seconds of low tones, on which resamplers agree, and a shift by one sample shows."""
    random = np.random.default_rng(list(name.encode()))
    time = np.arange(3 * rate)[:, None, None] / rate
    tones = np.sin(2 * np.pi * random.uniform(200, 2500, (channels, 8)) * time).mean(-1) / 2
    Path("audio").mkdir(exist_ok=True)
    soundfile.write(f"audio/{name}", tones, rate)
    return Recording.from_file(f"audio/{name}")


def supervisions(of, channels=(0, 0)):
    spans = [(1.7003, 1.2, "später", "kim"), (0.31, 0.87654, "early on", "lee")]
    return [
        SupervisionSegment(f"{of.id}-{speaker}", of.id, start, duration, channel, text, "de", speaker, custom={"n": 1})
        for (start, duration, text, speaker), channel in zip(spans, channels, strict=True)
    ]


def cuts_of(of, channels=(0, 0)):
    return CutSet.from_manifests(RecordingSet([of]), SupervisionSet(supervisions(of, channels)))


def trimmed(cuts):
    return cuts.trim_to_supervisions(keep_overlapping=False).to_eager()


def load(data, columns=("text", "speaker", "language"), **settings):
    outputs = {"audio": "waveform", **dict.fromkeys(columns, "column")}
    loader = rankwise.Loader(data, outputs=outputs, batch_size=1, shuffle=False, on_bad_row="fail", **settings)
    return [{name: value[0] for name, value in batch.items()} for batch in loader]


def saved(cuts):
    Path("data/manifests").mkdir(parents=True, exist_ok=True)
    cuts.to_file("data/manifests/cuts.jsonl.gz")
    return "data/manifests/cuts.jsonl.gz"


def assert_same(rows, cuts, tolerance=0.0):
    assert [row["id"] for row in rows] == [cut.id for cut in cuts] != []
    for row, cut in zip(rows, cuts, strict=True):
        [supervision] = cut.supervisions
        assert (row["text"], row["speaker"], row["language"]) == (supervision.text, supervision.speaker, "de")
        ours, [theirs] = np.asarray(row["audio"]), cut.load_audio()
        assert ours.shape == theirs.shape
        # Lhotse resamples a span as if silence were around it.
        inner = slice(100, -100) if tolerance else slice(None)
        np.testing.assert_allclose(ours[inner], theirs[inner], rtol=0, atol=tolerance, err_msg=cut.id)


def test_trimmed_cuts_and_one_channel_of_a_call_are_lhotses_to_the_sample():
    cuts = trimmed(cuts_of(recording("talk.flac"))) + trimmed(cuts_of(recording("call.wav", channels=2), (1, 0)))
    cuts = (cuts + cuts.perturb_volume(0.5)).to_eager()
    assert_same(load(saved(cuts)), cuts)


@pytest.mark.parametrize("factor", [0.9, 1.1])
def test_speed_is_lhotses(factor):
    cuts = trimmed(cuts_of(recording("talk.flac"))).perturb_speed(factor).to_eager()
    assert_same(load(saved(cuts)), cuts, tolerance=5e-3)


def test_resampled_cuts_are_lhotses():
    cuts = trimmed(cuts_of(recording("talk.wav", rate=48000))).resample(16000).to_eager()
    on_both_grids, between_samples = load(saved(cuts.sort_by_duration(ascending=True)))
    assert_same([on_both_grids], cuts.subset(cut_ids=["talk-lee"]), tolerance=5e-3)
    # Lhotse starts this one on a sample of the file, a third of a sample from that part of its own whole recording.
    [whole] = cuts["talk-kim"].recording.load_audio()
    np.testing.assert_allclose(between_samples["audio"], whole[27205:][:19200], rtol=0, atol=5e-3)


def test_a_whole_call_has_both_channels_and_its_texts_in_time_order():
    [cut] = cuts_of(recording("call.wav", channels=2), (1, 0))
    cut.topic = {"name": "rain"}
    path = saved(CutSet([cut]))
    [row] = load(path, ["text", "speaker", "language", "topic", "n"], channels=2)
    np.testing.assert_array_equal(row["audio"], cut.load_audio())
    assert (row["text"], row["speaker"], row["language"]) == ("early on später", "lee kim", "de")
    assert (row["topic"], row["n"]) == ({"name": "rain"}, 1)
    np.testing.assert_allclose(load(path)[0]["audio"], cut.load_audio().mean(0), atol=1e-7)


def test_a_kaldi_folder_is_what_lhotse_reads_back():
    recordings = [recording("a.wav"), recording("b.wav")]
    segments = SupervisionSet([segment for each in recordings for segment in supervisions(each)])
    export_to_kaldi(RecordingSet(recordings), segments, "data/train")
    cuts = trimmed(CutSet.from_manifests(*load_kaldi_data_dir("data/train", 16000)[:2]))
    assert_same(load("data/train"), sorted(cuts, key=lambda cut: cut.id))


def test_what_cannot_be_honoured_is_refused_by_name():
    talk = recording("talk.flac")
    first, second = trimmed(cuts_of(talk))
    export_to_kaldi(RecordingSet([talk]), SupervisionSet(supervisions(talk)), "kaldi")
    with pytest.raises(errors.RankwiseError, match="wav.scp:1.*`ffmpeg`"):
        rankwise.Loader("kaldi", batch_size=1).state_dict()
    for manifest, cause in [
        (CutSet([first, first.mix(second)]), ":2: it is a MixedCut"),
        (CutSet([first.perturb_tempo(1.1)]), ":1: the transform Tempo"),
        (CutSet([first.resample(8000)]), ":1: its Resample from 16000 to 8000 Hz"),
        (RecordingSet([talk]), "recordings, not cuts.*lhotse cut simple"),
        (SupervisionSet(supervisions(talk)), "supervisions, not cuts.*lhotse cut simple"),
    ]:
        with pytest.raises(errors.RankwiseError, match=cause):
            rankwise.Loader(saved(manifest), batch_size=1).state_dict()
