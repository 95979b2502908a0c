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


def assert_does_not_wait(call):
    torch.cuda.synchronize()
    torch.cuda._sleep(2 * 10**9)
    asleep = torch.cuda.current_stream().record_event()
    call()
    assert not asleep.query(), f"{call.__name__} waited for the GPU"


def assert_broadcasts_in_little_memory():
    model = nn.ParameterList(torch.full([1 << 20], float(distrib.rank()), device=DEVICE) for _ in range(64))
    torch.cuda.reset_peak_memory_stats()
    distrib.broadcast_model(model)
    assert torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() <= 33 << 20
    assert not any(each.any() for each in model)


def train(backend):
    if torch.cuda.device_count() == 1:
        # NCCL refuses two ranks on one GPU of one host. As two hosts, they talk over the loopback device.
        os.environ.update(NCCL_HOSTID=os.environ["RANK"], NCCL_SOCKET_IFNAME="lo", NCCL_NET="Socket")
    distrib.init(backend)
    rank, ranks = distrib.rank(), distrib.world_size()
    torch.manual_seed(rank)
    model = nn.Sequential(*(nn.Linear(512, 512) for _ in range(6))).to(DEVICE)
    distrib.broadcast_model(model)
    assert len(set(distrib.all_gather_object(utils.model_hash(model)))) == 1

    rows = [rows_of(each) for each in range(ranks)]

    def loss(module, rank):
        return module(rows[rank]).square().mean()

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

    def check(step, run=lambda step: step()):
        model.zero_grad()
        run(step)
        torch.testing.assert_close([each.grad for each in model.parameters()], list(expected), msg=step.__name__)

    for step in [after_backward, overlapped, on_another_stream if HAS_GPU else overlapped] * 2:
        check(step)
    if backend == "nccl":
        for step in after_backward, overlapped:
            check(step, assert_does_not_wait)
        assert_broadcasts_in_little_memory()
    check(wrapped)
    assert distrib.average_metrics({"rank": torch.tensor(rank, device=DEVICE)}) == {"rank": (ranks - 1) / 2}
    seeded = utils.with_rank_rng()(lambda: torch.rand(1, device=DEVICE).item())()
    assert len(set(distrib.all_gather_object(seeded))) == ranks
    dist.destroy_process_group()


@pytest.mark.parametrize("backend", ["gloo", pytest.param("nccl", marks=pytest.mark.gpu)])
def test_gradients_are_the_ranks_mean(backend):
    Path("job.py").write_text(f"import {__name__}; {__name__}.train({backend!r})")
    # The host's name need not resolve.
    options = ["--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    torchrun = ["timeout", "100", sys.executable, "-m", "torch.distributed.run", *options, "job.py"]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(sys.path),
        "RANKWISE_DEADLINE": "60",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    subprocess.run(torchrun, env=environment, check=True)
