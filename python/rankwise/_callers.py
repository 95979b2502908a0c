"""Which framework is looping over a loader or a sampler.

None of them says so to what it is given, and some would lose rows in silence, so this looks at the stack.
"""

import logging
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from rankwise.errors import InvalidArgumentError

logger = logging.getLogger("rankwise")

_TORCH = "torch.utils.data.dataloader", "torchdata.stateful_dataloader.stateful_dataloader"


def _frames(*modules: str) -> Iterator[FrameType]:
    """Those that run the code of these modules, from the innermost out."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if frame.f_globals.get("__name__") in modules:
            yield frame
        frame = frame.f_back


def _of_lightning(module: str) -> Iterator[FrameType]:
    return _frames(f"lightning.pytorch.{module}", f"pytorch_lightning.{module}")


def _lightning_trainer() -> Any:
    """The one that is fitting."""
    return next(
        (getattr(frame.f_locals.get("self"), "trainer", None) for frame in _of_lightning("loops.fit_loop")), None
    )


def is_fabric_calling() -> bool:
    return any(_frames("lightning.fabric.wrappers", "lightning_fabric.wrappers"))


def is_in_worker() -> bool:
    data = sys.modules.get("torch.utils.data")
    return data is not None and data.get_worker_info() is not None


def torch_iterator() -> Any:
    """The iterator of a `DataLoader` that is calling, or None. In a forked worker, any is the parent's."""
    owners = () if is_in_worker() else (frame.f_locals.get("self") for frame in _frames(*_TORCH))
    return next((owner for owner in owners if hasattr(owner, "_index_sampler") and hasattr(owner, "_dataset")), None)


def refuse_second_sharding(what: str, stated_place: tuple[int, int] | None) -> None:
    if stated_place != (0, 1) and any(_frames("accelerate.data_loader")):
        raise InvalidArgumentError(
            f"{what} gives this rank's rows already; Accelerate would share them out again, and lose their place. Use "
            "AccelerateLoader or Trainer from rankwise.integrations"
        )


def refuse_batching_again(loader: Any) -> None:
    if (iterator := torch_iterator()) is not None and iterator._dataset is loader and iterator._auto_collation:
        raise InvalidArgumentError("a Loader gives whole batches, so its DataLoader needs batch_size=None")


def refuse_longer_epochs(batch_ranks: int, saved_ranks: int) -> None:
    """Lightning counts an epoch's batches before it loads a state."""
    if saved_ranks < batch_ranks and any(_of_lightning("utilities.combined_loader")):
        raise InvalidArgumentError(
            f"the checkpoint's steps are for batch_ranks {saved_ranks}, and Lightning has counted them for "
            f"{batch_ranks}, so it would cut each epoch short. Set batch_ranks={saved_ranks}"
        )


def check_lightning(loader: Any, ranks: int) -> None:
    """Call it by a loop's first batch. Lightning would hide an error that came as it made the iterator."""
    if (trainer := _lightning_trainer()) is None or trainer.fit_loop._combined_loader is None:
        return
    given = trainer.fit_loop._combined_loader.flattened
    if any(getattr(each, "dataset", None) is loader for each in given):
        raise InvalidArgumentError(
            "Lightning cannot tell a Loader its epoch through a DataLoader, so epochs would come again. Give "
            "Lightning the Loader itself"
        )
    if not any(each is loader or getattr(each, "batch_sampler", None) is loader for each in given):
        return
    if ranks != (wanted := (trainer.distributed_sampler_kwargs or {}).get("num_replicas", ranks)):
        raise InvalidArgumentError(
            f"the rows are shared out among {ranks} ranks, and Lightning has {wanted} that should get different rows; "
            "make the loader in train_dataloader, and give it this rank's place among those, or their group"
        )
    is_whole = isinstance(trainer.limit_train_batches, float) and trainer.limit_train_batches == 1
    if not is_whole or len(given) > 1 or not trainer.is_global_zero:
        return
    if (counted := trainer.num_training_batches) != (length := len(loader)):
        logger.warning(
            "this epoch has %d batches, and Lightning counted another's %d, so it %s; set "
            "reload_dataloaders_every_n_epochs=1",
            length,
            counted,
            "will leave some out" if counted < length else "may skip the validation at its end",
        )


class EpochSetter:
    """What a trainer finds where a `DataLoader` has its `DistributedSampler`."""

    def __init__(self, source: Any = None, first_epoch: int = 0) -> None:
        self._source, self._first_epoch = source, first_epoch

    def __get__(self, source: Any, kind: type | None = None) -> "EpochSetter":
        """As a class's attribute it is like a property, but a subclass may still have a `sampler` of its own."""
        return type(self)(source, self._first_epoch)

    def set_epoch(self, epoch: int) -> None:
        # A fit that `max_steps` ended goes on with the rest of its epoch, but under the next one's number.
        if self._source._was_loaded and (trainer := _lightning_trainer()) and trainer.fit_loop.restarting:
            progress = trainer.fit_loop.epoch_loop.batch_progress
            if 0 < progress.current.ready < trainer.num_training_batches:
                return
        self._source.set_epoch(epoch + self._first_epoch)
