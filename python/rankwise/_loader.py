"""`rankwise.Loader`. Its settings are declared in the core; here are the place, the device and the transform."""

import json
import operator
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.utils.data import IterableDataset, get_worker_info

from rankwise import _callers, _following, _group, _native
from rankwise._loan import Lender, Loan, Noted
from rankwise._opened import Batch, Epoch, Opened, refuse_workers
from rankwise.errors import InvalidArgumentError, RankwiseError

# A lock for each loader's first use. It is kept apart, so that a loader can be pickled or copied.
_opening: "weakref.WeakKeyDictionary[Loader, threading.RLock]" = weakref.WeakKeyDictionary()


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, torch.dtype):
        return str(value).removeprefix("torch.")
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Sequence) and not isinstance(value, bytes):
        return list(value)
    raise TypeError(f"a {type(value).__name__} is not a number, string, path, list or dict")


def _to_json(keys: Mapping[str, Any]) -> str:
    def entry(name: str, value: Any) -> str:
        try:
            return f"{json.dumps(name)}:{json.dumps(value, default=_plain, allow_nan=False)}"
        except (TypeError, ValueError) as error:
            raise InvalidArgumentError(f"{name} cannot be used: {error}") from None

    return "{" + ",".join(entry(*pair) for pair in keys.items()) + "}"


class Loader(IterableDataset[Batch]):
    """Reads an audio corpus, and yields this rank's batches as dicts. Every rank gets the same number of batches.

    - `data` is a corpus (a folder, a manifest, a pattern of shards or a URL), or a list of them.
    - `settings` are the keys that docs/loader.md lists, such as `outputs`. One of `batch_size` and `batch_seconds` is
      required.
    - `group` is the process group, or the dimension of a mesh, whose ranks divide each step among them. The default is
      all ranks. They must all use the loader, because they open the corpus together when it is first used.
    - `rank` and `world_size` state this loader's rank and the rank count instead. It then runs no collective.
    - `transform` is a function from batch to batch, which runs ahead of the training step on a background thread.
    - `device` is where the batch's tensors are moved, after the transform.

    A batch has each output `NAME`, `NAME_lengths` for each padded one, the list `id`, and the boolean tensor
    `is_filler`. Without `outputs`, it has `audio`, and also `text` if the corpus has text.
    """

    # Lightning calls `sampler.set_epoch`, as loops written for a `DistributedSampler` do, and reads the other.
    sampler, batch_sampler = _callers.EpochSetter(), None

    def __init__(
        self,
        data: Any,
        *,
        rank: int | None = None,
        world_size: int | None = None,
        group: Any = None,
        device: torch.device | str | int | None = None,
        transform: Callable[[Batch], Any] | None = None,
        **settings: Any,
    ) -> None:
        if "collate_fn" in settings:
            raise InvalidArgumentError("a Loader makes whole batches; give a function from batch to batch as transform")
        self._settings = _native.check_settings(_to_json({"data": data} | settings))
        self._place: tuple[int, int] | None = None
        if rank is not None or world_size is not None:
            if rank is None or world_size is None or group is not None:
                raise InvalidArgumentError("give both rank and world_size, or group, or none of them")
            self._place = operator.index(rank), operator.index(world_size)
            if not 0 <= rank < world_size:
                raise InvalidArgumentError(f"there is no rank {rank} among {world_size}")
        if transform is not None and not callable(transform):
            raise InvalidArgumentError(f"transform has to be a function, not a {type(transform).__name__}")
        self.device, self.transform = None if device is None else torch.device(device), transform
        self._group = group
        self._opened: Opened | None = None
        self._was_loaded = False
        # Where a copy stands until its first use: at an epoch's top, or at a state.
        self._copied_at: tuple[int, str | None] = 0, None
        # What the workers that start next will get.
        self._loan: Loan | None = None

    @classmethod
    def from_recipe(cls, path: str | os.PathLike[str], section: str = "train_data", **keys: Any) -> "Loader":
        """Makes a loader from a section of a YAML file.

        `keys` override the section's settings. Relative paths among them start at the working directory.
        """
        return cls(**json.loads(_native.read_settings(path, section)) | keys)

    def _open(self) -> Opened:
        if self._opened is None:
            with _opening.setdefault(self, threading.RLock()):  # a logging thread may be here too
                if self._opened is None:
                    ranks = _native.Group(*self._place, "") if self._place else _group.current(self._group)
                    opened, (epoch, state) = Opened(self._settings, ranks, self._group), self._copied_at
                    opened.move(lambda: opened.core.restore(state, True) if state else opened.core.set_epoch(epoch))
                    self._opened = opened
        return self._opened

    def _open_for_loop(self) -> Opened:
        _callers.refuse_second_sharding("a Loader", self._place)
        _callers.refuse_batching_again(self)
        opened = self._open()
        if self._place is None and self._group is None and (now := _group.place()) != opened.place:
            raise RankwiseError(
                "this loader was first used as rank {} of {}, and the process is now rank {} of {}. Start "
                "torch.distributed before its first use, or give it rank and world_size".format(*opened.place, *now)
            )
        return opened

    def _borrowed(self) -> Loan | None:
        """Its loan, if this is a worker's copy of its `DataLoader`'s dataset."""
        worker = get_worker_info()
        return self._loan if worker is not None and worker.dataset is self else None

    def __iter__(self) -> Iterator[Batch]:
        """Yields the current epoch from its start, or from the saved position right after `load_state_dict`."""
        if (loan := self._borrowed()) is None:
            refuse_workers()
            return Epoch(self, self._open_for_loop())
        if _is_idle_worker():
            return iter(())
        # The trainer's process moves the batches.
        self._opened, self.device = loan.opened(), None
        self._opened.restore(json.dumps(loan.start()))
        return Noted(Epoch(self, self._opened), loan)

    def __len__(self) -> int:
        """The number of batches in the whole of the current epoch."""
        return self._open().given.length

    @property
    def epoch(self) -> int:
        """The current epoch, counted from 0. It advances when an epoch's last batch is delivered."""
        return self._opened.given.epoch if self._opened else self._copied_at[0]

    def set_epoch(self, epoch: int) -> None:
        """Goes to the start of `epoch`. If a state of that epoch was just loaded, its position is kept."""
        if not 0 <= operator.index(epoch) < 2**64:
            raise InvalidArgumentError(f"there is no epoch {epoch}; they count from 0")
        opened = self._open()
        opened.move(lambda: opened.core.set_epoch(epoch))

    def state_dict(self) -> dict[str, Any]:
        """Returns the position after the last delivered batch, as plain JSON data.

        It is the same on every rank, and can be loaded on any number of ranks.
        """
        return {} if self._borrowed() and _is_idle_worker() else self._open().state()

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> None:
        """Makes the next loop continue from `state`. Call it on every rank.

        If the data or the settings have changed, it raises `MismatchError`. With `strict=False`, it goes to the start
        of the state's next epoch instead.
        """
        if loan := self._borrowed():
            if not _is_idle_worker():
                loan.opened().restore(_to_json(state), bool(strict))
                loan.start_at(loan.opened().state(), was_loaded=True)
            return
        opened = self._open()
        batch_ranks = opened.state()["batch_ranks"]
        opened.restore(_to_json(state), bool(strict))
        self._was_loaded = True
        _callers.refuse_longer_epochs(batch_ranks, opened.state()["batch_ranks"])

    def decode_text(self, output: str, ids: torch.Tensor | Sequence[int]) -> str:
        """Turns one row of the `tokens` output named `output` back into text, without bos, eos or trailing padding."""
        row = torch.as_tensor(ids, dtype=torch.int64)
        if row.dim() != 1:
            raise InvalidArgumentError(f"decode_text takes one row of ids, not the shape {list(row.shape)}")
        return self._open().observer.decode_text(output, row.tolist())

    def row_counts(self) -> dict[str, int]:
        """Returns the number of usable rows as `kept`, and the number that were left out for each reason."""
        return dict(json.loads(self._open().observer.row_counts()))

    def skipped_rows(self) -> list[dict[str, Any]]:
        """Returns a dict with the `manifest`, `line` and `reason` of each row that was left out."""
        return list(json.loads(self._open().observer.skipped_rows()))

    def timings(self) -> dict[str, float]:
        """Returns where the time has gone so far.

        `waited` is the seconds that your loop waited for batches. `read`, `decode`, `features` and `collate` are
        seconds summed over the loader's threads. `requests`, `bytes` and `retries` count its reads.
        """
        opened = self._open()
        return dict(json.loads(opened.observer.timings()), waited=opened.waited)

    def __getstate__(self) -> dict[str, Any]:
        """A copy opens the corpus again, and goes on from where this stands. A group becomes a stated place."""
        loan = self._loan if _lend_to_starting_worker() is self else None
        own = self.__dict__ | {"_opened": None, "_loan": loan}
        if self._group is not None:
            own |= {"_group": None, "_place": _group.place(self._group)}
        if self._opened is not None:
            state = self._opened.state()
            # A state would tie the copy to this process's rank count.
            is_free = not self._was_loaded and state["step"] == state["micro_batch"] == 0
            own["_copied_at"] = state["epoch"], None if is_free else json.dumps(state)
        return own


def _is_idle_worker() -> bool:
    return (worker := get_worker_info()) is not None and worker.id > 0


def _lend_to_starting_worker() -> Loader | None:
    """The loader, if a `DataLoader` over one is starting a worker. A fork or a pickle is the only sign of that."""
    iterator = _callers.torch_iterator()
    if iterator is None or not isinstance(loader := iterator._dataset, Loader):
        return None
    if len(getattr(iterator, "_workers", ())) >= iterator._num_workers:
        return None
    if _following.follower_of(iterator) is None:
        lender = Lender(
            loader, loader._settings, loader._open_for_loop, iterator._prefetch_factor * iterator._num_workers
        )
        loader._loan = lender.loan
        _following.follow(iterator, lender)
    return loader


os.register_at_fork(before=_lend_to_starting_worker)

Loader.__module__ = "rankwise"
