"""The fine-tuning examples and the tutorial, with tiny models. They share a job, as transformers is slow to import."""

import contextlib
import json
import os
import re
import runpy
import string
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from launchers import fork_ranks, in_fork
from test_loader import write_clips
from test_manual import ROOT, blocks

EXAMPLES = ROOT / "examples"


def save_whisper(folder="model"):
    import transformers

    special = ["endoftext", "startoftranscript", "en", "translate", "transcribe", "notimestamps"]
    pieces = ["Ġ", *string.ascii_lowercase, *(f"<|{name}|>" for name in special)]
    vocabulary = {piece: at for at, piece in enumerate(pieces)}
    end, start, english, _, transcribe, no_times = range(len(pieces))[-6:]
    transformers.WhisperTokenizer(
        vocabulary, [], pad_token="<|endoftext|>", extra_special_tokens=list(vocabulary)[start:]
    ).save_pretrained(folder)
    ids = {"pad_token_id": end, "bos_token_id": end, "eos_token_id": end, "decoder_start_token_id": start}
    sizes = {"layers": 1, "attention_heads": 1, "ffn_dim": 8}
    sizes = {f"{half}_{name}": size for half in ("encoder", "decoder") for name, size in sizes.items()}
    config = transformers.WhisperConfig(vocab_size=len(pieces), d_model=8, begin_suppress_tokens=None, **ids, **sizes)
    model = transformers.WhisperForConditionalGeneration(config)
    prompts = {"lang_to_id": {"<|en|>": english}, "task_to_id": {"transcribe": transcribe}, "is_multilingual": True}
    model.generation_config = transformers.GenerationConfig(
        max_length=8, no_timestamps_token_id=no_times, **ids, **prompts
    )
    model.save_pretrained(folder)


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


def run_script(*words):
    sys.argv = list(words)
    with open("printed", "a") as out, contextlib.redirect_stdout(out):
        runpy.run_path(words[0], run_name="__main__")


def follow_tutorial():
    """All but the installation, which launch/tutorial does. Forks stand in for torchrun."""
    save_whisper("openai/whisper-tiny")  # a folder of that name comes before the hub
    shown = []
    for language, code, _ in blocks(ROOT / "docs/tutorial.md"):
        if language == "text":
            shown.append(code)
        elif language == "python" and code.startswith("# train.py"):
            Path("train.py").write_text(code)
        elif language == "python":
            Path("snippet.py").write_text(code)
            fork_ranks(1, run_script, "snippet.py")
        elif start := re.fullmatch(r"(?:python|torchrun --standalone --nproc-per-node (\d)) (.*)\n", code):
            fork_ranks(int(start[1] or 1), run_script, *start[2].split())
        elif "pip install" not in code:
            subprocess.run(["bash", "-euc", code], check=True)

    printed = Path("printed").read_text()
    assert next(text for text in shown if "batches of" in text) in printed and printed.count("was heard as") == 3
    steps, losses = zip(*re.findall(r"step (\d+): loss (.*)", printed), strict=True)
    assert list(steps) == 2 * re.findall(r"step (\d+): loss", "".join(shown))
    assert list(map(float, losses[:8])) == pytest.approx(list(map(float, losses[8:])), abs=1.5e-3)
    resumed, unbroken = (torch.load(name, weights_only=True) for name in ("run.pt", "unbroken.pt"))
    assert resumed["loader"] == unbroken["loader"]
    # The losses of a random model hardly differ, but the optimizer's moments depend on every row.
    torch.testing.assert_close(resumed["optimizer"]["state"], unbroken["optimizer"]["state"], rtol=1e-3, atol=1e-6)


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
    follow_tutorial()


def test_the_examples_and_the_tutorial_stop_on_two_ranks_and_resume_on_three_as_if_unbroken():
    in_fork(job, CUDA_VISIBLE_DEVICES="", HF_HUB_OFFLINE="1")


def test_word_errors(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    from finetuning import word_errors, words

    pairs = [("It's one, two.", "IT'S ONE TWO"), ("a b c d", "b x d e"), ("", "a b"), ("a b", "")]
    assert [word_errors(words(expected), words(found)) for expected, found in pairs] == [0, 3, 2, 2]
