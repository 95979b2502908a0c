"""What happens to a batch between the core and the trainer: a transform on a thread, and the move to a device."""

import copy
import functools
from collections import deque
from collections.abc import Callable, Generator, Iterator, MutableMapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import Any, TypeVar

import torch

from rankwise.errors import InvalidArgumentError, RankwiseError

_Tag = TypeVar("_Tag")

# The batch that is asked for, and the one that the thread works on during its step.
IN_HAND = 2


def map_tensors(value: Any, change: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    """Looks into lists, tuples and mappings, such as a Hugging Face tokenizer's."""
    if isinstance(value, torch.Tensor):
        return change(value)
    if type(value) in (list, tuple):
        return type(value)(each if type(each) is str else map_tensors(each, change) for each in value)
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(map_tensors(each, change) for each in value)
    if isinstance(value, MutableMapping):
        changed = copy.copy(value)
        changed.update({key: map_tensors(each, change) for key, each in value.items()})
        return changed
    return value


def _ahead(
    batches: Iterator[tuple[Any, _Tag]], prepare: Callable[[Any], Any]
) -> Generator[tuple[Any, _Tag], None, None]:
    """Only `prepare` runs on the thread, so the core is always waited for where Ctrl-C is heard."""
    pool, failure = ThreadPoolExecutor(1, "rankwise-transform"), None
    started: deque[tuple[Future[Any], _Tag]] = deque()
    try:
        while True:
            try:
                while failure is None and len(started) < IN_HAND and (found := next(batches, None)):
                    started.append((pool.submit(prepare, found[0]), found[1]))
            except RankwiseError as error:
                failure = error  # the batches before it are sound
            if not started:
                break
            prepared, tag = started.popleft()
            yield prepared.result(), tag
        if failure:
            raise failure
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def moved(batch: Any, device: torch.device | None) -> Any:
    if device is None:
        return batch
    return map_tensors(batch, lambda tensor: tensor.to(device, non_blocking=device.type == "cuda"))


class _Copier:
    """Copies batches to a GPU on a stream of its own, so that a copy overlaps the step before its batch's."""

    def __init__(self, device: torch.device) -> None:
        # Each thread has a current device of its own, so this is settled on the trainer's.
        self.device = torch.device("cuda", torch.cuda.current_device()) if device.index is None else device
        self._stream = _stream_for(self.device)

    def start(self, batch: Any) -> tuple[Any, "torch.cuda.Event"]:
        """Off the trainer's thread. torch keeps pinned memory from being used again until its copy has ended."""

        def send(tensor: torch.Tensor) -> torch.Tensor:
            return tensor.pin_memory().to(self.device, non_blocking=True) if tensor.is_cpu else tensor

        with torch.cuda.stream(self._stream):
            return map_tensors(batch, send), self._stream.record_event()

    def hand_over(self, started: tuple[Any, "torch.cuda.Event"]) -> Any:
        """On the trainer's thread. Its stream waits for the copy, and the thread does not."""
        (batch, copied), stream = started, torch.cuda.current_stream(self.device)
        stream.wait_event(copied)

        def adopt(tensor: torch.Tensor) -> torch.Tensor:
            tensor = tensor.to(self.device)  # a transform may have left it on another GPU
            tensor.record_stream(stream)  # or a later copy could take its memory while the step still reads it
            return tensor

        return map_tensors(batch, adopt)


@functools.cache
def _stream_for(device: torch.device) -> "torch.cuda.Stream":
    """One for good, since torch keeps freed memory apart for each stream."""
    return torch.cuda.Stream(device)


def prepared(
    batches: Generator[tuple[Any, _Tag], None, None],
    transform: Callable[[Any], Any] | None,
    device: torch.device | None,
) -> Generator[tuple[Any, _Tag], None, None]:
    """Each batch transformed and then moved, with its tag. Without a transform or a GPU, no thread starts."""
    copier = _Copier(device) if device is not None and device.type == "cuda" else None

    def transformed(batch: Any) -> Any:
        if transform is not None and (batch := transform(batch)) is None:
            raise InvalidArgumentError("transform returned None; it has to return the batch")
        return batch

    def prepare(batch: Any) -> Any:
        if copier is None:
            return transformed(batch)
        with torch.cuda.device(copier.device):
            return copier.start(transformed(batch))

    ready = _ahead(batches, prepare) if transform is not None or copier else batches
    # Or else a traceback would keep their threads running.
    with closing(batches), closing(ready):
        for batch, tag in ready:
            yield (copier.hand_over(batch) if copier else moved(batch, device)), tag
