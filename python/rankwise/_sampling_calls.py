"""Calls the samplers: the core's on the CPU, and its kernels on torch's current stream on a GPU.

A per-row value here is a number, or a tensor of one dimension on any device.
"""

import functools
from typing import Any

import torch

from rankwise import _native
from rankwise.errors import InvalidArgumentError

Value = int | float | torch.Tensor
# The temperature, top-k, top-p, the draws, and whether they are with replacement.
Rule = tuple[Value | None, Value, Value, int, bool]
# The seed, the step, and the rows' ids or the first of them.
Randomness = tuple[int, Value, Value]


@functools.cache
def _kernels(ordinal: int) -> _native.GpuSampler:
    return _native.GpuSampler(ordinal)


def _gpu(tensor: torch.Tensor) -> tuple[_native.GpuSampler, int] | None:
    """The kernels and the stream for a tensor on a GPU."""
    if not tensor.is_cuda:
        return None
    return _kernels(tensor.device.index), torch.cuda.current_stream(tensor.device).cuda_stream


def is_captured(tensor: torch.Tensor) -> bool:
    return tensor.is_cuda and torch.cuda.is_current_stream_capturing()


def beside(input: torch.Tensor, value: Any, dtype: torch.dtype) -> Any:
    """`value` where the sampler of `input` can read it. It never waits for a GPU that has the input."""
    if not isinstance(value, torch.Tensor):
        return value
    if not input.is_cuda:
        value = value.cpu()
    elif value.is_cpu:
        if is_captured(input):
            raise InvalidArgumentError("in a CUDA graph, give a value for each row as a tensor on the GPU")
        # A copy of its own, since the caller may change theirs before the GPU has read it.
        pinned = torch.empty(value.shape, dtype=dtype, device="cpu", pin_memory=True).copy_(value)
        value = pinned.to(input.device, non_blocking=True)
    else:
        value = value.to(input.device)
    if (value.dtype, dtype) == (torch.int64, torch.int32):
        return value.unsqueeze(1).view(dtype)[:, 0]  # the low words, which is what a cast would give, with no launch
    return value.to(dtype).resolve_neg()


def _placed(input: torch.Tensor, randomness: Randomness) -> Randomness:
    seed, step, ids = randomness
    return seed, beside(input, step, torch.int64), beside(input, ids, torch.int64)


def sample(input: torch.Tensor, rule: Rule, randomness: Randomness) -> torch.Tensor:
    heat, k, p, draws, replacement = rule
    heat, k, p = beside(input, heat, torch.float32), beside(input, k, torch.int32), beside(input, p, torch.float32)
    rule, randomness = (heat, k, p, draws, replacement), _placed(input, randomness)
    if not (gpu := _gpu(input)):
        tokens = _native.sample(input, rule, randomness)
        return tokens if input.is_cpu else tokens.to(input.device)
    empty = functools.partial(torch.empty, dtype=torch.int64, device=input.device)
    input = input.detach().resolve_neg()
    if input.is_contiguous():
        return gpu[0].sample(input, rule, randomness, empty, gpu[1])
    # Slices such as `logits[:, -1]` are read where they lie.
    rows = input.reshape(-1, input.shape[-1])
    rows = rows if rows.stride(1) == 1 else rows.contiguous()
    return gpu[0].sample(rows, rule, randomness, empty, gpu[1]).view(*input.shape[:-1], draws)


def vae_sample(mean: torch.Tensor, scale: torch.Tensor, randomness: Randomness) -> tuple[torch.Tensor, torch.Tensor]:
    """The latents and their noise."""
    mean, scale, randomness = mean.contiguous(), scale.contiguous(), _placed(mean, randomness)
    if not (gpu := _gpu(mean)):
        latents, noise = _native.vae_sample(mean, scale, randomness)
        return latents.to(mean.device), noise.to(mean.device)
    latents, noise = torch.empty_like(mean), torch.empty_like(mean, dtype=torch.float32)
    gpu[0].vae_sample([mean, scale, latents, noise], randomness, gpu[1])
    return latents, noise
