"""Times the samplers beside torch and a plain read; or with the argument `flashinfer`, times that library."""

import importlib
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

import devices
from rankwise import utils

Call = Callable[[], Any]
# The stand-in is slow, and its times say nothing of a GPU's.
SHAPES = [(256, 2048), (1, 131_072), (32, 131_072), (256, 131_072)] if devices.HAS_GPU else [(4, 2048), (1, 131_072)]
SECONDS, TOP_P = 0.1, 0.9
# Calls in one graph, so that launching the graph does not count.
CAPTURED_CALLS = 20 if devices.HAS_GPU else 1


def microseconds(call: Call) -> float:
    """Of one call, among ever more that are queued back to back."""
    wait = torch.cuda.synchronize if devices.HAS_GPU else lambda: None
    call()
    calls = 1
    while True:
        wait()
        start = time.perf_counter()
        for _ in range(calls):
            call()
        wait()
        if (seconds := time.perf_counter() - start) >= SECONDS:
            return 1e6 * seconds / calls
        calls *= 2


def in_a_graph(call: Call) -> float:
    """The GPU's time alone, with none of Python's."""
    call()
    _, replay = devices.capture(lambda: [call() for _ in range(CAPTURED_CALLS)])
    return microseconds(replay) / CAPTURED_CALLS


def torch_top_k(weights: torch.Tensor, k: int) -> torch.Tensor:
    values, tokens = weights.topk(k)
    return tokens.gather(-1, torch.multinomial(values, 1))


def torch_top_p(weights: torch.Tensor, p: float) -> torch.Tensor:
    values, tokens = weights.sort(descending=True)
    return tokens.gather(-1, torch.multinomial(values * (values.cumsum(-1) - values <= p), 1))


def torch_both(logits: torch.Tensor, k: int, p: float) -> torch.Tensor:
    values, tokens = logits.topk(k)
    return tokens.gather(-1, torch_top_p(values.softmax(-1), p))


def works() -> Iterator[tuple[str, tuple[Any, ...], Callable[..., Any], Callable[..., Any], str]]:
    """A name, the arguments, and the function of rankwise, of torch and of FlashInfer."""
    for rows, vocabulary in SHAPES:
        logits = 3 * torch.randn(rows, vocabulary, device=devices.DEVICE)
        weights, k, shape = logits.softmax(-1), 250 if vocabulary == 2048 else 50, f"[{rows}, {vocabulary}]"
        ours, theirs = partial(utils.multinomial, num_samples=1), partial(torch.multinomial, num_samples=1)
        yield f"multinomial {shape}", (weights,), ours, theirs, "sampling_from_probs"
        yield f"top-k {shape}", (weights, k), utils.sample_top_k, torch_top_k, "top_k_sampling_from_probs"
        yield f"top-p {shape}", (weights, TOP_P), utils.sample_top_p, torch_top_p, "top_p_sampling_from_probs"

        def both(logits: torch.Tensor, k: int, p: float, **options: Any) -> torch.Tensor:
            return utils.sample_logits(logits, 1.0, k, p, **options)

        yield f"top-k, top-p {shape}", (logits, k, TOP_P), both, torch_both, "top_k_top_p_sampling_from_logits"


def print_row(name: str, *cells: str | float) -> None:
    print(f"{name:28}", *(f"{cell:>12}" if isinstance(cell, str) else f"{cell:12.1f}" for cell in cells), flush=True)


def main() -> None:
    if not devices.HAS_GPU:
        devices.use_stand_in()
        print("EMULATED: these times only show that the script runs.")
    print("Microseconds a call, on float32. A plain read is torch's amax of the input, in a graph.")
    print_row("", "rankwise", "in a graph", "torch", "plain read")
    step = torch.zeros((), dtype=torch.int64, device=devices.DEVICE)
    for name, arguments, ours, theirs, _ in works():
        call, read = partial(ours, *arguments, seed=0, step=step), arguments[0].amax
        floor = in_a_graph(read) if devices.HAS_GPU else microseconds(read)
        print_row(name, microseconds(call), in_a_graph(call), microseconds(partial(theirs, *arguments)), floor)


def time_flashinfer() -> None:
    sampling = importlib.import_module("flashinfer.sampling")
    print_row("microseconds a call", "FlashInfer")
    for name, arguments, _, _, function in works():
        print_row(name, microseconds(partial(getattr(sampling, function), *arguments)))


if __name__ == "__main__":
    time_flashinfer() if sys.argv[1:] == ["flashinfer"] else main()
