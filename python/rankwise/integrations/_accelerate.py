"""What `Accelerator.prepare` does for a `DataLoader`, less the sharding and the looking ahead."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.data_loader import DataLoaderStateMixin
from accelerate.utils import gather_object
from torch.utils.data import DataLoader

from rankwise._ahead import map_tensors, moved
from rankwise._loader import Loader
from rankwise._sampler import BatchSampler
from rankwise.errors import InvalidArgumentError


def source_of(loader: Any) -> Loader | BatchSampler | None:
    """What keeps its place."""
    if isinstance(loader, Loader):
        return loader
    if isinstance(loader, DataLoader) and isinstance(loader.dataset, Loader):
        raise InvalidArgumentError("pass the Loader itself, not a DataLoader around it")
    sampler = getattr(loader, "batch_sampler", None)
    return sampler if isinstance(sampler, BatchSampler) else None


class AccelerateLoader(DataLoaderStateMixin):  # type: ignore[misc]
    """Use this in place of `accelerator.prepare(loader)`, for a `Loader` or a `DataLoader` over a `BatchSampler`.

    Batches arrive on the accelerator's device, and gradient accumulation ends with each epoch. With `checkpoint`,
    `accelerator.save_state` saves the loader's position and `load_state` restores it, so you need not skip batches.
    """

    def __init__(self, accelerator: Accelerator, loader: Any, *, checkpoint: bool = True) -> None:
        source = source_of(loader)
        if source is None or not getattr(loader, "in_order", True):
            raise InvalidArgumentError(
                "AccelerateLoader takes a rankwise.Loader itself, or a DataLoader whose batch_sampler is a "
                f"rankwise.BatchSampler and whose in_order is left on; this is a {type(loader).__name__}"
            )
        self._accelerator, self._loader, self._source = accelerator, loader, source
        self.gradient_state = accelerator.gradient_state
        self._device = accelerator.device if accelerator.device_placement else None
        if isinstance(loader, Loader):
            # It copies ahead of the step.
            loader.device, self._device = loader.device or self._device, None
        if checkpoint:
            accelerator.register_for_checkpointing(source)

    def __len__(self) -> int:
        return len(self._loader)

    @property
    def epoch(self) -> int:
        """The current epoch, counted from 0. It advances when an epoch's last batch is delivered."""
        return self._source.epoch

    def set_epoch(self, epoch: int) -> None:
        """Goes to the start of `epoch`. If a state of that epoch was just loaded, its position is kept."""
        self._source.set_epoch(epoch)

    @property
    def is_filler(self) -> bool:
        """Whether the latest batch is a placeholder, because its step had no row for this rank."""
        source = self._source
        return source._open().given.was_filler if isinstance(source, Loader) else source._was_filler

    def __iter__(self) -> Iterator[Any]:
        self._check_rank_count()
        epoch = self.epoch
        self.begin()
        try:
            for batch in self._loader:
                self.end_of_dataloader = self.epoch != epoch
                yield moved(batch, self._device)
        finally:
            self.end()

    def gather(self, tensors: Any, pad: float = 0) -> Any:
        """Collects the rows of each tensor or list from all ranks, in rank order and without filler.

        Tensors are padded to one shape with `pad`. Use this in place of `gather_for_metrics`, which needs equal batch
        sizes.
        """
        gather, is_filler = self._accelerator.gather, self.is_filler

        def gather_rows(own: torch.Tensor) -> torch.Tensor:
            if own.ndim == 0:
                raise InvalidArgumentError("gather needs a value for each row, and was given a single number")
            own = own[:0] if is_filler else own
            shapes = gather(torch.tensor([own.shape], device=own.device)).cpu()
            padded = own.new_full(shapes.amax(0).clamp(min=1).tolist(), pad)
            padded[tuple(map(slice, own.shape))] = own
            parts = gather(padded).chunk(len(shapes))
            return torch.cat([part[:rows] for part, rows in zip(parts, shapes[:, 0].tolist(), strict=True)])

        def gather_any(own: Any) -> Any:
            if isinstance(own, Mapping):
                return {name: gather_any(value) for name, value in own.items()}
            if isinstance(own, tuple) or (isinstance(own, list) and own and isinstance(own[0], torch.Tensor)):
                return (tuple if isinstance(own, tuple) else list)(map(gather_any, own))
            if isinstance(own, list):
                return gather_object([] if is_filler else own)
            return map_tensors(own, gather_rows)

        return gather_any(tensors)

    def _check_rank_count(self) -> None:
        source, config = self._source, getattr(self._accelerator, "parallelism_config", None)
        own = (source._open().place if isinstance(source, Loader) else source._place())[1]
        wanted = self._accelerator.num_processes // (config.non_data_parallel_size if config else 1)
        if own > 1 and self._accelerator.num_processes == 1:
            raise InvalidArgumentError(
                f"the rows are shared out among {own} ranks, but Accelerate runs as one process; with no GPU, give "
                "Accelerator cpu=True, or TrainingArguments use_cpu=True"
            )
        if own != wanted:
            raise InvalidArgumentError(
                f"the rows are shared out among {own} ranks, and Accelerate has {wanted} that should get different "
                "rows; give the loader those as its group"
            )
