"""Stand-ins for the classes in AudioCraft's caches, for programs that have not imported AudioCraft."""

import collections
import dataclasses
import functools
from typing import Any, cast

_SEGMENT = "meta seek_time n_frames total_frames sample_rate channels"
_MUSIC = f"{_SEGMENT} audio_tokens title artist key bpm genre moods keywords description name instrument"
_MUSIC += " self_wav joint_embed"
RECORDS = {
    ("audiocraft.data.audio_dataset", "AudioMeta"): "path duration sample_rate amplitude weight info_path",
    ("audiocraft.data.audio_dataset", "SegmentInfo"): _SEGMENT,
    ("audiocraft.data.info_audio_dataset", "AudioInfo"): f"{_SEGMENT} audio_tokens",
    ("audiocraft.data.music_dataset", "MusicInfo"): _MUSIC,
    ("audiocraft.data.jasco_dataset", "JascoInfo"): f"{_MUSIC} frame_chords chords melody",
    ("audiocraft.data.sound_dataset", "SoundInfo"): f"{_SEGMENT} description self_wav",
    ("audiocraft.data.zip", "PathInZip"): "zip_path file_path",
}
TUPLES = {
    ("audiocraft.modules.conditioners", "WavCondition"): "wav length sample_rate path seek_time",
    ("audiocraft.modules.conditioners", "JointEmbedCondition"): "wav text length sample_rate path seek_time",
    ("audiocraft.modules.conditioners", "SymbolicCondition"): "frame_chords melody",
}


@functools.cache
def stand_in(module: str, name: str) -> type | None:
    """Saved again, it has the name of the real class."""
    made: Any
    if fields := RECORDS.get((module, name)):
        made = dataclasses.make_dataclass(name, [(field, Any, None) for field in fields.split()])
    elif fields := TUPLES.get((module, name)):
        made = cast(Any, collections.namedtuple)(name, fields)
    else:
        return None
    made.__module__, made._rankwise_stand_in, made.__reduce_ex__ = module, True, _reduce
    return made  # type: ignore[no-any-return]


def _reduce(item: Any, protocol: int) -> tuple[Any, ...]:
    """For pickle, as between a DataLoader's processes, which could not import the class by its name."""
    fields, state = (tuple(item), None) if isinstance(item, tuple) else ((), vars(item))
    return _make, (type(item).__module__, type(item).__name__, fields), state


def _make(module: str, name: str, fields: tuple[Any, ...]) -> Any:
    return cast(Any, stand_in(module, name))(*fields)
