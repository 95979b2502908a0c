"""SeamlessM4T's configuration classes. The fields are a recipe's keys."""

import dataclasses
import difflib
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from rankwise import _native
from rankwise.errors import InvalidArgumentError

_C = TypeVar("_C", bound="Config")
_Path = str | os.PathLike[str]
_MODEL = "seamlessM4T_large"


@dataclass
class Config:
    def serialize(self) -> dict[str, Any]:
        """Returns the fields as a nested dict."""
        return dataclasses.asdict(self)

    @classmethod
    def deserialize(cls: type[_C], asdict: dict[str, Any]) -> _C:
        """Makes one from a nested dict. A missing key gets a recipe's default, which may differ from the class's."""
        empty = json.loads(_native.empty_recipe())
        names = {own.name for own in dataclasses.fields(cls)}
        absent = next(keys for keys in (empty, *empty.values()) if isinstance(keys, dict) and keys.keys() <= names)
        return cls()._updated(absent)._updated(asdict)

    def _updated(self: _C, keys: dict[str, Any]) -> _C:
        """A dict for a section changes just those of its keys."""
        known = {own.name for own in dataclasses.fields(self)}
        if unknown := sorted(keys.keys() - known):
            nearest = difflib.get_close_matches(unknown[0], known, 1, 0)[0]
            raise InvalidArgumentError(f"unknown key {unknown[0]!r}; the nearest known one is {nearest!r}")
        changed = dict(keys)
        for name, value in keys.items():
            if isinstance(section := getattr(self, name), Config) and (value is None or isinstance(value, dict)):
                changed[name] = section._updated(value or {})
        return dataclasses.replace(self, **changed)


@dataclass
class TextTokenizationConfig(Config):
    """A recipe's `text_tokenization` section, which says how text becomes tokens."""

    from_model: str | None = _MODEL
    spm_path: _Path | None = None
    langtoks: list[str] | None = None
    model_dir: _Path | None = None


@dataclass
class UnitTokenizationConfig(Config):
    """A recipe's `unit_tokenization` section, which describes the vocabulary of speech units."""

    from_model: str | None = _MODEL
    num_units: int | None = None
    langtoks: list[str] | None = None


@dataclass
class AudioProcessingConfig(Config):
    """A recipe's `audio` section, which says where the clips are and how they become filterbanks."""

    audio_root_dir: _Path = "/"
    fbanks_standardize_audio: bool = True
    fbanks_num_mel_bins: int = 80
    fbanks_waveform_scale: float = 2**15
    sample_rate: int = 16_000
    channels: str = "mean"


@dataclass
class DataLoadingConfig(Config):
    """The settings of a `UnityDataLoader`. Its fields are the keys that docs/recipes.md describes."""

    manifest_list_path: _Path | None = None
    manifest_list: str | Sequence[_Path] | None = None
    manifest_path_prefix: _Path | None = None
    audio: AudioProcessingConfig = field(default_factory=AudioProcessingConfig)
    text_tokenization: TextTokenizationConfig = field(default_factory=TextTokenizationConfig)
    unit_tokenization: UnitTokenizationConfig = field(default_factory=UnitTokenizationConfig)
    unit_tokenizer_name: str | None = _MODEL
    prepend_tgt_lang_tag: bool | None = True
    fbank_feats_pad_idx: float = 0
    max_tgt_text_tokens_per_batch: int | None = 1000
    fixed_batch_size: int | None = None
    max_seconds_per_input_audio: float | None = 15
    max_tgt_text_tokens_per_sample: int | None = 300
    max_units_per_sample: int | None = 1500
    num_threads: int | None = None
    shuffle_window: int | None = 1000
    prefech_batches: int | None = 10
    max_frames_per_batch: int | None = None
    seed: int = 0
    mix: str = "round_robin"
    mix_weights: list[float] | None = None
    mix_temperature: float | None = None
    batch_ranks: int | None = None
    micro_batches: int = 1
    on_bad_row: str = "skip"
    max_bad_fraction: float = 0.01
    index_dir: _Path | None = None
    cache_dir: _Path | None = None
    columns: dict[str, str] | None = None
    default_lang: str | None = None
    max_batch_size: int | None = None
    format: str | None = None

    def _updated(self, keys: dict[str, Any]) -> "DataLoadingConfig":
        spelt = {"prefech_batches" if name == "prefetch_batches" else name: value for name, value in keys.items()}
        if len(spelt) < len(keys):
            raise InvalidArgumentError("prefetch_batches and prefech_batches are one key, and both are given")
        return super()._updated(spelt)

    @classmethod
    def from_recipe(cls, path: _Path, section: str = "train_data", **keys: Any) -> "DataLoadingConfig":
        """Reads a section of a YAML file.

        `keys` override the section's settings. Relative paths among them start at the working directory.
        """
        return cls()._updated(json.loads(_native.read_recipe(path, section)))._updated(keys)


# Checkpoints hold these names, so they are the public ones.
for _section in TextTokenizationConfig, UnitTokenizationConfig, AudioProcessingConfig, DataLoadingConfig:
    _section.__module__ = "rankwise.speech"


def to_json(config: object, columns: dict[str, str]) -> str:
    """It takes SeamlessM4T's own configuration objects too. `columns` win over the configuration's."""

    def plain(value: Any) -> Any:
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        return value.tolist() if hasattr(value, "tolist") else vars(value)

    try:
        keys = vars(config) | {"columns": (getattr(config, "columns", None) or {}) | columns}
        return json.dumps(keys, default=plain, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise InvalidArgumentError(
            f"the configuration cannot be used (a limit is turned off with None): {error}"
        ) from None
