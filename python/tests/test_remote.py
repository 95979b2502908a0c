"""Corpora and caches on servers, against the same on a disk."""

import json
import os
import shutil
import subprocess
import time
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import torch
from lhotse.kaldi import export_to_kaldi

import rankwise
import servers
from launchers import run
from rankwise import errors
from rankwise.cache import CachedBatchLoader, CachedBatchWriter
from rankwise.speech import DataLoadingConfig, UnityDataLoader
from test_lhotse import cuts_of, recording, trimmed
from test_loader import write_clips
from test_shards import encoded, hugging_face_table, sample, write_tar

PLACE = {"rank": 0, "world_size": 1}
CORPORA = ["clips/rows.tsv", "lists/up.jsonl", "tree", "shards/*.tar", "shards/{0..3}.tar", "**/1.tar", "cuts.jsonl.gz"]
CORPORA += ["kaldi", "shar", "nemo", "new.parquet", "old.parquet"]


@pytest.fixture(scope="module")
def site(tmp_path_factory, corpus):
    """A folder with the bucket `data`, which has each kind of corpus."""
    site = tmp_path_factory.mktemp("site")
    shutil.copytree(corpus, site / "data/speech")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(site / "data")
        write_clips("clips", 12)
        for folder in "lists", "tree/a b/é+", "shards", "shar", "nemo":
            Path(folder).mkdir(parents=True)
        Path("lists/up.jsonl").write_text('{"audio_filepath": "../clips/1.wav", "offset": 0.1, "duration": 0.05}\n')
        Path("lists/odd.csv").write_text("audio\n../tree/a b/é+/z%20.flac\n../tree/a b/y#?.flac\n")
        for number, name in enumerate(["tree/x", "tree/a b/y#?", "tree/a b/é+/z%20"]):
            Path(f"{name}.flac").write_bytes(encoded(number))
            Path(f"{name}.txt").write_text("words " * number)
        for shard in range(4):
            write_tar(
                f"shards/{shard}.tar", (sample(row % 9, 20_000) | {"__key__": f"{shard}-{row}"} for row in range(25))
            )
        cuts = cuts_of(recording("talk.flac"))
        export_to_kaldi(*cuts_of(recording("call.wav")).decompose()[:2], "kaldi")
        trimmed(cuts).to_file("cuts.jsonl.gz")
        trimmed(cuts).to_shar("shar", fields={"recording": "flac"}, shard_size=1)
        write_tar("nemo/audio_0.tar", [{"__key__": "a", "flac": encoded(0)}])
        Path("nemo/tarred_audio_manifest.json").write_text('{"audio_filepath": "a.flac", "shard_id": 0, "text": "a"}')
        pq.write_table(hugging_face_table(), "new.parquet", compression="none", use_dictionary=False)
        pq.write_table(hugging_face_table(), "old.parquet")
    return site


@pytest.fixture
def server(site, monkeypatch, tmp_path):
    with servers.Server(site) as server:
        servers.isolate(monkeypatch, tmp_path, server.url)
        yield server


def loader(data, **keys):
    return rankwise.Loader(data, **PLACE | {"batch_size": 4, "on_bad_row": "fail"} | keys)


def plain(batches):
    def value(each):
        return each.numpy().tobytes() if isinstance(each, torch.Tensor) else each

    return [{name: value(each) for name, each in batch.items()} for batch in batches]


def loaded(data, **keys):
    """An epoch, and a state, which holds a digest of the index."""
    made = loader(data, **keys)
    return plain(made), made.state_dict()["fingerprint"]


def speech(top, **keys):
    config = DataLoadingConfig.from_recipe(f"{top}/speech/recipe.yaml", **keys)
    return [batch.speech_to_text.src_tokens.numpy().tobytes() for batch in UnityDataLoader(config, 0, 1)]


def test_every_kind_of_corpus_loads_from_s3_which_checks_the_signatures(site, monkeypatch, tmp_path):
    servers.isolate(monkeypatch, tmp_path, "http://127.0.0.1:1")
    with servers.moto(os.environ) as moto:
        bucket = moto.client("s3")
        bucket.create_bucket(Bucket="data")
        for path in (site / "data").rglob("*"):
            if path.is_file() and "speech" not in path.parts:
                bucket.put_object(Bucket="data", Key=str(path.relative_to(site / "data")), Body=path.read_bytes())
        bucket.put_object(Bucket="data", Key="tree/", Body=b"")
        moto.check_signatures(True)
        monkeypatch.setenv("AWS_ENDPOINT_URL", moto.url)
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", moto.key)
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", moto.secret)
        for name in CORPORA:
            assert loaded(f"s3://data/{name}") == loaded(site / "data" / name), name
        with pytest.raises(OSError, match="s3://data/lost.tsv"):
            loaded("s3://data/lost.tsv")
        with pytest.raises(OSError, match="s3://lost/a.tsv: at 127.0.0.1:.*NoSuchBucket"):
            loaded("s3://lost/a.tsv")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
        with pytest.raises(errors.RankwiseError, match="s3://data/clips/rows.tsv.*SignatureDoesNotMatch"):
            loaded("s3://data/clips/rows.tsv")


def test_a_web_server_serves_what_needs_no_list(site, server):
    for name in (
        "lists/up.jsonl",
        "lists/odd.csv",
        "shards/{0..3}.tar",
        "cuts.jsonl.gz",
        "kaldi/wav.scp",
        "shar/cuts.000000.jsonl.gz",
    ):
        assert loaded(f"{server.url}/data/{name}") == loaded(site / "data" / name), name
    with pytest.raises(errors.BadFileError, match="range"):
        loaded(f"{server.url}/data/shards/*.tar")
    Path("rows.csv").write_text(f"audio\n{server.url}/data/clips/0.wav\ns3://data/clips/1.wav\ns3://data/lost.wav")
    mixed = loader("rows.csv", on_bad_row="skip")
    assert [len(batch["id"]) for batch in mixed] == [2] and mixed.skipped_rows()[0]["line"] == 4


def test_tokenizers_noise_crops_and_seamless_recipes_come_from_urls(site, server):
    def rich(top):
        outputs = {"audio": "waveform", "labels": {"type": "tokens", "model": f"{top}/speech/spm.model"}}
        return loaded(
            f"{top}/clips/rows.tsv", outputs=outputs, crop_seconds=0.1, augment={"noise": {"data": f"{top}/tree"}}
        )

    assert rich("s3://data") == rich(site / "data")
    assert speech("s3://data") == speech(f"{server.url}/data") == speech(site / "data")


def test_a_clip_is_one_request_on_a_kept_connection_and_neighbours_share_one(site, server):
    server.latency = 0.02
    made = loader("s3://data/shards/*.tar", num_threads=1, batch_size=1)
    len(made), server.take()
    before, server.most_at_once = made.timings(), 0
    assert len(list(made)) == 100 and server.most_at_once > 10
    first, timings = server.take(), made.timings()
    own = sum(len(encoded(row % 9, 20_000)) for row in range(25)) * 4
    assert (len(first), sum(request.length for request in first)) == (100, own)
    assert [timings[count] - before[count] for count in ("requests", "bytes")] == [100, own]
    list(made), list(made)
    assert len({request.connection for request in first + server.take()}) <= 120

    server.latency, keys = 0, {"shuffle": False, "batch_size": 10}
    made = loader("s3://data/shards/*.tar", **keys)
    len(made), server.take()
    assert plain(made) == plain(loader(site / "data/shards/*.tar", **keys)) and len(server.take()) < 20


@pytest.mark.parametrize("faults", [servers.FAULTS, ["whole"]], ids=["each", "no ranges"])
def test_faults_change_neither_the_index_nor_a_batch(site, server, faults):
    data = ["shards/*.tar", "tree", "clips/rows.tsv", "new.parquet"]
    expected = loaded([site / "data" / name for name in data])
    server.faults, server.rate = faults, 0.01 * len(faults) if len(faults) > 1 else 1
    for attempt in range(10):
        made = loader([f"s3://data/{name}" for name in data], index_dir=f"index{attempt}")
        assert (plain(made), made.state_dict()["fingerprint"]) == expected
        if server.met >= set(faults):
            break
    assert server.met >= set(faults) and (made.timings()["retries"] > 0) == (len(faults) > 1)


def test_a_server_that_stays_down_is_one_error_that_names_the_object(server, monkeypatch, caplog):
    monkeypatch.setenv("RANKWISE_DEADLINE", "2")
    made, expected = loader("s3://data/clips/rows.tsv"), plain(loader("s3://data/clips/rows.tsv"))
    batches = iter(made)
    for faults in ["503"], ["silent"]:
        server.faults, server.rate = faults, 1
        with pytest.raises(OSError, match=r"s3://data/clips/\d+.wav.*deadline"):
            next(batches)
    assert "will try again" in caplog.text and not made.skipped_rows()
    server.rate = 0
    assert plain(batches) == expected

    server.intercept = lambda request: request.name.endswith("/3.wav") and (403,)
    with pytest.raises(errors.RankwiseError, match="3.wav.*403"):
        loaded("s3://data/clips/rows.tsv", index_dir="other", on_bad_row="skip")
    assert not list(Path("other").glob("*.index"))
    # Nor does a local file of the same name stand in.
    shutil.copytree(server.folder / "data/clips", ".", dirs_exist_ok=True)
    server.intercept = lambda request: request.name.endswith(".wav") and (403,)
    with pytest.raises(errors.RankwiseError, match="403"):
        loaded("s3://data/clips/rows.tsv", index_dir="other")


def test_an_object_that_changes_is_noticed(server, tmp_path):
    server.folder = tmp_path
    Path("b").mkdir()
    write_tar("b/a.tar", map(sample, range(4)))
    made = loader("s3://b/a.tar", on_bad_row="skip")
    list(made)
    write_tar("b/a.tar", map(sample, range(4, 0, -1)))
    with pytest.raises(errors.RankwiseError, match="s3://b/a.tar: it has changed"):
        list(made)
    assert loaded("s3://b/a.tar") == loaded("b/a.tar")

    # Whichever of a batch's rows it is, and whichever ends last.
    write_clips("b/clips", 8)
    made = loader("s3://b/clips/rows.tsv", on_bad_row="skip", batch_size=8)
    list(made)
    Path("b/clips/3.wav").write_bytes(Path("b/clips/3.wav").read_bytes()[:-4] + bytes(4))
    server.intercept = lambda request: time.sleep(0.03 * (not request.name.endswith("3.wav")))
    for epoch in range(6):
        made.set_epoch(epoch)
        with pytest.raises(errors.RankwiseError, match="3.wav: it has changed"):
            list(made)
    assert not made.skipped_rows()


def test_a_forked_child_has_connections_of_its_own(server):
    made = loader("s3://data/shards/0.tar")
    expected, used = plain(made), {request.connection for request in server.take()}
    made.set_epoch(0)
    batches = iter(made)
    next(batches)
    if (child := os.fork()) == 0:
        try:
            os._exit(plain(batches) != expected[1:])
        finally:
            os._exit(2)
    assert plain(batches) == expected[1:] and os.waitpid(child, 0)[1] == 0
    assert {request.connection for request in server.take()} - used


def test_caches_are_replayed_with_a_request_for_the_directory_and_one_for_the_slice(site, server, tmp_path):
    server.folder = tmp_path
    shutil.copytree(site / "data/speech", "b/speech")
    run("alone", "-m", "rankwise", "warm", "b/speech/recipe.yaml", "--cache", "b/warm")
    expected = speech("b")
    shutil.rmtree("b/speech/audio")
    assert speech("s3://b", cache_dir="s3://b/warm") == speech("b", cache_dir=f"{server.url}/b/warm") == expected

    writer, steps = CachedBatchWriter(Path("b/own")), torch.randn(3, 8, 30_000)
    writer.start_epoch(1)
    for step in steps:
        writer.save(step)
    writer.finish()
    for url in "s3://b/own", f"{server.url}/b/own":
        replay = CachedBatchLoader(url, 4, rank=1, world_size=2)
        replay.start_epoch(1)
        server.take()
        assert torch.equal(torch.stack([batch for (batch,) in replay]), steps[:, 4:])
        lengths = [request.length for request in server.take(".zip")]
        assert len(lengths) == 6 and sum(lengths) < 1.1 * steps[:, 4:].nbytes
    (writer := CachedBatchWriter(Path("s3://b/new"))).start_epoch(1)
    with pytest.raises(errors.RankwiseError, match="can only be read"):
        writer.save(steps[0])


def test_an_index_in_a_bucket_spares_other_hosts_the_audio(site, server, tmp_path):
    server.folder, names = tmp_path, ["shards/*.tar", "clips/rows.tsv", "tree", "shar", "nemo", "old.parquet"]
    shutil.copytree(site / "data", "b")
    recipe = {"train_data": {"data": [str(site / "data" / name) for name in names], "batch_size": 1}}
    Path("recipe.yaml").write_text(json.dumps(recipe))
    run("alone", "-m", "rankwise", "index", "recipe.yaml", "--out", "b/index")
    made = loader([f"s3://b/{name}" for name in names], index_dir="s3://b/index")
    len(made)
    requests = [request for request in server.take() if request.path.endswith((".wav", ".flac", ".tar", ".parquet"))]
    assert max(request.length for request in requests) <= 16 << 10
    assert not any(request.path.endswith((".wav", ".flac")) and request.length > 1 for request in requests)
    assert (plain(made), made.state_dict()["fingerprint"]) == loaded(recipe["train_data"]["data"])
    with pytest.raises(errors.BadFileError, match="rankwise index"):
        loaded("s3://b/tree", index_dir="s3://b/none")


def copies():
    return list(Path("scratch").rglob("*.copy1"))


@pytest.mark.parametrize("name, keys", [("shards/*.tar", {}), ("clips/rows.tsv", {}), ("tree", {"crop_seconds": 0.1})])
def test_with_a_disk_cache_a_hosts_ranks_ask_for_no_clip_twice(site, server, monkeypatch, name, keys):
    def two_ranks(top):
        return [loader(f"{top}/{name}", rank=rank, world_size=2, **keys) for rank in range(2)]

    expected = [[plain(made) for _ in range(2)] for made in two_ranks(site / "data")]
    monkeypatch.setenv("RANKWISE_DISK_CACHE", "scratch")
    monkeypatch.setenv("RANKWISE_DISK_CACHE_GB", "1")
    ranks = two_ranks("s3://data")
    list(map(len, ranks))
    assert list(map(plain, ranks)) == [epochs[0] for epochs in expected]
    server.take()
    assert list(map(plain, ranks)) == [epochs[1] for epochs in expected] and not server.take()
    # As a power cut may leave them.
    for copy in copies()[:2]:
        copy.write_bytes(bytes(copy.stat().st_size))
    assert list(map(plain, two_ranks("s3://data"))) == [epochs[0] for epochs in expected]


def test_a_disk_cache_keeps_to_its_budget_and_to_its_own_files(server, monkeypatch, tmp_path, site):
    server.folder = tmp_path
    shutil.copytree(site / "data/shards", "b")
    write_clips("b/clips", 3)
    monkeypatch.setenv("RANKWISE_DISK_CACHE", "scratch")
    with pytest.raises(errors.RankwiseError, match="RANKWISE_DISK_CACHE_GB"):
        loaded("s3://b/0.tar")
    monkeypatch.setenv("RANKWISE_DISK_CACHE_GB", "0.0005")

    # A later job does not take an earlier one's copy of what has changed.
    loaded("s3://b/clips/rows.tsv")
    Path("b/clips/0.wav").write_bytes(Path("b/clips/0.wav").read_bytes()[:-4] + bytes(4))
    assert loaded("s3://b/clips/rows.tsv")[0] == loaded("b/clips/rows.tsv")[0]

    (foreign := copies()[0].with_name("notes.txt")).write_text("mine")
    Path("recipe.yaml").write_text("train_data: {data: 's3://b/*.tar', batch_size: 4}")
    server.latency = 0.01
    with subprocess.Popen(["rankwise", "warm", "recipe.yaml", "--cache", "warm", "--epochs", "1000"]) as killed:
        while len(copies()) < 8 and killed.poll() is None:
            pass
        killed.kill()
    for shard in range(2):
        for copy in copies():  # as if from a job before this process
            os.utime(copy, (0, 0))
        made = loader(f"s3://b/{shard}.tar")
        list(made), server.take()
        assert plain(made) and 10 < len(server.take()) < 20
        assert sum(copy.stat().st_size for copy in copies()) <= 500_000
    list(loader("s3://b/3.tar")), server.take()
    assert plain(made) and len(server.take()) < 20
    assert foreign.read_text() == "mine"
