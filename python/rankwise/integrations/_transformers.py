"""Hugging Face's trainers, with a loader where they take a dataset."""

import itertools
import json
import logging
from collections.abc import Generator, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch
import transformers
from accelerate.utils import find_batch_size
from transformers.trainer import TRAINER_STATE_NAME
from transformers.trainer_utils import get_last_checkpoint

from rankwise._loader import Loader
from rankwise.errors import InvalidArgumentError
from rankwise.integrations._accelerate import AccelerateLoader, source_of

logger = logging.getLogger("rankwise")

# The loader's entry in a checkpoint's `trainer_state.json`, among `stateful_callbacks`.
KEY = "rankwise"
IGNORED_LABEL = -100


@contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    own = {name: vars(owner)[name]} if name in vars(owner) else {}
    vars(owner)[name] = value
    try:
        yield
    finally:
        del vars(owner)[name]
        vars(owner).update(own)


class _Filler(dict[str, Any]):
    """A batch that must not count. A key would reach the model."""


class _Batches:
    """A loader's batches, with only the entries that the model takes."""

    def __init__(self, trainer: "Trainer", loader: Any) -> None:
        self.loader, self.prepared = loader, AccelerateLoader(trainer.accelerator, loader, checkpoint=False)
        trainer._set_signature_columns_if_needed()
        self._columns = trainer._signature_columns if trainer.args.remove_unused_columns else None

    def __len__(self) -> int:
        return len(self.prepared)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for batch in self.prepared:
            if not isinstance(batch, Mapping):
                raise InvalidArgumentError(f"a Trainer's batch has to be a dict, not a {type(batch).__name__}")
            kept = {name: value for name, value in batch.items() if self._columns is None or name in self._columns}
            if not kept:
                raise InvalidArgumentError(
                    f"the model takes none of the batch's {', '.join(batch)}; name the outputs after its arguments"
                )
            yield _Filler(kept) if self.prepared.is_filler else kept

    def rows(self) -> int:
        return self.loader.row_counts()["kept"] if isinstance(self.loader, Loader) else len(self.loader.dataset)


class _Stream(_Batches):
    """The epochs end to end.

    A trainer takes as many batches in each of its epochs as it counted at the start. The loader's epochs may differ a
    little in length, as those of weighted corpora do, and this way none is cut.
    """

    def __init__(self, trainer: "Trainer", loader: Any, length: int | None) -> None:
        super().__init__(trainer, loader)
        self._length, self.batches = length or len(loader), self._across_epochs()

    def _across_epochs(self) -> Generator[dict[str, Any], None, None]:
        while True:
            yield from super().__iter__()

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return self.rest_of_epoch(0)

    def rest_of_epoch(self, taken: int) -> Iterator[dict[str, Any]]:
        """The loader is at its place already, so nothing is skipped."""
        return itertools.islice(self.batches, max(self._length - taken, 0))


def _no_skipping() -> AbstractContextManager[None]:
    """Before transformers had `get_resumed_dataloader`, it called Accelerate's function itself."""
    if hasattr(transformers.Trainer, "get_resumed_dataloader"):
        return nullcontext()
    return _replaced(transformers.trainer, "skip_first_batches", _Stream.rest_of_epoch)


class _PlaceKeeper(transformers.TrainerCallback):
    def __init__(self, trainer: "Trainer") -> None:
        self._trainer = trainer

    def on_step_end(self, args: Any, state: Any, control: Any, **more: Any) -> None:
        if (stream := self._trainer._stream) and (source := source_of(stream.loader)) is not None:
            state.stateful_callbacks[KEY] = {"length": len(stream), "state": source.state_dict()}


class Trainer(transformers.Trainer):
    """transformers' `Trainer`, which also accepts a `Loader`, or a `DataLoader` over a `BatchSampler`, as a dataset.

    Such a loader makes the batches, so the arguments for batch size, collator and workers do not apply. Each checkpoint
    holds its position. Filler has no weight in losses, and is left out of predictions.
    """

    _stream: _Stream | None = None
    _saved_length: int | None = None
    _is_evaluating_loader = False

    def train(self, resume_from_checkpoint: Any = None, *more: Any, **named: Any) -> Any:
        if source_of(self.train_dataset) is None:
            return super().train(resume_from_checkpoint, *more, **named)
        if self.args.data_seed is not None and self.is_world_process_zero():
            logger.warning("data_seed does not reach a rankwise loader; give the loader its own seed")
        if (folder := resume_from_checkpoint) is True:
            folder = get_last_checkpoint(self.args.output_dir)  # type: ignore[no-untyped-call]
        self._saved_length = self._load_place(Path(folder)) if folder else None
        self.add_callback(keeper := _PlaceKeeper(self))
        try:
            with _no_skipping():
                return super().train(resume_from_checkpoint, *more, **named)
        finally:
            self.remove_callback(keeper)
            if self._stream is not None:
                self._stream.batches.close()
            self._stream = None

    def _load_place(self, folder: Path) -> int | None:
        """Returns the batches of an epoch, as the run that saved it counted them."""
        source = source_of(self.train_dataset)
        if source is None or self.args.ignore_data_skip:
            return None
        saved = (json.loads((folder / TRAINER_STATE_NAME).read_text()).get("stateful_callbacks") or {}).get(KEY)
        if saved is None:
            raise InvalidArgumentError(
                f"{folder} does not have the loader's place; set ignore_data_skip=True to go on without it"
            )
        source.load_state_dict(saved["state"])
        return int(saved["length"])

    def get_train_dataloader(self) -> Any:
        if source_of(self.train_dataset) is None:
            return super().get_train_dataloader()
        if not self.is_in_train:
            return _Batches(self, self.train_dataset)
        self._stream = self._stream or _Stream(self, self.train_dataset, self._saved_length)
        return self._stream

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        if isinstance(dataloader, _Stream):
            return dataloader.rest_of_epoch(num_batches)
        return super().get_resumed_dataloader(dataloader, num_batches)

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        own: Any = self.eval_dataset
        loader = own[eval_dataset] if isinstance(eval_dataset, str) else own if eval_dataset is None else eval_dataset
        return super().get_eval_dataloader(eval_dataset) if source_of(loader) is None else _Batches(self, loader)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        if source_of(test_dataset) is None:
            return super().get_test_dataloader(test_dataset)
        return _Batches(self, test_dataset)

    def num_examples(self, dataloader: Any) -> int:
        return dataloader.rows() if isinstance(dataloader, _Batches) else super().num_examples(dataloader)

    def _get_num_items_in_batch(self, batch_samples: list[Any], *more: Any, **named: Any) -> Any:
        def counted(batch: Any) -> Any:
            names = {"labels", "shift_labels"} & batch.keys() if isinstance(batch, _Filler) else ()
            return batch | {name: torch.full_like(batch[name], IGNORED_LABEL) for name in names} if names else batch

        return super()._get_num_items_in_batch(list(map(counted, batch_samples)), *more, **named)

    def training_step(self, model: Any, inputs: Any, *more: Any, **named: Any) -> Any:
        if not isinstance(inputs, _Filler):
            return super().training_step(model, inputs, *more, **named)
        # The backward pass still runs, since the other ranks wait for it. A subclass's own loss is scaled as well.
        compute_loss = self.compute_loss
        with _replaced(self, "compute_loss", lambda *given, **keys: compute_loss(*given, **keys) * 0):
            return super().training_step(model, dict(inputs), *more, **named)

    def evaluation_loop(self, dataloader: Any, *more: Any, **named: Any) -> Any:
        if not isinstance(dataloader, _Batches):
            return super().evaluation_loop(dataloader, *more, **named)
        # The loop repeats each loss by this batch size, whereas `prediction_step` gives one for each row already.
        with (
            _replaced(self.args, "per_device_eval_batch_size", 1),
            _replaced(self, "gather_function", dataloader.prepared.gather),
            _replaced(self, "_is_evaluating_loader", True),
        ):
            return super().evaluation_loop(dataloader, *more, **named)  # type: ignore[arg-type]

    def prediction_step(self, model: Any, inputs: Any, *more: Any, **named: Any) -> Any:
        if not self._is_evaluating_loader:
            return super().prediction_step(model, inputs, *more, **named)
        rows = find_batch_size([value for value in inputs.values() if isinstance(value, torch.Tensor)])
        loss, *rest = super().prediction_step(model, inputs, *more, **named)
        return None if loss is None else loss.expand(rows), *rest


class Seq2SeqTrainer(Trainer, transformers.Seq2SeqTrainer):
    """transformers' `Seq2SeqTrainer` with the same changes as `Trainer`, for models that generate, such as Whisper."""
