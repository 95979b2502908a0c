"""Items shaped as MusicGen caches them, under AudioCraft's module and class names."""

import dataclasses
import sys
from typing import Any

import torch

from .sources import stand_in


def _class(module: str, name: str, fields: str) -> Any:
    made = dataclasses.make_dataclass(name, [(field, Any, None) for field in fields.split()])
    made.__module__ = module
    stand_in(module)
    setattr(sys.modules[module], name, made)
    return made


AudioMeta = _class("audiocraft.data.audio_dataset", "AudioMeta", "path duration sample_rate amplitude weight info_path")
MusicInfo = _class(
    "audiocraft.data.music_dataset",
    "MusicInfo",
    "meta seek_time n_frames total_frames sample_rate channels audio_tokens title artist key bpm genre moods "
    "keywords description name instrument self_wav joint_embed",
)


def music_info(index: int) -> Any:
    """Thirty seconds."""
    return MusicInfo(
        meta=AudioMeta(f"songs/{index:04d} é.flac", 31.5 + index, 32000),
        seek_time=index * 0.25,
        n_frames=960_000,
        total_frames=960_000,
        sample_rate=32000,
        channels=1,
        audio_tokens=torch.randint(2048, (1500, 4)).T.short(),
        title=f"Track {index}",
        bpm=90.0 + index,
        moods=["calm", "тёплый"],
        keywords=[],
        description="slow piano with brushed drums",
        joint_embed={},
    )
