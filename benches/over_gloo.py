"""The peers' side of workloads on several ranks, under mpirun. It prints what timed.rs prints."""

import io
import os
import resource
import statistics
import sys
import time

import torch
import torch.distributed as dist

from peers import sources

CSE = {"coarse_segm": (2, 112, 112), "embedding": (16, 112, 112)}


def gather(records: int) -> float:
    storage = sources.densepose()
    schema = {name: storage.SizeData("float32", shape) for name, shape in CSE.items()}
    own = storage.SingleProcessRamTensorStorage(schema, io.BytesIO())
    for _ in range(records):
        own.put({name: torch.ones(shape) for name, shape in CSE.items()})
    dist.barrier()
    start = time.perf_counter()
    gathered = storage.storage_gather(own)
    seconds = time.perf_counter() - start
    del gathered
    return seconds


def gradients(size: int) -> float:
    """One flat tensor, summed and divided: no packing is counted."""
    flat, seconds = torch.ones(size // 4), []
    for _ in range(21):
        dist.barrier()
        start = time.perf_counter()
        dist.all_reduce(flat)
        flat /= dist.get_world_size()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def main(workload: str, size: int) -> None:
    rank, ranks = (int(os.environ[f"OMPI_COMM_WORLD_{name}"]) for name in ("RANK", "SIZE"))
    torch.set_num_threads(1)  # as under torchrun
    dist.init_process_group("gloo", "tcp://127.0.0.1:29517", rank=rank, world_size=ranks)
    seconds = {"gather": gather, "gradients": gradients}[workload](size)
    if rank == 0:
        print(seconds, 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
