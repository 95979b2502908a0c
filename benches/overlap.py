"""A step on two ranks, whose link is slowed until the sum of the gradients takes as long as the backward pass.

The ranks have a network namespace, where `tc` limits the loopback device. Both directions share that limit.
"""

import contextlib
import copy
import ctypes
import json
import os
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from measure import Figure, Result
from peers.sources import MissingSourceError
from rankwise import distrib

LAYERS, WIDTH, ROWS, FRAMES = 8, 256, 8, 128
# Single steps vary by a tenth, and the closest sides differ by a hundredth.
RUNS = 121
# DDP's default bucket holds this whole model, and so overlaps nothing. With views, it does not copy the sums back.
DDP_SETTINGS: dict[str, dict[str, Any]] = {
    "DDP, with its defaults": {},
    "DDP, with buckets of 1 MB": {"bucket_cap_mb": 1},
    "DDP, with buckets of 1 MB as views": {"bucket_cap_mb": 1, "gradient_as_bucket_view": True},
}
LEAST_HIDDEN = 0.7
# Beside one copy: the threads and buffers of a second gloo group, which do not grow with the model.
SPARE_BYTES = 6 * 10**6


def overlap(corpus: Path, scratch: Path) -> Iterator[Result | Figure]:
    in_namespace = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if subprocess.run([*in_namespace, "tc", "qdisc"], capture_output=True).returncode:
        raise MissingSourceError("it needs ip, tc, and the right to make a network namespace")
    mpirun = ["mpirun", "--allow-run-as-root", "--bind-to", "none", "-n", "2", sys.executable]
    variables = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    variables |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29517"}
    subprocess.run([*in_namespace, *mpirun, __file__, scratch / "found.json"], env=variables, check=True)
    found = json.loads((scratch / "found.json").read_text())

    work = f"A step with {found['bytes'] / 1e6:.0f} MB of gradients, on a slow link"
    for peer in DDP_SETTINGS:
        yield Result(work, peer, found[peer], found["eager"], 1)
    yield Result(work, "flashy's eager form", found["flashy"], found["eager"], 1)
    sync = found["late"] - found["alone"]
    hidden = (found["late"] - found["eager"]) / sync
    share = f"{hidden:.0%} of {1e3 * sync:.0f} ms, behind {1e3 * found['alone']:.0f} ms of backward pass"
    yield Figure(f"{work}: sync that is hidden", share, f"at least {LEAST_HIDDEN:.0%}", hidden >= LEAST_HIDDEN)
    most = found["bytes"] + SPARE_BYTES
    added, limit = (f"{size / 1e6:.0f} MB" for size in (found["extra"], most))
    yield Figure(f"{work}: memory that overlap adds", added, limit, found["extra"] <= most)


def timed(job: Callable[[], object]) -> float:
    """The slower rank's seconds."""
    dist.barrier()
    start = time.perf_counter()
    job()
    return max(distrib.all_gather_object(time.perf_counter() - start))


def limit_link(bytes_a_second: float) -> None:
    if distrib.is_rank_zero():
        rule = ["tbf", "rate", f"{8 * bytes_a_second:.0f}bit", "burst", "256kb", "limit", "16mb"]
        subprocess.run(["tc", "qdisc", "replace", "dev", "lo", "root", *rule], check=True)
    dist.barrier()


def keep_freed_memory(keeps: bool) -> None:
    """Kept memory spares every side its page faults, but hides how much is in use."""
    trim_threshold, mmap_threshold = -1, -3
    for option, large in (trim_threshold, 1 << 30), (mmap_threshold, 32 << 20):
        ctypes.CDLL(None).mallopt(option, large if keeps else 64 << 10)


def resident_bytes(job: Callable[[], object]) -> int:
    """The most while `job` runs."""
    Path("/proc/self/clear_refs").write_text("5")
    job()
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


def on_each_rank(out: Path) -> None:
    import flashy.distrib

    keep_freed_memory(False)
    distrib.init()
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, dropout=0, batch_first=True)
    model, rows = nn.Sequential(*(copy.deepcopy(layer) for _ in range(LAYERS))), torch.randn(ROWS, FRAMES, WIDTH)
    size = sum(param.nbytes for param in model.parameters())

    def step(
        net: nn.Module = model,
        block: Callable[[nn.Module], contextlib.AbstractContextManager[None]] | None = None,
        after: Callable[[nn.Module], None] | None = None,
    ) -> float:
        """From the loss on, since the forward pass is the same for all."""
        net.zero_grad()
        loss = net(rows).square().mean()

        def backward() -> None:
            with block(net) if block else contextlib.nullcontext():
                loss.backward()
            if after:
                after(net)

        return timed(backward)

    peaks = [resident_bytes(partial(step, block=block)) for block in (None, None, *2 * [distrib.eager_sync_model])]
    extra = max(peaks[2:]) - peaks[1]
    keep_freed_memory(True)
    backward = statistics.median(step() for _ in range(5))
    limit_link(2 * size / backward)
    sides: dict[str, Callable[[], float]] = {
        "alone": step,
        "late": lambda: step(after=distrib.sync_model),
        "eager": lambda: step(block=distrib.eager_sync_model),
        "flashy": lambda: step(block=flashy.distrib.eager_sync_model),
    }
    for peer, settings in DDP_SETTINGS.items():
        sides[peer] = partial(step, nn.parallel.DistributedDataParallel(copy.deepcopy(model), **settings))
    # In a new order each round, so that no side always inherits the same one's caches and connections.
    order = random.Random(0)
    rounds = [{name: sides[name]() for name in order.sample(list(sides), len(sides))} for _ in range(RUNS + 1)]
    found = {name: statistics.median(each[name] for each in rounds[1:]) for name in sides}
    if distrib.is_rank_zero():
        out.write_text(json.dumps(found | {"bytes": size, "extra": extra}))
    dist.destroy_process_group()


if __name__ == "__main__":
    on_each_rank(Path(sys.argv[1]))
