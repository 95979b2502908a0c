"""Builds three hours of speech translation data from Debian's Asterisk prompts, as WAV, FLAC and Ogg Vorbis.

usage: make_corpus.py FOLDER

Needs ffmpeg and asterisk-core-sounds-{en,es,fr,it,ru}{,-g722}. Units are k-means labels of the target audio.
"""

from __future__ import annotations

import gzip
import io
import random
import re
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import sentencepiece
import soundfile
import torch
import yaml
from fairseq2.data.audio import WaveformToFbankConverter

SOUNDS = Path("/usr/share/asterisk/sounds")
TRANSCRIPTS = "/usr/share/doc/asterisk-core-sounds-{0}/core-sounds-{0}.txt.gz"
LANGS = {"ru": "rus", "fr": "fra", "it": "ita", "en": "eng", "es": "spa"}  # unsorted on purpose
SUBTYPES = {"wav": "PCM_16", "flac": "PCM_16", "ogg": "VORBIS"}
RATE = 16_000
PAIRS = {"en-fr": 613, "fr-es": 487, "es-it": 401, "it-ru": 293, "ru-en": 206}
MOST_SECONDS = 15
UNITS = 1000
PIECES = 2000


class Prompt(NamedTuple):
    text: str
    samples: np.ndarray  # int16


@dataclass(frozen=True)
class Row:
    name: str
    samples: np.ndarray  # in the source language
    text: str  # in the target language, as `units` is
    units: list[int]

    @property
    def seconds(self) -> float:
        return len(self.samples) / RATE


def read_prompts(lang: str) -> dict[str, Prompt]:
    """The spoken prompts of a language; tones and silences have a bracketed transcript."""
    texts = {}
    for line in gzip.decompress(Path(TRANSCRIPTS.format(lang)).read_bytes()).decode("utf-8-sig").splitlines():
        match = re.fullmatch(r"([\w/-]+):\s*([^\[\]()<>]*\w[^\[\]()<>]*)", line.strip())
        if match:
            path = SOUNDS / lang / f"{match[1]}.g722"
            if path.exists() and path.stat().st_size >= 2000:  # a quarter of a second
                texts[match[1]] = " ".join(match[2].split())
    names, prompts = sorted(texts), {}
    with tempfile.TemporaryDirectory() as tmp:
        for start in range(0, len(names), 100):  # starting ffmpeg costs more than decoding a prompt
            chunk = list(enumerate(names[start : start + 100]))
            command = ["ffmpeg", "-nostdin", "-v", "error", "-y"]
            for _, name in chunk:
                command += ["-f", "g722", "-i", str(SOUNDS / lang / f"{name}.g722")]
            for i, _ in chunk:
                command += ["-map", str(i), "-f", "s16le", f"{tmp}/{i}"]
            subprocess.run(command, check=True)
            for i, name in chunk:
                prompts[name] = Prompt(texts[name], np.fromfile(f"{tmp}/{i}", "<i2"))
    return prompts


def label_units(prompts: dict[Any, Prompt], count: int) -> dict[Any, list[int]]:
    """Labels every 20 ms of each prompt with its k-means cluster in fbank space."""
    convert, features = WaveformToFbankConverter(channel_last=True), {}
    for key, prompt in prompts.items():
        waveform = torch.from_numpy(prompt.samples).float()[:, None]
        fbank = convert({"waveform": waveform, "sample_rate": float(RATE)})["fbank"]
        features[key] = fbank[: len(fbank) // 2 * 2].reshape(-1, 2, 80).mean(1)
    points = torch.cat(list(features.values()))
    order = torch.randperm(len(points), generator=torch.Generator().manual_seed(0))
    points = points[order[:20_000]]
    centres = points[:count].clone()
    for _ in range(10):
        nearest = torch.cdist(points, centres).argmin(1)
        sizes = torch.bincount(nearest, minlength=count)[:, None]
        sums = torch.zeros_like(centres).index_add_(0, nearest, points)
        centres = torch.where(sizes > 0, sums / sizes, centres)
    return {key: torch.cdist(x, centres).argmin(1).tolist() for key, x in features.items()}


def train_tokenizer(path: Path, texts: list[str]) -> None:
    with path.open("wb") as model:  # through file objects, so that the model records no path
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(texts),
            model_writer=model,
            vocab_size=PIECES,
            model_type="unigram",
            pad_id=3,
            num_threads=1,
            minloglevel=2,
        )


def join_rows(pool: list[Row], count: int, rng: random.Random) -> Iterator[Row]:
    """Clips of 1 to 15 s, about 6 s on average, made of whole prompts."""
    for number in range(count):
        goal = min(max(rng.gammavariate(3.5, 1.85), 1.5), MOST_SECONDS - 0.1)
        parts: list[Row] = []
        seconds = 0.0
        while seconds < max(goal - 0.8, 1):
            fitting = [row for row in pool if seconds + row.seconds <= goal]
            parts.append(rng.choice(fitting) if fitting else min(pool, key=lambda r: r.seconds))
            seconds += parts[-1].seconds
        yield Row(
            f"{number:05}",
            np.concatenate([part.samples for part in parts]),
            " ".join(part.text for part in parts),
            [unit for part in parts for unit in part.units],
        )


def write_manifest(out: Path, pair: str, extension: str, rows: list[Row]) -> None:
    """Writes a manifest, and its audio in a stored zip."""
    name, lines = f"{pair}-{extension}", ["id\taudio\traw_tgt_text\ttgt_text\ttgt_lang"]
    with zipfile.ZipFile(out / "audio" / f"{name}.zip", "w") as archive:
        for row in rows:
            row_id, buffer = f"{pair}_{row.name}", io.BytesIO()
            soundfile.write(buffer, row.samples, RATE, SUBTYPES[extension], format=extension)
            info = zipfile.ZipInfo(f"{row_id}.{extension}")
            archive.writestr(info, buffer.getvalue())
            cell = f"{name}.zip:{info.header_offset + len(info.FileHeader())}:{info.file_size}"
            lines.append("\t".join([row_id, cell, row.text, " ".join(map(str, row.units)), LANGS[pair[-2:]]]))
    (out / "manifests" / f"{name}.tsv").write_text("\n".join(lines) + "\n", encoding="utf-8")


def write_recipe(out: Path, extension: str) -> None:
    langs = list(LANGS.values())
    section = {
        "manifest_list": ",".join(f"{pair}-{extension}" for pair in PAIRS),
        "manifest_path_prefix": "manifests",
        "audio": {
            "audio_root_dir": "audio",
            "fbanks_num_mel_bins": 80,
            "fbanks_standardize_audio": True,
            "fbanks_waveform_scale": 32768,
        },
        "text_tokenization": {"spm_path": "spm.model", "langtoks": langs},
        "unit_tokenization": {"num_units": UNITS, "langtoks": langs[::-1]},
        "fbank_feats_pad_idx": 0,
        "max_seconds_per_input_audio": MOST_SECONDS,
        "max_tgt_text_tokens_per_sample": 300,
        "max_units_per_sample": 1500,
        "max_tgt_text_tokens_per_batch": 1000,
        "shuffle_window": 1000,
        "num_threads": 5,
        "prefech_batches": 10,
    }
    (out / f"{extension}.yaml").write_text(yaml.safe_dump({"train_data": section}, sort_keys=False))


def main(out: Path) -> None:
    torch.set_num_threads(1)
    rng = random.Random(0)
    for folder in ("audio", "manifests"):
        (out / folder).mkdir(parents=True, exist_ok=True)
    prompts = {lang: read_prompts(lang) for lang in sorted(LANGS)}
    targets = {(pair[-2:], name): prompt for pair in PAIRS for name, prompt in prompts[pair[-2:]].items()}
    units = label_units(targets, UNITS)
    train_tokenizer(out / "spm.model", [prompt.text for prompt in targets.values()])
    for pair, count in PAIRS.items():
        source, target = pair.split("-")
        pool = [
            Row(name, prompt.samples, prompts[target][name].text, units[target, name])
            for name, prompt in prompts[source].items()
            if name in prompts[target]
        ]
        rows = list(join_rows(pool, count, rng))
        for extension in SUBTYPES:
            write_manifest(out, pair, extension, rows)
    for extension in SUBTYPES:
        write_recipe(out, extension)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
