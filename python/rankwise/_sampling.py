"""The samplers: the core's on the CPU, and its kernels on torch's current stream on a GPU."""

import ctypes
import functools
import itertools
import operator
import threading
from collections.abc import Sequence
from typing import Any

import torch

from rankwise import _dtensor, _native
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


@functools.cache
def _kernels(ordinal: int) -> _native.GpuSampler:
    return _native.GpuSampler(ordinal)


def _gpu(tensor: torch.Tensor) -> tuple[_native.GpuSampler, int] | None:
    """The kernels and the stream for a tensor on a GPU."""
    if not tensor.is_cuda:
        return None
    return _kernels(tensor.device.index), torch.cuda.current_stream(tensor.device).cuda_stream


def _check_order(given: Sequence[int], rows: torch.Size) -> None:
    """Flattening keeps values with their rows only if one shape is the other with some dimensions joined."""
    own, wanted = (set(itertools.accumulate(shape, operator.mul, initial=1)) for shape in (given, rows))
    if not (own <= wanted or wanted <= own):
        raise InvalidArgumentError(f"a value for each row: expected the shape {list(rows)}, found {list(given)}")


def _per_row(values: Any, dtype: torch.dtype, input: torch.Tensor, rows: torch.Size, shared: bool = True) -> Any:
    if isinstance(values, int | float):
        return values
    if not isinstance(values, torch.Tensor) and getattr(values, "ndim", None) == 0:
        return values.item()  # one of numpy's numbers
    if dtype == torch.int64 and not isinstance(values, torch.Tensor):
        values = [_signed(value) for value in values]
    tensor = torch.as_tensor(values, dtype=dtype, device=input.device if input.is_cuda else "cpu").detach()
    if tensor.dim() > 1:
        _check_order(tensor.shape, rows)
    tensor = tensor.reshape(-1)
    # One value in a tensor serves all rows, and is never read back from a GPU.
    return (tensor.expand(rows.numel()) if shared and len(tensor) == 1 else tensor).contiguous()


def _signed(values: Any) -> Any:
    """The same 64 bits, as torch holds them."""
    if getattr(values, "ndim", isinstance(values, list | tuple | range)):
        return [_signed(value) for value in values]
    return (int(values) + 2**63) % 2**64 - 2**63


def _randomness(
    input: torch.Tensor,
    rows: torch.Size,
    generator: torch.Generator | None,
    seed: int | None,
    step: Integers,
    row_ids: Integers,
) -> tuple[int, Any, Any]:
    if input.is_cuda and torch.cuda.is_current_stream_capturing() and not getattr(step, "is_cuda", False):
        raise InvalidArgumentError(
            "a CUDA graph would draw the same at each replay; give `step` as a tensor on the GPU"
        )
    if seed is None and generator is not None and generator.device.type == "cuda":
        # Drawing from it would wait for the GPU.
        offset = generator.get_offset()
        generator.set_offset(offset + 4)
        seed = generator.initial_seed() + 0x9E3779B97F4A7C15 * (offset + 1)
    elif seed is None:
        seed = _seeds.draw(generator)
    ids = _per_row(row_ids, torch.int64, input, rows, shared=False)
    return operator.index(seed) % 2**64, _per_row(step, torch.int64, input, rows), ids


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
    settings = (
        heat,
        _per_row(k, torch.int32, input, rows),
        _per_row(p, torch.float32, input, rows),
        draws,
        bool(replacement),
    )
    randomness = _randomness(input, rows, generator, seed, step, row_ids)
    if not (gpu := _gpu(input)):
        tokens = _native.sample(input, settings, randomness)
        return tokens if input.is_cpu else tokens.to(input.device)
    empty = functools.partial(torch.empty, dtype=torch.int64, device=input.device)
    tokens = gpu[0].sample(input.detach().resolve_neg().contiguous(), settings, randomness, empty, gpu[1])
    if input.is_cuda:
        # As torch.multinomial does, a row that cannot be sampled from fails on the GPU, with no wait.
        torch._assert_async((tokens >= 0).all())
    return tokens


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
    inputs = [tensor.detach().to(dtype if dtype in _FLOATS else torch.float32).contiguous() for tensor in (mean, scale)]
    randomness = _randomness(mean, mean.shape[:1], generator, seed, step, row_ids)
    if gpu := _gpu(mean):
        drawn = torch.empty_like(inputs[0]), torch.empty_like(inputs[0], dtype=torch.float32)
        gpu[0].vae_sample([*inputs, *drawn], randomness, gpu[1])
    else:
        values, noise = _native.vae_sample(inputs[0], inputs[1], randomness)
        drawn = values.to(mean.device), noise.to(mean.device)
    if dtype not in _FLOATS:
        return mean + drawn[1] * (torch.nn.functional.softplus(scale) + 1e-4)
    return _Latents.apply(mean, scale, drawn)  # type: ignore[no-any-return,no-untyped-call]
