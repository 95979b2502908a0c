"""AudioCraft's `utils`.

The samplers never change their input, and give the same token on the CPU and on a GPU. They draw a seed from torch's
generator unless one is given. A row's token depends on `seed`, `step` and its id alone; `row_ids` holds an id for each
row, or is the first of ids that count up. They work under `torch.compile` and in CUDA graphs.
"""

import copy
import functools
import json
import logging
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import torch
from torch.utils.data import DataLoader, Subset

from rankwise import _dtensor, _native, _sampling, distrib, serialization
from rankwise._sampling import ALL_TOKENS, Floats, Integers
from rankwise.errors import InvalidArgumentError

__all__ = [
    "DummyPoolExecutor",
    "collate",
    "construct_frame_chords",
    "copy_state",
    "dict_from_config",
    "get_dataset_from_loader",
    "get_loader",
    "get_pool_executor",
    "hash_trick",
    "is_jsonable",
    "length_to_mask",
    "load_clap_state_dict",
    "model_hash",
    "multinomial",
    "random_subset",
    "sample_logits",
    "sample_top_k",
    "sample_top_p",
    "swap_state",
    "vae_sample",
    "warn_once",
    "with_rank_rng",
]

logger = logging.getLogger(__name__)
_P = ParamSpec("_P")
_T = TypeVar("_T")


def model_hash(model: torch.nn.Module) -> str:
    """Returns the SHA-1 of the parameters' bytes, in their order."""
    # As bytes, so that the core need not know the dtype.
    values = (_dtensor.whole(parameter).detach().cpu().contiguous() for parameter in model.parameters())
    return _native.model_hash(each.view(-1).view(torch.uint8) for each in values)


def dict_from_config(cfg: Any) -> dict[Any, Any]:
    """Returns an OmegaConf configuration as a dict, with its interpolations resolved."""
    from omegaconf import OmegaConf

    plain = OmegaConf.to_container(cfg, resolve=True)
    if not isinstance(plain, dict):
        raise InvalidArgumentError(f"the configuration is a {type(plain).__name__}, not a dict")
    return plain


def random_subset(dataset: Any, max_samples: int, seed: int = 42) -> Any:
    """Returns `max_samples` rows of `dataset`, picked by `seed`, or `dataset` itself if it has no more."""
    if max_samples < 0:
        raise InvalidArgumentError(f"max_samples: expected at least 0, found {max_samples}")
    if len(dataset) <= max_samples:
        return dataset
    order = torch.randperm(len(dataset), generator=torch.Generator().manual_seed(operator.index(seed)), device="cpu")
    return Subset(dataset, order[:max_samples].tolist())


def get_loader(
    dataset: Any, num_samples: int | None, batch_size: int, num_workers: int, seed: int, **kwargs: Any
) -> DataLoader[Any]:
    """Returns this rank's loader of `dataset`, or of a `random_subset` of it."""
    rows = dataset if num_samples is None else random_subset(dataset, num_samples, seed)
    made: DataLoader[Any] = distrib.loader(rows, batch_size=batch_size, num_workers=num_workers, **kwargs)
    return made


def get_dataset_from_loader(dataloader: Any) -> Any:
    """Returns the loader's dataset, unwrapped from any `Subset`."""
    dataset = dataloader.dataset
    while isinstance(dataset, Subset):
        dataset = dataset.dataset
    return dataset


def multinomial(
    input: torch.Tensor,
    num_samples: int,
    replacement: bool = False,
    *,
    generator: torch.Generator | None = None,
    seed: int | None = None,
    step: Integers = 0,
    row_ids: Integers = 0,
) -> torch.Tensor:
    """Draws `num_samples` tokens from each row of weights. Rows lie along the last dimension, and so do the draws."""
    return _sampling.draw(input, (None, ALL_TOKENS, 1.0, num_samples, replacement), generator, seed, step, row_ids)


def sample_top_k(
    probs: torch.Tensor,
    k: Integers,
    *,
    generator: torch.Generator | None = None,
    seed: int | None = None,
    step: Integers = 0,
    row_ids: Integers = 0,
) -> torch.Tensor:
    """Draws one token from the `k` most likely of each row. Tokens that tie with the `k`-th are kept too."""
    return _sampling.draw(probs, (None, k, 1.0, 1, True), generator, seed, step, row_ids)


def sample_top_p(
    probs: torch.Tensor,
    p: Floats,
    *,
    generator: torch.Generator | None = None,
    seed: int | None = None,
    step: Integers = 0,
    row_ids: Integers = 0,
) -> torch.Tensor:
    """Draws one token from each row, keeping a token if the likelier ones hold at most the share `p` of the mass."""
    p = 1.0 if isinstance(p, int | float) and p > 1 else p
    return _sampling.draw(probs, (None, ALL_TOKENS, p, 1, True), generator, seed, step, row_ids)


def sample_logits(
    logits: torch.Tensor,
    temperature: Floats = 1.0,
    top_k: Integers | None = None,
    top_p: Floats = 1.0,
    *,
    generator: torch.Generator | None = None,
    seed: int | None = None,
    step: Integers = 0,
    row_ids: Integers = 0,
) -> torch.Tensor:
    """Draws one token from each row of logits, after applying the temperature, then top-k, then top-p.

    A temperature of 0 takes the greatest logit. Each of the three may be a number, or have a value for each row.
    """
    rule = 1.0 if temperature is None else temperature, ALL_TOKENS if top_k is None else top_k, top_p, 1, True
    return _sampling.draw(logits, rule, generator, seed, step, row_ids)


def vae_sample(
    mean: torch.Tensor,
    scale: torch.Tensor,
    *,
    generator: torch.Generator | None = None,
    seed: int | None = None,
    step: Integers = 0,
    row_ids: Integers = 0,
) -> torch.Tensor:
    """Returns `mean + noise * (softplus(scale) + 1e-4)`, with gradients. The noise is standard normal.

    A row is one position of the first dimension.
    """
    return _sampling.latents(mean, scale, generator, seed, step, row_ids)


class DummyPoolExecutor(Executor):
    """An executor that does each job at once, in the caller."""

    class DummyResult(Future[Any]):
        def __init__(self, func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
            super().__init__()
            self.func, self.args, self.kwargs = func, args, kwargs
            try:
                self.set_result(func(*args, **kwargs))
            except Exception as error:
                self.set_exception(error)

    def __init__(self, workers: int, mp_context: object = None) -> None:
        pass

    def submit(self, func: Callable[..., Any], *args: Any, **kwargs: Any) -> DummyResult:  # type: ignore[override]
        return self.DummyResult(func, *args, **kwargs)


def get_pool_executor(num_workers: int, mp_context: Any = None) -> Executor:
    """Returns a pool of processes, or a `DummyPoolExecutor` for one worker or none."""
    return DummyPoolExecutor(1) if num_workers <= 1 else ProcessPoolExecutor(num_workers, mp_context)


def length_to_mask(lengths: torch.Tensor, max_len: int | None = None) -> torch.Tensor:
    """Returns a mask that is true within each length. Its width is `max_len`, or else the longest and at least 1."""
    if lengths.dim() != 1:
        raise InvalidArgumentError(f"the lengths: expected one dimension, found {tuple(lengths.shape)}")
    if max_len is None:
        max_len = max(lengths.max().item() if len(lengths) else 0, 1)  # type: ignore[assignment]
    elif lengths.is_cpu and bool((lengths > max_len).any()):  # on a GPU, looking would wait
        warn_once(logger, "length_to_mask cuts a length that is over max_len")
    return torch.arange(max_len, device=lengths.device) < lengths.unsqueeze(1)  # type: ignore[arg-type]


def hash_trick(word: str, vocab_size: int) -> int:
    """Returns the word's SHA-256, modulo `vocab_size`."""
    return _native.hash_trick(word, vocab_size)


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    state, earlier_seed = torch.get_rng_state(), torch.initial_seed()
    # Asking for their states would start CUDA; until it starts, they are at the start of their seed.
    on_gpus = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else None
    torch.manual_seed(seed)
    try:
        yield
    finally:
        torch.set_rng_state(state)
        if on_gpus is None:
            torch.cuda.manual_seed_all(earlier_seed)
        else:
            torch.cuda.set_rng_state_all(on_gpus)


def with_rank_rng(base_seed: int = 1234) -> Callable[[Callable[_P, _T]], Callable[_P, _T]]:
    """Runs the decorated function with torch seeded `base_seed ^ rank`, and then restores its generators."""

    def decorate(function: Callable[_P, _T]) -> Callable[_P, _T]:
        @functools.wraps(function)
        def seeded(*args: _P.args, **kwargs: _P.kwargs) -> _T:
            with _seeded(operator.index(base_seed) ^ distrib.rank()):
                return function(*args, **kwargs)

        return seeded

    return decorate


def collate(tensors: Sequence[torch.Tensor], dim: int = 0) -> tuple[torch.Tensor, torch.Tensor]:
    """Pads `tensors` with zeros to the longest along `dim`, and stacks them. Also returns their lengths."""
    if len(tensors) == 0:
        raise InvalidArgumentError("there are no tensors to collate")
    # It stays in torch, which keeps gradients and devices.
    batch = torch.nn.utils.rnn.pad_sequence([tensor.movedim(dim, 0) for tensor in tensors], batch_first=True)
    lengths = torch.tensor([tensor.shape[dim] for tensor in tensors], device="cpu")
    return batch.movedim(1, dim % tensors[0].dim() + 1), lengths


def copy_state(state: Any, device: torch.device | str = "cpu", dtype: torch.dtype | None = None) -> Any:
    """Returns a deep copy with every tensor on `device`, and the floating ones as `dtype`."""

    def copied(values: Iterable[Any]) -> list[Any]:
        return [copy_state(value, device, dtype) for value in values]

    if isinstance(state, torch.Tensor):
        return state.detach().to(device, dtype if dtype and state.is_floating_point() else state.dtype, copy=True)
    if isinstance(state, dict):
        # A shallow copy first, which keeps the class and the module versions that a state_dict carries.
        result = copy.copy(state)
        for key, value in zip(state, copied(state.values()), strict=True):
            result[key] = value
        return result
    if isinstance(state, list):
        return copied(state)
    if isinstance(state, tuple):
        return getattr(state, "_make", type(state))(copied(state))
    return copy.deepcopy(state)


@contextmanager
def swap_state(model: torch.nn.Module, state: Any, **kwargs: Any) -> Iterator[None]:
    """Loads `state` for the length of the block, and restores the model however the load or the block ends."""
    earlier = copy_state(model.state_dict())
    try:
        model.load_state_dict(state, **kwargs)
        yield
    finally:
        model.load_state_dict(earlier)


@functools.lru_cache(maxsize=4096)
def warn_once(logger: logging.Logger, msg: str) -> None:
    """Logs a warning, unless it is among the last few thousand."""
    logger.warning(msg)


def is_jsonable(x: Any) -> bool:
    """Returns whether `x` can be written as JSON, which has no NaN or infinity."""
    try:
        json.dumps(x, allow_nan=False)
    except (TypeError, ValueError, OverflowError, RecursionError):
        return False
    return True


def construct_frame_chords(
    min_timestamp: int,
    chord_changes: Sequence[tuple[float, str | None]],
    mapping_dict: Mapping[str, _T],
    prev_chord: str | None,
    frame_rate: float,
    segment_duration: float,
) -> list[_T]:
    """Returns the id of the chord that sounds at each frame, counting from the frame `min_timestamp`.

    `chord_changes` holds (seconds, chord) in order of time, and `prev_chord` sounds before them. No chord is `N`.
    """
    chords, passed, ids = [prev_chord, *(chord for _, chord in chord_changes)], 0, []
    for frame in range(min_timestamp, int(min_timestamp + segment_duration * frame_rate)):
        while passed < len(chord_changes) and chord_changes[passed][0] <= frame / frame_rate:
            passed += 1
        ids.append(mapping_dict[chords[passed] or "N"])
    return ids


def load_clap_state_dict(clap_model: Any, path: str | Path) -> None:
    """Loads a CLAP checkpoint into `clap_model.model`, without the key that newer transformers refuse."""
    checkpoint = serialization.load(path)
    state = {key.removeprefix("module."): value for key, value in checkpoint.get("state_dict", checkpoint).items()}
    state.pop("text_branch.embeddings.position_ids", None)
    clap_model.model.load_state_dict(state)
