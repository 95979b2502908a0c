"""What happens to a batch between the core and the trainer: a transform on a thread, and the move to a device."""

import copy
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


def prepared(
    batches: Generator[tuple[Any, _Tag], None, None],
    transform: Callable[[Any], Any] | None,
    device: torch.device | None,
) -> Generator[tuple[Any, _Tag], None, None]:
    """Each batch transformed and then moved, with its tag. Without a transform or a GPU, no thread starts."""
    is_cuda = device is not None and device.type == "cuda"
    if device is not None and is_cuda and device.index is None:
        device = torch.device("cuda", torch.cuda.current_device())  # which each thread has one of

    def prepare(batch: Any) -> Any:
        if transform is not None and (batch := transform(batch)) is None:
            raise InvalidArgumentError("transform returned None; it has to return the batch")
        return batch

    def prepare_for_cuda(batch: Any) -> Any:
        with torch.cuda.device(device):
            return map_tensors(prepare(batch), lambda tensor: tensor.pin_memory() if tensor.is_cpu else tensor)

    def send(tensor: torch.Tensor) -> torch.Tensor:
        """On the trainer's thread, so that the copy joins its stream."""
        return tensor.to(device, non_blocking=is_cuda)

    has_work = transform is not None or is_cuda
    ready = _ahead(batches, prepare_for_cuda if is_cuda else prepare) if has_work else batches
    # Or else a traceback would keep their threads running.
    with closing(batches), closing(ready):
        for batch, tag in ready:
            yield (batch if device is None else map_tensors(batch, send)), tag
