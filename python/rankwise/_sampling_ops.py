"""The calls of `_sampling_calls` as torch's custom operators, which `torch.compile` keeps in its graph.

Eager calls go around them, since the dispatcher would cost as much as sampling a small batch. Each per-row value
travels as two arguments: a tensor or None, and the number that counts if there is no tensor.
"""

from typing import Any

import torch

from rankwise import _sampling_calls
from rankwise._sampling_calls import Randomness, Rule, Value
from rankwise.errors import InvalidArgumentError

_RANDOMNESS = "SymInt seed, Tensor? steps, SymInt step, Tensor? ids, SymInt first_id"
_RULE = "Tensor? heats, float? heat, Tensor? ks, SymInt k, Tensor? ps, float p, int draws, bool replacement"
_HAS_OPERATORS = hasattr(torch.library, "custom_op")  # from torch 2.4


def is_compiling() -> bool:
    return _HAS_OPERATORS and torch.compiler.is_compiling()


def _split(value: Any) -> tuple[torch.Tensor | None, Any]:
    return (value, 0) if isinstance(value, torch.Tensor) else (None, value)


def _split_float(value: Any, input: torch.Tensor) -> tuple[torch.Tensor | None, Any]:
    """An operator's float is a constant of the graph. One that varies goes as a tensor, or each would compile anew."""
    from torch.fx.experimental import symbolic_shapes  # slow to import, but the compiler has done that

    is_constant = getattr(symbolic_shapes, "has_static_value", None)  # older versions lack it
    if isinstance(value, (int, float)) and is_constant is not None and not is_constant(value):
        value = (torch.ones(1, dtype=torch.float32, device=input.device) * value).expand(
            input.numel() // input.shape[-1]
        )
    return _split(value)


def _join(tensor: torch.Tensor | None, number: Any) -> Any:
    return number if tensor is None else tensor


def _signed(value: Value) -> Value:
    """An operator's integers are signed."""
    if isinstance(value, int) and not 0 <= value < 2**64:
        raise InvalidArgumentError(f"a step or a row's id: expected 0 to 2**64 - 1, found {value}")
    return value - 2**64 if isinstance(value, int) and value >= 2**63 else value


def _split_randomness(randomness: Randomness) -> tuple[Any, ...]:
    seed, step, ids = randomness
    return _signed(seed), *_split(_signed(step)), *_split(_signed(ids))


def _join_randomness(seed: int, steps: Any, step: int, ids: Any, first_id: int) -> Randomness:
    return seed % 2**64, _join(steps, step % 2**64), _join(ids, first_id % 2**64)


def sample(input: torch.Tensor, rule: Rule, randomness: Randomness) -> torch.Tensor:
    heat, k, p, draws, replacement = rule
    settings = *_split_float(heat, input), *_split(k), *_split_float(p, input), draws, replacement
    tokens: torch.Tensor = torch.ops.rankwise.sample(input.detach(), *settings, *_split_randomness(randomness))
    return tokens


def vae_sample(mean: torch.Tensor, scale: torch.Tensor, randomness: Randomness) -> tuple[torch.Tensor, torch.Tensor]:
    latents, noise = torch.ops.rankwise.vae_sample(mean, scale, *_split_randomness(randomness))
    return latents, noise


def _run_sample(input: torch.Tensor, *arguments: Any) -> torch.Tensor:
    heats, heat, ks, k, ps, p, draws, replacement, *randomness = arguments
    rule = _join(heats, heat), _join(ks, k), _join(ps, p), draws, replacement
    return _sampling_calls.sample(input, rule, _join_randomness(*randomness))


def _fake_sample(input: torch.Tensor, *arguments: Any) -> torch.Tensor:
    _, _, _, _, _, _, draws, *_ = arguments
    return input.new_empty((*input.shape[:-1], draws), dtype=torch.int64)


def _run_vae_sample(mean: torch.Tensor, scale: torch.Tensor, *randomness: Any) -> tuple[torch.Tensor, torch.Tensor]:
    return _sampling_calls.vae_sample(mean, scale, _join_randomness(*randomness))


def _fake_vae_sample(mean: torch.Tensor, *_: Any) -> tuple[torch.Tensor, torch.Tensor]:
    return mean.new_empty(mean.shape), mean.new_empty(mean.shape, dtype=torch.float32)


if _HAS_OPERATORS:
    for name, schema, run, fake in (
        ("sample", f"(Tensor input, {_RULE}, {_RANDOMNESS}) -> Tensor", _run_sample, _fake_sample),
        (
            "vae_sample",
            f"(Tensor mean, Tensor scale, {_RANDOMNESS}) -> (Tensor, Tensor)",
            _run_vae_sample,
            _fake_vae_sample,
        ),
    ):
        torch.library.custom_op(f"rankwise::{name}", run, mutates_args=(), schema=schema).register_fake(fake)
