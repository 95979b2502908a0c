"""The fine-tuning examples, with tiny random models. They share a job, since transformers is slow to import."""

import contextlib
import json
import os
import string
import sys
from pathlib import Path

import pytest
import torch

from launchers import fork_ranks, on_ranks
from test_loader import write_clips

EXAMPLES = Path(__file__).parents[2] / "examples"


def save_whisper():
    import transformers

    special = ["endoftext", "startoftranscript", "en", "translate", "transcribe", "notimestamps"]
    vocabulary = {piece: at for at, piece in enumerate(["Ġ", *"emorw", *(f"<|{name}|>" for name in special)])}
    end, start, english, _, transcribe, no_times = range(6, 12)
    transformers.WhisperTokenizer(
        vocabulary, [], pad_token="<|endoftext|>", extra_special_tokens=list(vocabulary)[start:]
    ).save_pretrained("model")
    ids = {"pad_token_id": end, "bos_token_id": end, "eos_token_id": end, "decoder_start_token_id": start}
    sizes = {"layers": 1, "attention_heads": 1, "ffn_dim": 8}
    sizes = {f"{half}_{name}": size for half in ("encoder", "decoder") for name, size in sizes.items()}
    config = transformers.WhisperConfig(vocab_size=12, d_model=8, begin_suppress_tokens=None, **ids, **sizes)
    model = transformers.WhisperForConditionalGeneration(config)
    prompts = {"lang_to_id": {"<|en|>": english}, "task_to_id": {"transcribe": transcribe}, "is_multilingual": True}
    model.generation_config = transformers.GenerationConfig(
        max_length=8, no_timestamps_token_id=no_times, **ids, **prompts
    )
    model.save_pretrained("model")


def save_wav2vec2():
    import transformers

    pieces = ["<pad>", "<s>", "</s>", "<unk>", "|", *string.ascii_uppercase]
    Path("vocab.json").write_text(json.dumps({piece: at for at, piece in enumerate(pieces)}))
    extractor = transformers.Wav2Vec2FeatureExtractor(return_attention_mask=True)
    transformers.Wav2Vec2Processor(extractor, transformers.Wav2Vec2CTCTokenizer("vocab.json")).save_pretrained("model")
    config = transformers.Wav2Vec2Config(
        vocab_size=len(pieces),
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=1,
        intermediate_size=16,
        conv_dim=[8, 8],
        conv_kernel=[10, 8],
        conv_stride=[10, 8],
        num_conv_pos_embeddings=8,
        feat_extract_norm="layer",
        **dict.fromkeys(["hidden_dropout", "activation_dropout", "attention_dropout", "final_dropout"], 0.0),
    )
    transformers.Wav2Vec2ForCTC(config).save_pretrained("model")


def run_example(main, *words):
    with open("printed", "a") as out, contextlib.redirect_stdout(out):
        main(["train/rows.tsv", "eval/rows.tsv", "--model", "model", "--learning-rate", "0.01", *map(str, words)])


def stop_and_resume(main):
    def report(ranks, *words):
        fork_ranks(ranks, run_example, main, *words)
        return json.loads(Path("printed").read_text().splitlines()[-1])

    # Steps of 4, 4 and 2 rows, and 4 and 1 to evaluate: three ranks get unequal slices, and filler.
    write_clips("train", 10)
    write_clips("eval", 5)
    stopped = report(2, "--batch-size", 2, "--steps", 1, "--checkpoint", "saved.pt")
    resumed = report(3, "--batch-size", 2, "--steps", 4, "--checkpoint", "saved.pt")
    unbroken = report(1, "--batch-size", 4, "--steps", 4, "--checkpoint", "unbroken.pt")
    assert (stopped["steps"], stopped["rows"], resumed["rows"], resumed["words"]) == (1, 5, 5, 9)
    assert resumed == pytest.approx(unbroken, rel=1e-3) and resumed["loss"] < stopped["loss"]
    ours, theirs = (torch.load(name, weights_only=True)["losses"] for name in ("saved.pt", "unbroken.pt"))
    assert ours == pytest.approx(theirs, rel=1e-3)


def job():
    sys.path.insert(0, str(EXAMPLES))
    import finetune_wav2vec2
    import finetune_whisper

    for save, example in (save_whisper, finetune_whisper), (save_wav2vec2, finetune_wav2vec2):
        Path(example.__name__).mkdir()
        os.chdir(example.__name__)
        torch.manual_seed(0)
        save()
        stop_and_resume(example.main)
        os.chdir("..")


def test_both_stop_on_two_ranks_and_resume_on_three_as_if_unbroken():
    on_ranks("alone", job, CUDA_VISIBLE_DEVICES="", HF_HUB_OFFLINE="1")


def test_word_errors(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    from finetuning import word_errors, words

    pairs = [("It's one, two.", "IT'S ONE TWO"), ("a b c d", "b x d e"), ("", "a b"), ("a b", "")]
    assert [word_errors(words(expected), words(found)) for expected, found in pairs] == [0, 3, 2, 2]
