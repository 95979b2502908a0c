"""The loaders, the cache and the gradients on the GPU. Without one, the same code runs on the CPU and gloo."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch import nn

import rankwise
from devices import DEVICE, HAS_GPU
from rankwise import cache, distrib, utils
from rankwise.speech import DataLoadingConfig, UnityDataLoader

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    subprocess.run([sys.executable, "-m", "rankwise", "init", folder], check=True)
    return folder


def test_batches_reach_a_busy_device_unchanged(corpus):
    sent, kept = (rankwise.Loader(corpus / "audio", batch_size=4, device=device) for device in (DEVICE, None))
    copies = []
    for batch in sent:
        if HAS_GPU:
            torch.cuda._sleep(10**7)  # a batch that was freed too early would be overwritten meanwhile
        copies.append(batch["audio"].clone())
    assert len(copies) > 2 and copies[0].device.type == DEVICE
    assert all(torch.equal(copy.cpu(), batch["audio"]) for copy, batch in zip(copies, kept, strict=True))


def test_speech_batches_reach_the_device_unchanged(corpus):
    config = DataLoadingConfig.from_recipe(corpus / "recipe.yaml", "train_data")
    sent, kept = (next(iter(UnityDataLoader(config, target_device=torch.device(each)))) for each in (DEVICE, "cpu"))
    for batch in sent, (kept.pin_memory() if HAS_GPU else kept).to(DEVICE, non_blocking=True):
        features = batch.speech_to_text.src_tokens
        assert features.device.type == DEVICE and torch.equal(features.cpu(), kept.speech_to_text.src_tokens)


def test_embeddings_from_the_device_come_back_to_it():
    computed = []

    def compute(path, batch, place):
        computed.append(torch.rand(3, device=DEVICE))
        return computed[-1]

    for _ in range(2):
        found = cache.EmbeddingCache("embeddings", DEVICE, compute).get_embed_from_cache(["a", "b"], None)
        assert torch.equal(found, torch.stack(computed))


def rows_of(rank):
    return torch.randn(2, 512, generator=torch.Generator().manual_seed(rank)).to(DEVICE)


def train(backend):
    distrib.init(backend)
    if not dist.is_initialized():  # one GPU
        dist.init_process_group(backend)
    rank, ranks = distrib.rank(), distrib.world_size()
    torch.manual_seed(rank)
    model = nn.Sequential(*(nn.Linear(512, 512) for _ in range(6))).to(DEVICE)
    distrib.broadcast_model(model)
    assert len(set(distrib.all_gather_object(utils.model_hash(model)))) == 1

    def loss(module, rank):
        return module(rows_of(rank)).square().mean()

    expected = torch.autograd.grad(sum(loss(model, each) for each in range(ranks)) / ranks, list(model.parameters()))

    def after_backward():
        loss(model, rank).backward()
        distrib.sync_model(model)

    def overlapped():
        with distrib.eager_sync_model(model):
            loss(model, rank).backward()

    def on_another_stream():
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            overlapped()
        torch.cuda.current_stream().wait_stream(stream)

    def wrapped():
        module = distrib.wrap(model)
        distrib.scale_loss(loss(module, rank), 2).backward()

    for step in [after_backward, overlapped, on_another_stream if HAS_GPU else overlapped] * 2 + [wrapped]:
        model.zero_grad()
        step()
        torch.testing.assert_close([each.grad for each in model.parameters()], list(expected), msg=step.__name__)
    assert distrib.average_metrics({"rank": torch.tensor(rank, device=DEVICE)}) == {"rank": (ranks - 1) / 2}
    seeded = utils.with_rank_rng()(lambda: torch.rand(1, device=DEVICE).item())()
    assert len(set(distrib.all_gather_object(seeded))) == ranks


GPUS = torch.cuda.device_count()


# Two ranks can share a GPU over gloo, but not over NCCL.
@pytest.mark.parametrize(
    ("backend", "ranks"),
    [
        ("gloo", 2),
        pytest.param("nccl", 2, marks=pytest.mark.skipif(GPUS < 2, reason="NCCL between ranks needs two GPUs")),
        pytest.param(
            "nccl",
            1,
            marks=pytest.mark.skipif(GPUS != 1, reason="NCCL on one rank is tried only if there is exactly one GPU"),
        ),
    ],
)
def test_gradients_are_the_ranks_mean(backend, ranks):
    Path("job.py").write_text(f"import {__name__}; {__name__}.train({backend!r})")
    # The host's name need not resolve.
    options = ["--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={ranks}"]
    torchrun = ["timeout", "100", sys.executable, "-m", "torch.distributed.run", *options, "job.py"]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(sys.path),
        "RANKWISE_DEADLINE": "60",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    subprocess.run(torchrun, env=environment, check=True)
