"""Drawing tokens, against AudioCraft's functions on torch's CPU, and llama.cpp's samplers."""

import importlib.metadata
import subprocess
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

import torch

from measure import Peer, Program, Side, Workload, in_python, in_rust
from peers.sources import audiocraft
from rankwise import utils as ours

RUNS = 21


def calls(utils: ModuleType, function: str, probs: torch.Tensor, argument: float) -> Side:
    """Each has a copy of its own, since AudioCraft's top-k overwrites its input."""
    copies, draw = iter([probs.clone() for _ in range(RUNS + 1)]), getattr(utils, function)
    return in_python(lambda: draw(next(copies), argument))


def weights(corpus: Path, scratch: Path) -> Iterator[Workload]:
    for shape, k in ((64, 4, 2048), 250), ((32, 131072), 50):
        probs = torch.softmax(torch.randn(shape) * 3, -1)
        for name, function, argument, target in (
            (f"Top-k {k}", "sample_top_k", k, 40),
            ("Top-p 0.9", "sample_top_p", 0.9, 100),
            ("Multinomial", "multinomial", 1, 40),
        ):
            own, theirs = (calls(utils, function, probs, argument) for utils in (ours, audiocraft("utils")))
            yield Workload(f"{name} of {list(shape)}", own, [Peer("AudioCraft", theirs, target)], RUNS)


def build_llama(program: Path) -> Path:
    site = Path(str(importlib.metadata.distribution("llama-cpp-python").locate_file("")))
    source, libraries = Path(__file__).parent / "peers/llama_sampler.cpp", site / "llama_cpp/lib"
    linking = [f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lllama"]
    subprocess.check_call(
        ["c++", "-O3", "-march=native", "-fopenmp", f"-I{site}/include", source, "-o", program, *linking]
    )
    return program


def logits(corpus: Path, scratch: Path) -> Iterator[Workload]:
    llama, file = build_llama(scratch / "llama"), scratch / "logits"
    for rows, width, k in (1, 2048, 250), (256, 2048, 250), (1, 131072, 50), (32, 131072, 50):
        (3 * torch.randn(rows, width)).numpy().tofile(file)
        for name, cut in (f"Top-k {k}", (k, 1)), ("Top-p 0.9", (0, 0.9)):
            peer = Peer("llama.cpp", Program([llama, file, width, *cut]))
            yield Workload(f"{name} of logits [{rows}, {width}], in Rust", in_rust("logits", file, width, *cut), [peer])
