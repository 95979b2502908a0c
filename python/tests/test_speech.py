"""The speech loader, against Kaldi's features and SentencePiece's ids."""

import copy
import csv
import itertools
import json
import pickle
import types
from pathlib import Path

import numpy as np
import pytest
import sentencepiece
import soundfile
import torch

from rankwise import errors
from rankwise.speech import AudioProcessingConfig, DataLoadingConfig, UnityDataLoader
from speech import fbank


def load(corpus, *place, section="train_data", **keys):
    config = DataLoadingConfig.from_recipe(corpus / "recipe.yaml", section, **keys)
    return UnityDataLoader(config, *place, float_dtype=torch.float32)


def ids(batches):
    return [
        [row for row, filler in zip(batch.row_ids, batch.is_filler, strict=True) if not filler] for batch in batches
    ]


def test_a_batch_holds_kaldis_features_and_sentencepieces_ids(corpus):
    with open(corpus / "manifests/eval-fra.tsv") as manifest:
        rows = {row["id"]: row for row in csv.DictReader(manifest, delimiter="\t")}
    pieces = sentencepiece.SentencePieceProcessor(model_file=str(corpus / "spm.model"))
    loader = load(corpus, section="eval_data", manifest_list="eval-fra")
    (batch,) = loader.iterate_batches()
    speech, units = batch
    assert batch.row_ids == list(rows) and not batch.is_filler.any()
    for place, row in enumerate(rows.values()):
        expected = fbank(soundfile.read(corpus / "audio" / row["audio"], dtype="float32")[0])
        np.testing.assert_allclose(speech.src_tokens[place, : speech.src_lengths[place]], expected, atol=1e-2)
        text = [*pieces.encode(row["raw_tgt_text"]), pieces.eos_id()]
        assert speech.target_tokens[place, 1 : speech.target_lengths[place]].tolist() == text
        assert loader.spm_encoder(row["raw_tgt_text"]).tolist() == text
        assert (units.target_tokens[place, 1 : units.target_lengths[place] - 1] - 4).tolist() == list(
            map(int, row["tgt_text"].split())
        )
    assert speech.prefix_tokens[0].tolist() == loader.text_prefix_tokens["fra"]
    assert (loader.text_tokenizer.vocab_info.pad_idx, loader.unit_tokenizer.vocab_info.pad_idx) == (pieces.pad_id(), 1)
    assert pickle.loads(pickle.dumps(batch._replace(text_to_units=None))).row_ids == batch.row_ids


def test_a_state_is_small_json_and_holds_on_another_rank_count(corpus):
    alone = load(corpus)
    next(alone.iterate_batches())
    state = json.dumps(alone.state_dict())
    assert len(state) < 1000
    rest, slices = ids(alone.iterate_batches()), []
    for rank in range(3):
        loader = load(corpus, rank, 3)
        loader.load_state_dict(json.loads(state))
        slices.append(ids(loader.iterate_batches()))
    assert [sum(step, []) for step in zip(*slices, strict=True)] == rest
    assert len(rest) == alone.steps() - 1
    alone.reset()
    assert alone.epoch == 2 and ids(alone.iterate_batches())[1:] != rest
    with pytest.raises(errors.MismatchError, match="changed"):
        load(corpus, seed=1).load_state_dict(json.loads(state))


def test_a_loop_gives_a_whole_epoch_and_moves_on(corpus):
    def make():
        return load(corpus, section="eval_data", fixed_batch_size=16, micro_batches=2, shuffle_window=100)

    by_hand, loader, epochs = make(), make(), []
    for _ in range(3):
        epochs.append(ids(by_hand.iterate_batches()))
        by_hand.reset()
    assert len(loader) == len(epochs[0]) and next(iter(loader)).row_ids == epochs[0][0]
    assert ids(itertools.islice(loader, len(loader))) == epochs[0] != epochs[1] and loader.epoch == 2

    assert ids(itertools.islice(loader, 2)) == epochs[1][:2]
    copied = pickle.loads(pickle.dumps(loader))
    assert next(iter(copied)) and ids(copied) == epochs[1][2:] and ids(copied) == epochs[2]
    assert ids(loader.iterate_batches()) == epochs[1][2:] and ids(loader) == epochs[2]


def test_a_batch_that_is_moved_or_pinned_keeps_its_rows_names(corpus, monkeypatch):
    batch = next(iter(load(corpus, section="eval_data")))
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor.to("meta"))  # the real one needs a GPU
    for moved in batch.to("meta", non_blocking=True), batch.pin_memory():
        tensors = [*moved.speech_to_text, *moved.text_to_units, moved.is_filler]
        assert all(tensor is None or tensor.is_meta for tensor in tensors) and moved.row_ids == batch.row_ids
    assert batch.is_filler.is_cpu and batch.speech_to_text.to("meta").src_tokens.is_meta
    assert batch._replace(text_to_units=None).to("meta").text_to_units is None


def test_configurations_mean_what_they_mean_upstream(corpus):
    assert DataLoadingConfig().shuffle_window == 1000 and DataLoadingConfig.deserialize({}).shuffle_window is None
    config = DataLoadingConfig.from_recipe(corpus / "recipe.yaml", audio={"fbanks_num_mel_bins": 40})
    assert config.audio == AudioProcessingConfig(str(corpus / "audio"), fbanks_num_mel_bins=40)
    assert DataLoadingConfig.deserialize(config.serialize()) == config
    batch = next(UnityDataLoader(types.SimpleNamespace(**vars(config))).iterate_batches())
    assert (batch.speech_to_text.src_tokens.dtype, batch.speech_to_text.src_tokens.shape[2]) == (torch.float16, 40)
    with pytest.raises(ValueError, match="shuffle_windw.*shuffle_window"):
        load(corpus, shuffle_windw=1)
    with pytest.raises(FileNotFoundError, match="absent.yaml"):
        DataLoadingConfig.from_recipe("absent.yaml")


def test_bad_rows_are_logged_and_counted(corpus, tmp_path, caplog):
    (tmp_path / "some.tsv").write_text((corpus / "manifests/eval-eng.tsv").read_text() + "x\tno.wav\tone\t1\teng\n")
    loader = load(corpus, manifest_list=str(tmp_path / "some"))
    assert loader.row_counts()["bad_audio"] == 1
    assert loader.skipped_rows() == [{"manifest": str(tmp_path / "some.tsv"), "line": 22, "reason": "bad_audio"}]
    assert [record.name for record in caplog.records if "some.tsv:22" in record.message] == ["rankwise"]
    with pytest.raises(errors.BadRowError) as raised:
        load(corpus, manifest_list=str(tmp_path / "some"), on_bad_row="fail")
    assert raised.value.line == 22


def test_a_second_loop_with_no_reset_warns(corpus, caplog):
    loader = load(corpus, section="eval_data")
    assert list(loader.iterate_batches())
    loader.load_state_dict(loader.state_dict())
    assert not list(loader.iterate_batches()) and not caplog.records
    assert not list(loader.iterate_batches()) and "call reset()" in caplog.text


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_dataloaders_worker_warns(corpus, caplog):
    loader = load(corpus, section="eval_data")

    def warnings_of_a_batch(_):
        next(loader.iterate_batches())
        return caplog.text

    options = {"num_workers": 1, "timeout": 60, "multiprocessing_context": "fork"}
    assert not warnings_of_a_batch(0)
    (text,) = torch.utils.data.DataLoader([0], None, collate_fn=warnings_of_a_batch, **options)
    assert "num_workers=0" in text


def test_a_state_that_need_not_match_starts_the_next_epoch_only_if_it_does_not(corpus):
    loader, same, other = load(corpus), load(corpus), load(corpus, fixed_batch_size=3)
    next(loader.iterate_batches())
    for each in same, other:
        each.load_state_dict(loader.state_dict(), strict=False)
    assert [(each.epoch, each.state_dict()["step"]) for each in (same, other)] == [(1, 1), (2, 0)]


def test_later_keys_and_spellings(corpus):
    keys = {"max_frames_per_batch": None, "max_tgt_text_tokens_per_batch": 400, "batch_ranks": 1}
    loader = load(corpus, manifest_list=["eval-eng", "eval-fra"], prefetch_batches=2, max_batch_size=3, **keys)
    assert (loader.config.prefech_batches, len(loader.manifest_paths)) == (2, 2)
    assert max(map(len, ids(loader.iterate_batches()))) == loader.tgt_text_batch_shapes[0][0] == 3
    with pytest.raises(errors.InvalidArgumentError, match="both are given"):
        load(corpus, prefetch_batches=2, prefech_batches=3)

    header, first, *_ = (corpus / "manifests/eval-eng.tsv").read_text().splitlines()
    Path("quoted.tsv").write_text(header + '\n"' + first.replace("\t", '"\t"') + '"\n')
    quoted = load(corpus, manifest_list=[Path("quoted.tsv").resolve()], format="quoted_tsv")
    assert ids(quoted.iterate_batches()) == [[first.split("\t")[0]]]


def test_a_configuration_that_was_pickled_before_the_later_keys_still_works(corpus):
    config = DataLoadingConfig.from_recipe(corpus / "recipe.yaml")
    old = copy.deepcopy(config)
    del old.max_batch_size, old.format
    old = pickle.loads(pickle.dumps(old))
    assert UnityDataLoader(old).state_dict() == UnityDataLoader(config).state_dict()
    assert DataLoadingConfig.deserialize(old.serialize()).max_batch_size is None
