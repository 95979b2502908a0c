"""Audio that libsndfile writes, with Kaldi's features of it; and ids from SentencePiece itself."""

import json
import random
from pathlib import Path

import numpy as np
import soundfile

RATE = 16_000
SUBTYPES = {
    "wav": ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ALAW", "ULAW"],
    "flac": ["PCM_16", "PCM_24"],
    "ogg": ["VORBIS"],
    "nist": ["PCM_S8", "PCM_16", "PCM_24", "ULAW", "ALAW"],
    "rf64": ["PCM_16"],
    "mp3": ["MPEG_LAYER_III"],
}


def voice(samples):
    """A gliding buzz over noise, so that every bin has energy that varies; exact in 16 bits."""
    time = np.arange(samples) / RATE
    buzz = sum(np.sin(2 * np.pi * n * (110 * time + 20 * time**2)) / n for n in range(1, 30))
    hiss = np.random.default_rng(0).normal(size=samples)
    return np.round(3000 * (1.2 + np.sin(9 * time)) * (buzz + 0.3 * hiss)) / 32768


def fbank(samples):
    import kaldi_native_fbank as kaldi

    options = kaldi.FbankOptions()
    options.frame_opts.dither, options.mel_opts.num_bins = 0, 80
    computer = kaldi.OnlineFbank(options)
    computer.accept_waveform(RATE, (32768 * samples).tolist())
    frames = np.stack([computer.get_frame(frame) for frame in range(computer.num_frames_ready)])
    return (frames - frames.mean(0)) / frames.std(0, ddof=1)


def write_clips():
    import torch

    mono, expected = voice(21_001), {}
    for extension, subtypes in SUBTYPES.items():
        clips = {f"{subtype}.{extension}": (mono, subtype) for subtype in subtypes}
        clips[f"stereo.{extension}"] = (np.stack([mono, mono[::-1]], 1), subtypes[-1])
        for name, (samples, subtype) in clips.items():
            soundfile.write(name, samples, RATE, subtype)
            expected[name] = torch.from_numpy(fbank(soundfile.read(name, dtype="float32", always_2d=True)[0].mean(1)))
    torch.save(expected, "fbanks.pt")


def started_late(ogg, samples):
    """As a piece cut from a longer stream."""
    pages = []
    for rest in ogg.split(b"OggS")[1:]:
        page, crc = bytearray(b"OggS" + rest), 0
        if position := int.from_bytes(page[6:14], "little"):
            page[6:14] = (position + samples).to_bytes(8, "little")
        page[22:26] = bytes(4)
        for byte in page:
            crc ^= byte << 24
            for _ in range(8):
                crc = crc << 1 ^ (0x104C11DB7 if crc >> 31 else 0)
        page[22:26] = crc.to_bytes(4, "little")
        pages.append(page)
    return b"".join(pages)


def write_resampled_clips():
    """Kaldi's features after scipy's resampler with a long filter. Opus is decoded at the rate of its source."""
    import scipy.signal
    import torch

    rng, expected = np.random.default_rng(0), {}
    clips = [(f"{rate}.wav", rate, "FLOAT", {}) for rate in (8000, 22_050, 44_100, 48_000)]
    clips += [(f"{level}.opus", 48_000, "OPUS", {"format": "OGG", "compression_level": level}) for level in (0.5, 0.97)]
    clips += [("big.nist", 48_000, "PCM_16", {"endian": "BIG"})]
    for name, rate, subtype, options in clips:
        signal = scipy.signal.resample(voice(21_000), 21_000 * rate // RATE)
        samples = np.stack([signal, signal + 0.01 * rng.normal(size=len(signal))], 1)
        soundfile.write(name, samples, rate, subtype, **options)
        common = np.gcd(rate, RATE)
        up, down = RATE // common, rate // common
        lowpass = scipy.signal.firwin(400 * max(up, down) + 1, 1 / max(up, down), window=("kaiser", 12))
        resampled = scipy.signal.resample_poly(soundfile.read(name)[0].mean(1), up, down, window=lowpass)
        expected[name] = torch.from_numpy(fbank(resampled))
    soundfile.write("narrow.opus", voice(21_000), RATE, "OPUS", format="OGG")
    expected["narrow.opus"] = torch.from_numpy(fbank(soundfile.read("narrow.opus")[0]))
    Path("late.opus").write_bytes(started_late(Path("0.5.opus").read_bytes(), 20 * 48_000))
    expected["late.opus"] = expected["0.5.opus"]
    torch.save(expected, "fbanks.pt")


def train_tokenizers():
    import sentencepiece

    rng = random.Random(0)
    syllables = [consonant + vowel for consonant in "bklmnsжт" for vowel in "aeéoи"]
    words = ["".join(rng.choices(syllables, k=rng.randint(1, 3))) for _ in range(80)]
    lines = [" ".join(rng.choices(words, k=rng.randint(1, 9))) for _ in range(400)]
    odd = [
        "  two   spaces ",
        "ﬁ ① e\u0301",
        "未知 🙂 ba",
        '"',
        "",
        "ba [noise] ko[noise][x]",
        "［noise］",
        "BA [NOISE]",
        "\u3000",
    ]
    odd += ["\u200b", "\ufeff", "▁"]
    ids = {"texts": [*lines[:40], *odd], "spelt": {}}
    symbols = {"user_defined_symbols": ["[noise]", "[x]"]}
    for name, kind, options in (
        ("unigram", "unigram", {"pad_id": 3}),
        ("bpe", "bpe", {}),
        ("symbols", "bpe", symbols),
        ("bytes", "bpe", symbols | {"byte_fallback": True, "vocab_size": 340}),
        (
            "icefall",
            "unigram",
            {"user_defined_symbols": ["<blk>", "<sos/eos>"], "unk_id": 2, "bos_id": -1, "eos_id": -1},
        ),
        ("folded", "unigram", {"user_defined_symbols": ["[NOISE]"], "normalization_rule_name": "nmt_nfkc_cf"}),
        ("char", "char", symbols),
        ("word", "word", {"vocab_size": 60}),
        ("spaces", "unigram", {"remove_extra_whitespaces": False}),
        ("suffix", "bpe", {"treat_whitespace_as_suffix": True}),
    ):
        options = {"vocab_size": 80, "minloglevel": 2} | options
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(lines), model_prefix=name, model_type=kind, **options
        )
        model = sentencepiece.SentencePieceProcessor(model_file=f"{name}.model")
        ids[name] = model.encode(ids["texts"])
        ids["spelt"][name] = [model.decode(row) for row in ids[name]]
    Path("ids.json").write_text(json.dumps(ids))
