"""A replacement for SeamlessM4T's `UnityDataLoader`, which reads the same recipes and manifests."""

import json
import logging
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rankwise import _callers, _group, _native
from rankwise._agreement import Agreement
from rankwise._config import (
    AudioProcessingConfig,
    DataLoadingConfig,
    TextTokenizationConfig,
    UnitTokenizationConfig,
    to_json,
)
from rankwise.errors import InvalidArgumentError

__all__ = [
    "AudioProcessingConfig",
    "DataLoadingConfig",
    "MultimodalSeqsBatch",
    "SeqsBatch",
    "TextTokenizationConfig",
    "Tokenizer",
    "UnitTokenizationConfig",
    "UnityDataLoader",
    "VocabularyInfo",
]

logger = logging.getLogger(__name__)


class SeqsBatch(NamedTuple):
    """The padded inputs and targets for one half of the model. All but `src_tokens` are `int64`.

    - `src_tokens` holds the filterbanks, `[rows, frames, bins]`, and `src_lengths` each row's frames. Both are None in
      the half for units.
    - `target_tokens` is each row's sequence of ids without its first, `[rows, length]`.
    - `prev_output_tokens` is the sequence without its last id, which is the decoder's input.
    - `target_lengths` counts each row's ids in either of those, without padding.
    - `prefix_tokens` holds the first two ids of each sequence, `[rows, 2]`.
    """

    src_tokens: Tensor | None
    src_lengths: Tensor | None
    target_tokens: Tensor
    prev_output_tokens: Tensor
    target_lengths: Tensor
    prefix_tokens: Tensor | None

    def to(self, device: torch.device | str | int, non_blocking: bool = False) -> "SeqsBatch":
        """Returns a copy with its tensors on `device`."""
        return self._with(lambda tensor: tensor.to(device=device, non_blocking=non_blocking))

    def pin_memory(self) -> "SeqsBatch":
        """Returns a copy with its tensors in pinned memory."""
        return self._with(Tensor.pin_memory)

    def _with(self, change: Callable[[Tensor], Tensor]) -> "SeqsBatch":
        return self._replace(**{name: change(each) for name, each in self._asdict().items() if each is not None})


class _Halves(NamedTuple):
    speech_to_text: SeqsBatch
    text_to_units: SeqsBatch | None


class MultimodalSeqsBatch(_Halves):
    """A batch, as a named tuple of two `SeqsBatch` halves: `speech_to_text` and `text_to_units`.

    The second is None if the recipe has no units. `step` is the step within the epoch, and `micro_batch` the batch's
    place within that step. Both count from 0.
    """

    #: Each row's `id` cell, or else its `manifest:line`.
    row_ids: list[str]
    #: True for a row that is here only because this rank had none. Leave it out of losses and metrics.
    is_filler: Tensor
    step: int
    micro_batch: int

    def __getattr__(self, name: str) -> Any:
        advice = "; a copy that torch made of a batch, as DistributedDataParallel does, has only its two halves"
        raise AttributeError(f"this batch has no {name}{advice if name in type(self).__annotations__ else ''}")

    def _replace(self, **halves: Any) -> "MultimodalSeqsBatch":
        replaced = MultimodalSeqsBatch(*super()._replace(**halves))
        vars(replaced).update(vars(self))
        return replaced

    def to(self, device: torch.device | str | int, non_blocking: bool = False) -> "MultimodalSeqsBatch":
        """Returns a copy with its tensors on `device`. It keeps `row_ids` and the other attributes."""
        return self._with(lambda tensor: tensor.to(device=device, non_blocking=non_blocking))

    def pin_memory(self) -> "MultimodalSeqsBatch":
        """Returns a copy with its tensors in pinned memory. It keeps `row_ids` and the other attributes."""
        return self._with(Tensor.pin_memory)

    def _with(self, change: Callable[[Tensor], Tensor]) -> "MultimodalSeqsBatch":
        changed = self._replace(**{name: half and half._with(change) for name, half in self._asdict().items()})
        if hasattr(self, "is_filler"):
            changed.is_filler = change(self.is_filler)
        return changed


@dataclass(frozen=True)
class VocabularyInfo:
    """A vocabulary's size, and the ids of its special tokens."""

    size: int
    unk_idx: int
    bos_idx: int | None
    eos_idx: int
    pad_idx: int


class Tokenizer:
    """Describes a vocabulary: `vocab_info` has its special ids, and `langs` lists its languages.

    Get one from a loader's `text_tokenizer` or `unit_tokenizer`.
    """

    def __init__(self, vocabulary: dict[str, Any]) -> None:
        self._ids: dict[str, int] = dict(vocabulary.pop("langs"))
        self.langs, self.vocab_info = list(self._ids), VocabularyInfo(**vocabulary)

    def lang_to_index(self, lang: str) -> int:
        """Returns the id of a language's token."""
        if lang not in self._ids:
            raise InvalidArgumentError(f"there is no language {lang!r}")
        return self._ids[lang]

    def _prefixes(self) -> dict[str, list[int]]:
        return {lang: [self.vocab_info.eos_idx, index] for lang, index in self._ids.items()}


class _Position(NamedTuple):
    cursor: "_native.Cursor"
    epoch: int
    state: str | InvalidArgumentError


_NOT_PICKLED = "_core", "_observer", "_agreement", "_loaded_at"


class UnityDataLoader:
    """Yields this rank's slice of each step, as a `MultimodalSeqsBatch`.

    Every rank gets the same number of batches, and no collective runs. Pass either `rank` and `world_size`, or `group`,
    which is a process group or a dimension of a mesh. Batches are put on `target_device`, and features have the type
    `float_dtype`.
    """

    CPU_DEVICE = torch.device("cpu")
    MANIFEST_EXT = ".tsv"
    MANIFEST_COLUMN_SEP = "\t"
    AUDIO_COLUMN_NAME = "audio"
    TARGET_TEXT_COLUMN = "raw_tgt_text"
    TARGET_UNITS_COLUMN = "tgt_text"
    TARGET_LANG_COLUMN = "tgt_lang"
    ROOT_COLUMN = "_"
    BATCH_WIDTH_STEP = 8
    # Lightning calls `sampler.set_epoch`, counting from 0, and reads the other.
    sampler, batch_sampler = _callers.EpochSetter(first_epoch=1), None

    def __init__(
        self,
        config: DataLoadingConfig,
        rank: int = 0,
        world_size: int = 1,
        target_device: torch.device = CPU_DEVICE,
        float_dtype: torch.dtype = torch.float16,
        *,
        group: Any = None,
    ) -> None:
        if group is not None:
            if (rank, world_size) != (0, 1):
                raise InvalidArgumentError("give rank and world_size, or group, but not both")
            rank, world_size = _group.place(group)
        self.config, self.rank, self.world_size = config, rank, world_size
        self.target_device, self.float_dtype = target_device, float_dtype
        if not 0 <= rank < world_size:
            raise InvalidArgumentError(f"there is no rank {rank} among {world_size}")
        for name in "MANIFEST_EXT", "MANIFEST_COLUMN_SEP", "BATCH_WIDTH_STEP":
            if getattr(self, name) != getattr(UnityDataLoader, name):
                raise InvalidArgumentError(f"{name} cannot be changed")
        if world_size == 1 and group is None and _group.place()[1] > 1:
            logger.warning("this process is one of several ranks, and its loader gives all the data; pass it its rank")
        self._opened_with = to_json(config, self._renamed_columns()), rank, world_size, float_dtype
        self._micro_batches: int = json.loads(self._opened_with[0]).get("micro_batches") or 1
        self._open(group)
        text, units = json.loads(self._core.vocabularies())
        self.manifest_paths = [str(path) for path in self._core.manifest_paths()]
        self.text_tokenizer, self.unit_tokenizer = Tokenizer(text), Tokenizer(units) if units else None
        self.text_prefix_tokens = self.text_tokenizer._prefixes()
        self.unit_prefix_tokens = self.unit_tokenizer._prefixes() if self.unit_tokenizer else {}

    def _open(self, group: Any) -> None:
        recipe, rank, world_size, dtype = self._opened_with
        self._core = _native.SpeechLoader(recipe, _native.Group(rank, world_size, ""), dtype)
        self._waited = 0.0  # the core's own count lacks the making and sending of tensors
        self._observer, self._agreement = self._core.observer(), Agreement(self._core.agreement(), world_size, group)
        # After the last batch that reached the trainer. A signal handler may ask for it while the core is busy.
        self._given = self._position()
        self._has_given_any = self._is_just_restored = self._was_loaded = False
        # A loaded place, until a loop has done more than peek there.
        self._loaded_at: _Position | None = None
        self._counted_steps: int | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A copy opens the manifests again, and goes on from where this stands."""
        own = {name: value for name, value in vars(self).items() if name not in _NOT_PICKLED}
        return own | {"_given": self.state_dict()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._open(None)
        UnityDataLoader.load_state_dict(self, state["_given"])

    def _position(self) -> _Position:
        try:
            state: str | InvalidArgumentError = self._core.state()
        except InvalidArgumentError as between_micro_batches:
            state = between_micro_batches.with_traceback(None)
        return _Position(self._core.cursor(), self._core.epoch(), state)

    def _move(self, how: Callable[[], None]) -> None:
        epoch = self._given.epoch
        self._core.seek(self._given.cursor)
        how()
        self._given = self._position()
        if self._given.epoch != epoch:
            self._loaded_at = self._counted_steps = None

    def _renamed_columns(self) -> dict[str, str]:
        """Those that a subclass names otherwise."""
        names = {"audio": "AUDIO_COLUMN_NAME", "text": "TARGET_TEXT_COLUMN"}
        names |= {"units": "TARGET_UNITS_COLUMN", "language": "TARGET_LANG_COLUMN"}
        own = {key: getattr(self, name) for key, name in names.items()}
        return {key: column for key, column in own.items() if column != getattr(UnityDataLoader, names[key])}

    @property
    def tgt_text_batch_shapes(self) -> list[tuple[int, int]]:
        """The rows and the width in tokens of each length bucket. It is empty unless batches have a token budget."""
        config, step = self.config, self.BATCH_WIDTH_STEP
        budget, longest = config.max_tgt_text_tokens_per_batch, config.max_tgt_text_tokens_per_sample
        if config.fixed_batch_size or getattr(config, "max_frames_per_batch", None) or not budget or not longest:
            return []
        most = getattr(config, "max_batch_size", None) or budget
        return [(max(min(budget // width, most), 1), width) for width in range(step, longest + step, step)]

    def spm_encoder(self, text: str) -> Tensor:
        """Returns the ids of `text`, followed by eos."""
        return torch.tensor(self._core.encode_text(text), device="cpu")

    def decode_text(self, ids: Tensor | list[int]) -> str:
        """Turns a row of ids back into text, without language tokens, eos or padding."""
        return self._observer.decode_text("text_tokens", torch.as_tensor(ids, dtype=torch.int64).tolist())

    def iterate_batches(self) -> Iterator[MultimodalSeqsBatch]:
        """Yields the batches from the current position to the end of the epoch. Call `reset` before the next epoch.

        If you leave the loop early, the threads stop, and the next call continues with the next batch.
        """
        device = torch.device(self.target_device)

        def send(tensor: Any) -> Any:
            if tensor is None or device.type == "cpu":
                return tensor
            return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)

        if torch.utils.data.get_worker_info() is not None:
            logger.warning(
                "in a DataLoader's workers, a UnityDataLoader gives each row once a worker, and its reset() is lost "
                "with the worker. It has threads of its own: loop over it directly, or set num_workers=0"
            )
        may_be_empty, self._is_just_restored = self._is_just_restored, False
        try:
            asked = time.perf_counter()
            while found := self._next():
                may_be_empty = True
                speech, units, row_ids, is_filler, step, micro_batch = found
                batch = MultimodalSeqsBatch(
                    SeqsBatch(*map(send, speech)), SeqsBatch(*map(send, units)) if units else None
                )
                batch.row_ids, batch.is_filler, batch.step, batch.micro_batch = (
                    row_ids,
                    send(is_filler),
                    step,
                    micro_batch,
                )
                position = self._position()
                self._waited += time.perf_counter() - asked
                # No call follows, so no signal handler comes between counting the batch and giving it.
                self._given, self._has_given_any = position, True
                yield batch
                asked = time.perf_counter()
        finally:
            self._core.stop_threads()
        if not may_be_empty:
            logger.warning("epoch %d is over, so this loop gets no batch; call reset() between epochs", self.epoch)

    def __iter__(self) -> Iterator[MultimodalSeqsBatch]:
        """Yields a whole epoch, or the rest of one that was just loaded, and then advances to the next epoch."""
        _callers.refuse_second_sharding("a UnityDataLoader", None)
        return self._whole_epoch()

    def _whole_epoch(self) -> Iterator[MultimodalSeqsBatch]:
        if isinstance(state := self._given.state, str) and json.loads(state)["step"] == self.steps():
            self.reset()  # `iterate_batches` leaves the cursor at the end
        self._given = self._loaded_at or self._given
        self.set_epoch(self.epoch)
        _callers.check_lightning(self, self.world_size)
        last = self.steps() - 1, self._micro_batches - 1
        for number, batch in enumerate(self.iterate_batches()):
            if number > 0:
                self._loaded_at = None
            if is_last := (batch.step, batch.micro_batch) == last:
                self.reset()
            yield batch
            if is_last:
                return

    def __len__(self) -> int:
        """The number of batches in the whole of the current epoch. Under a token budget, epochs differ slightly."""
        return self.steps() * self._micro_batches

    def __bool__(self) -> bool:
        return True  # with no epoch planned to find out

    def _next(self) -> Any:
        if self._has_given_any:
            self._agreement.check()
        self._core.seek(self._given.cursor)  # Ctrl-C may have lost a batch that the core had counted
        return self._core.next()

    def reset(self) -> None:
        """Starts the next epoch if any batch of this one was taken."""
        self._move(self._core.reset)

    def set_epoch(self, epoch: int) -> None:
        """Goes to the start of `epoch`. If a state of that epoch was just loaded, its position is kept."""
        self._move(lambda: self._core.set_epoch(epoch))

    @property
    def epoch(self) -> int:
        """The current epoch, counted from 1."""
        return self._given.epoch

    def steps(self) -> int:
        """Returns the number of steps in the current epoch."""
        if self._counted_steps is None:
            self._counted_steps = self._core.steps()
        return self._counted_steps

    def row_counts(self) -> dict[str, int]:
        """Returns the number of usable rows as `kept`, and the number that were left out for each reason."""
        return dict(json.loads(self._observer.row_counts()))

    def timings(self) -> dict[str, float]:
        """Returns where the time has gone so far, with the keys of `Loader.timings`."""
        return dict(json.loads(self._observer.timings()), waited=self._waited)

    def skipped_rows(self) -> list[dict[str, Any]]:
        """Returns a dict with the `manifest`, `line` and `reason` of each row that was left out."""
        return list(json.loads(self._observer.skipped_rows()))

    def state_dict(self) -> dict[str, Any]:
        """Returns the position as plain JSON data, which is the same on every rank and valid on any number of ranks.

        It raises an error between the micro-batches of a step.
        """
        state = self._given.state
        if not isinstance(state, str):
            raise state
        return dict(json.loads(state))

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> None:
        """Makes the next loop continue from `state`.

        If the manifests or the settings have changed, it raises an error. With `strict=False`, it goes to the start of
        the state's next epoch instead.
        """
        self._move(lambda: self._core.restore(json.dumps(dict(state)), bool(strict)))
        self._is_just_restored = self._was_loaded = True
        self._loaded_at, self._counted_steps = self._given, None
