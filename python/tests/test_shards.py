"""Shards that webdataset, Lhotse and pyarrow wrote, against what those libraries read from them."""

import io
import json
import re
import tarfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
import webdataset
from lhotse import CutSet

import rankwise
from rankwise import errors
from test_lhotse import assert_same, cuts_of, load, recording, trimmed


def encoded(seed, samples=3000, kind="FLAC"):
    file = io.BytesIO()
    soundfile.write(file, np.random.default_rng(seed).uniform(-0.5, 0.5, samples + 100 * seed), 16000, format=kind)
    return file.getvalue()


def assert_rows(rows, expected):
    """`expected` has each row's id, encoded audio and text."""
    assert [(row["id"], row["text"]) for row in rows] == [(id, text) for id, _, text in expected] != []
    for row, (_, audio, _) in zip(rows, expected, strict=True):
        np.testing.assert_array_equal(row["audio"], soundfile.read(io.BytesIO(audio), dtype="float32")[0])


def write_tar(path, samples):
    with webdataset.TarWriter(str(path)) as tar:
        for sample in samples:
            tar.write(sample)


def sample(number, samples=3000):
    cells = {"txt": f"text {number} é", "json": {"speaker": number}, "cls": number}
    return {"__key__": f"in.folder/{'long' * 40}{number}", "flac": encoded(number, samples), **cells}


@pytest.mark.parametrize("extension", ["tar", "tar.gz"])
def test_webdataset(extension):
    for shard in range(2):
        write_tar(f"{shard:02}.{extension}", map(sample, range(3 * shard, 3 * shard + 3)))
    pattern = "{00..01}." + extension
    rows = load(pattern, ["text", "speaker", "cls"])
    theirs = webdataset.WebDataset(pattern, shardshuffle=False)
    assert_rows(rows, [(each["__key__"], each["flac"], each["txt"].decode()) for each in theirs])
    assert [(row["speaker"], row["cls"]) for row in rows] == [(number, number) for number in range(6)]


def test_a_tar_is_indexed_without_reading_its_audio():
    def bytes_read():
        return int(re.search(r"rchar: (\d+)", Path("/proc/self/io").read_text())[1])

    write_tar("a.tar", (sample(number, 200_000) for number in range(20)))
    loader, before = rankwise.Loader("a.tar", batch_size=4), bytes_read()
    assert len(loader) == 5
    assert bytes_read() - before < Path("a.tar").stat().st_size / 10


def test_a_tar_that_is_cut_or_ambiguous_is_refused():
    write_tar("a.tar", [sample(0) | {"clean.wav": encoded(1, kind="WAV")}])
    with pytest.raises(errors.BadFileError, match="columns: {audio: clean.wav}"):
        load("a.tar", ["text"])
    [row] = load({"path": "a.tar", "columns": {"audio": "clean.wav"}}, ["text"])
    assert len(row["audio"]) == 3100

    write_tar("b.tar", map(sample, range(3)))
    with tarfile.open("b.tar") as tar:
        last_sample = tar.getmembers()[-4].offset
    whole = Path("b.tar").read_bytes()
    for length in last_sample, last_sample + 5000:
        Path("b.tar").write_bytes(whole[:length])
        with pytest.raises(errors.BadFileError, match="cut short"):
            load("b.tar", ["text"])


@pytest.mark.parametrize(
    "path", ["set", "set/tarred_audio_manifest.json", "set/sharded_manifests/manifest_(0..1).json"]
)
def test_nemos_tarred_sets(path):
    Path("set/sharded_manifests").mkdir(parents=True)
    write_tar("set/audio_0.tar", [{"__key__": "_x_a", "wav": encoded(0, kind="WAV")}])
    write_tar("set/audio_1.tar", [{"__key__": "_x_b", "flac": encoded(1, 32000)}])
    rows = [
        {"audio_filepath": "_x_a.wav", "duration": 0.19, "text": "all", "shard_id": 0},
        {"audio_filepath": "_x_b.flac", "offset": 0, "duration": 0.5, "text": "first", "shard_id": 1},
        {"audio_filepath": "_x_b-sub1.flac", "offset": 1.5, "duration": 0.25, "text": "last", "shard_id": 1},
        {"audio_filepath": "lost.wav", "duration": 1, "text": "", "shard_id": 1, "_skipme": "noisy"},
    ]
    for name, part in [("tarred_audio_manifest", rows), ("sharded_manifests/manifest_0", rows[:1])]:
        Path(f"set/{name}.json").write_text("".join(json.dumps(row) + "\n" for row in part))
    Path("set/sharded_manifests/manifest_1.json").write_text("\n".join(map(json.dumps, rows[1:])))
    whole, first, last = load(path, ["text"])
    assert_rows([whole], [("_x_a.wav", encoded(0, kind="WAV"), "all")])
    samples = soundfile.read(io.BytesIO(encoded(1, 32000)), dtype="float32")[0]
    np.testing.assert_array_equal(first["audio"], samples[:8000])
    np.testing.assert_array_equal(last["audio"], samples[24000:28000])


def test_shar():
    cuts = trimmed(cuts_of(recording("talk.flac"))) + trimmed(cuts_of(recording("call.wav", channels=2), (1, 0)))
    cuts = (cuts + cuts.perturb_speed(1.1)).to_eager()
    for number, cut in enumerate(cuts):
        cut.score = number / 2
    Path("shar").mkdir()
    cuts.to_shar("shar", fields={"recording": "flac", "score": "jsonl"}, shard_size=3)
    rows = load("shar", ["text", "speaker", "language", "score"])
    assert_same(rows, CutSet.from_shar(in_dir="shar").to_eager())
    assert [row["score"] for row in rows] == [number / 2 for number in range(8)]

    Path("shar/recording.000000.tar").write_bytes(Path("shar/recording.000001.tar").read_bytes())
    with pytest.raises(errors.BadRowError, match='"talk-kim", and recording.000000.tar has "call-lee" in its place'):
        load("shar")


def hugging_face_table():
    Path("loose.flac").write_bytes(encoded(9))
    audio = [{"bytes": encoded(number % 6), "path": "a.flac"} for number in range(8)]
    audio[4] = {"bytes": None, "path": "loose.flac"}
    image = [{"bytes": b"\xff", "path": None}] * 8
    columns = {"id": list("abcdefgh"), "picture": image, "sound": audio, "sentence": [f"é {n}" for n in range(8)]}
    columns["more"] = [{"words": [number, 2], "score": 0.5} for number in range(8)]
    features = {"sound": {"_type": "Audio"}, "picture": {"_type": "Image"}}
    return pa.table(columns).replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})


@pytest.mark.parametrize(
    "options, is_unpacked",
    [
        ({"compression": "snappy"}, True),
        ({"compression": "snappy", "write_page_index": True, "dictionary_pagesize_limit": 9000}, True),
        ({"compression": {"sentence": "snappy"}, "use_dictionary": ["sentence"], "data_page_size": 9000}, False),
        ({"compression": "none", "dictionary_pagesize_limit": 9000}, False),
        ({"compression": "none", "use_dictionary": False, "data_page_version": "2.0"}, False),
    ],
)
def test_parquet(options, is_unpacked):
    pq.write_table(hugging_face_table(), "a.parquet", row_group_size=7, write_batch_size=2, **options)
    rows, theirs = load("a.parquet", ["text", "more"], index_dir="index"), pq.read_table("a.parquet").to_pylist()
    assert_rows(rows, [(row["id"], row["sound"]["bytes"] or encoded(9), row["sentence"]) for row in theirs])
    assert [row["more"] for row in rows] == [row["more"] for row in theirs]
    assert (sum(file.stat().st_size for file in Path("index").rglob("*") if file.is_file()) > 30_000) == is_unpacked


def test_long_lists_in_parquet_are_not_read():
    table = {"audio": [encoded(0)], "input_values": [np.zeros(100_000, "f4")], "labels": [[1, 2]]}
    pq.write_table(pa.table(table), "a.parquet", compression="none")
    assert load("a.parquet", ["labels"], index_dir="index")[0]["labels"] == [1, 2]
    assert sum(file.stat().st_size for file in Path("index").rglob("*") if file.is_file()) < 30_000


def test_an_offset_beside_a_clip_that_brings_its_audio_is_not_followed_unless_asked(caplog):
    write_tar("a.tar", [sample(0, 32000) | {"json": {"offset": 0.4, "duration": 2.0}}])
    assert len(load("a.tar", [])[0]["audio"]) == 32000 and "all of its audio" in caplog.text
    assert len(load({"path": "a.tar", "columns": {"offset": "offset"}}, [])[0]["audio"]) == 25600


def test_an_audiofolder_with_parquet_metadata():
    Path("folder").mkdir()
    Path("folder/a.flac").write_bytes(encoded(0))
    pq.write_table(pa.table({"file_name": ["a.flac"], "transcription": ["one"]}), "folder/metadata.parquet")
    assert_rows(load("folder", ["text"]), [("a.flac", encoded(0), "one")])


def test_parquet_that_cannot_be_read_is_refused_by_name():
    pq.write_table(hugging_face_table(), "a.parquet", compression="zstd")
    with pytest.raises(errors.BadFileError, match="ZSTD compression is not read"):
        load("a.parquet", ["text"])
    Path("a.parquet").write_bytes(Path("a.parquet").read_bytes()[:-100])
    with pytest.raises(errors.BadFileError, match="cut short"):
        load("a.parquet", ["text"])
