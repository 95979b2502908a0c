"""The samplers' arguments, made ready for a call. `torch.compile` traces all of this."""

import ctypes
import operator
import threading
from collections.abc import Sequence
from typing import Any

import torch

from rankwise import _dtensor, _sampling_calls, _sampling_ops
from rankwise._sampling_calls import Randomness
from rankwise.errors import InvalidArgumentError

Integers = int | Sequence[int] | torch.Tensor
Floats = float | Sequence[float] | torch.Tensor

ALL_TOKENS = 2**32 - 1
_FLOATS = (torch.float32, torch.float16, torch.bfloat16)


class _Seeds(threading.local):
    """Draws into a tensor that is kept: making and reading one costs a tenth of a whole call."""

    def __init__(self) -> None:
        with torch.inference_mode(False):
            self.tensor = torch.empty((), dtype=torch.int64, device="cpu")
        self.number = ctypes.c_int64.from_address(self.tensor.data_ptr())

    def draw(self, generator: torch.Generator | None) -> int:
        self.tensor.random_(generator=generator)
        return self.number.value


_seeds = _Seeds()


def _products(shape: Sequence[int]) -> list[int]:
    products = [1]
    for size in shape:
        products.append(products[-1] * size)
    return products


def _check_order(given: Sequence[int], rows: torch.Size) -> None:
    """Flattening keeps values with their rows only if one shape is the other with some dimensions joined."""
    own, wanted = _products(given), _products(rows)
    if not (_is_among(own, wanted) or _is_among(wanted, own)):
        raise InvalidArgumentError(f"a value for each row: expected the shape {list(rows)}, found {list(given)}")


def _is_among(some: list[int], others: list[int]) -> bool:
    """Without sets, since the sizes that `torch.compile` leaves open cannot be hashed."""
    return all(any(one == other for other in others) for one in some)


def _per_row(values: Any, dtype: torch.dtype, input: torch.Tensor, rows: torch.Size, shared: bool = True) -> Any:
    if isinstance(values, (int, float)):
        return values
    if not isinstance(values, torch.Tensor):
        is_compiling = _sampling_ops.is_compiling()
        if is_compiling and hasattr(values, "ndim"):
            values = torch.as_tensor(values)  # numpy's values are already tensors to the compiler
        elif getattr(values, "ndim", None) == 0:
            return values.item()  # one of numpy's numbers
        else:
            values = [_signed(value) for value in values] if dtype == torch.int64 else values
            values = torch.tensor(values, dtype=dtype, device=input.device if is_compiling else "cpu")
    if values.dim() > 1:
        _check_order(values.shape, rows)
    values = values.detach().reshape(-1)
    # One value in a tensor serves all rows, and is never read back from a GPU.
    return values.expand(_products(rows)[-1]) if shared and values.shape[0] == 1 else values


def _signed(values: Any) -> Any:
    """The same 64 bits, as torch holds them."""
    if isinstance(values, int):
        # The compiler may cut an integer that it leaves open to 32 bits. `index` makes a greater one a constant.
        return values if -(2**31) <= values < 2**31 else (operator.index(values) + 2**63) % 2**64 - 2**63
    if not getattr(values, "ndim", isinstance(values, (list, tuple, range))):
        return _signed(int(values))
    return [_signed(value) for value in values]


def _is_for_gpu(generator: torch.Generator | None) -> bool:
    return generator is not None and generator.device.type == "cuda"


def _seed(generator: torch.Generator | None) -> int:
    if generator is None or not _is_for_gpu(generator):
        return _seeds.draw(generator)
    # Drawing from it would wait for the GPU.
    offset = generator.get_offset()
    generator.set_offset(offset + 4)
    return generator.initial_seed() + 0x9E3779B97F4A7C15 * (offset + 1)


def _randomness(
    input: torch.Tensor,
    rows: torch.Size,
    generator: torch.Generator | None,
    seed: int | None,
    step: Any,
    row_ids: Integers,
) -> Randomness:
    # A graph, compiled or captured, would keep a seed from the host for good. So there torch draws a step instead.
    if is_compiling := _sampling_ops.is_compiling():
        draws_step = seed is None and generator is None
    elif not _sampling_calls.is_captured(input):
        draws_step = False
    elif getattr(step, "is_cuda", False):
        draws_step = seed is None and _is_for_gpu(generator)
    elif seed is None and (generator is None or _is_for_gpu(generator)):
        draws_step = True
    else:
        raise InvalidArgumentError(
            "a CUDA graph would draw the same tokens at each replay; give `step` as a tensor on the GPU and advance "
            "it between replays, or leave out `seed` and `generator`"
        )
    step = _per_row(step, torch.int64, input, rows)
    if draws_step:
        options: dict[str, Any] = {} if generator is None else {"generator": generator}
        drawn = _per_row(torch.randint(2**62, (1,), device=input.device, **options), torch.int64, input, rows)
        seed, step = 0, drawn + _steps_beside(input, step) if isinstance(step, torch.Tensor) else drawn
    elif seed is None:
        seed = (torch.compiler.disable(_seed) if is_compiling else _seed)(generator)
    elif not isinstance(seed, int):
        seed = operator.index(seed)
    seed = seed if 0 <= seed < 2**63 else seed % 2**64
    return seed, step, _per_row(row_ids, torch.int64, input, rows, shared=False)


def _steps_beside(input: torch.Tensor, steps: torch.Tensor) -> Any:
    if _sampling_ops.is_compiling():
        return steps.to(input.device, torch.int64)
    return _sampling_calls.beside(input, steps, torch.int64)


def draw(
    input: torch.Tensor,
    rule: tuple[Floats | None, Integers, Floats, int, bool],
    generator: torch.Generator | None,
    seed: int | None,
    step: Integers,
    row_ids: Integers,
) -> torch.Tensor:
    temperature, k, p, draws, replacement = rule
    if draws < 1:
        raise InvalidArgumentError(f"the number of draws: expected at least 1, found {draws}")
    if type(input) is not torch.Tensor:
        input = _dtensor.whole(input)
    if input.dtype == torch.float64:
        # Weights have any scale, which float32 may not hold.
        scale = input.amax(-1, keepdim=True).clamp(min=1e-300) if temperature is None else 1
        input = (input / scale).float()
    rows = input.shape[:-1]
    heat = None if temperature is None else _per_row(temperature, torch.float32, input, rows)
    ks, ps = _per_row(k, torch.int32, input, rows), _per_row(p, torch.float32, input, rows)
    sample = _sampling_ops.sample if _sampling_ops.is_compiling() else _sampling_calls.sample
    randomness = _randomness(input, rows, generator, seed, step, row_ids)
    return sample(input, (heat, ks, ps, draws, bool(replacement)), randomness)


class _Latents(torch.autograd.Function):
    """Gives the core's values the gradients of the formula."""

    @staticmethod
    def forward(ctx: Any, mean: torch.Tensor, scale: torch.Tensor, drawn: tuple[torch.Tensor, ...]) -> torch.Tensor:
        ctx.save_for_backward(scale, drawn[1])
        return drawn[0]

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, None]:
        scale, noise = ctx.saved_tensors
        return gradient, (gradient * noise * scale.sigmoid()).to(scale.dtype), None


def latents(
    mean: torch.Tensor,
    scale: torch.Tensor,
    generator: torch.Generator | None,
    seed: int | None,
    step: Integers,
    row_ids: Integers,
) -> torch.Tensor:
    dtype = torch.promote_types(mean.dtype, scale.dtype)
    mean, scale = torch.broadcast_tensors(mean.to(dtype), scale.to(mean.device, dtype))
    inputs = [tensor.detach().to(dtype if dtype in _FLOATS else torch.float32) for tensor in (mean, scale)]
    sample = _sampling_ops.vae_sample if _sampling_ops.is_compiling() else _sampling_calls.vae_sample
    drawn = sample(inputs[0], inputs[1], _randomness(mean, mean.shape[:1], generator, seed, step, row_ids))
    if dtype not in _FLOATS:
        return mean + drawn[1] * (torch.nn.functional.softplus(scale) + 1e-4)
    return _Latents.apply(mean, scale, drawn)  # type: ignore[no-any-return,no-untyped-call]
