"""The samplers' kernels from Python, against the CPU's sampler."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from devices import DEVICE, HAS_GPU, capture, on_cpu, unload_kernels
from rankwise import errors, utils

compiles = pytest.mark.skipif(not hasattr(torch.library, "custom_op"), reason="custom operators need torch 2.4")
CAN_BUILD = shutil.which("g++") and Path(sysconfig.get_path("include"), "Python.h").exists()
builds = [pytest.mark.slow, pytest.mark.skipif(not CAN_BUILD, reason="torch's compiler needs g++ and Python's headers")]


def logits(*shape, dtype=torch.float32):
    return (3 * torch.randn(shape, generator=torch.Generator().manual_seed(shape[-1]))).to(DEVICE, dtype)


def assert_as_on_cpu(function, *arguments, **options):
    found = function(*arguments, **options)
    assert found.device.type == DEVICE and found.tolist() == on_cpu(function, *arguments, **options).tolist()


# Short rows; rows split over blocks, on chip and not; and so many that each has one block.
@pytest.mark.parametrize(
    "shape",
    [(3, 2047), (2, 8192), (2, 20_001), (40 if HAS_GPU else 3, 90_001), (400 if HAS_GPU else 13, 9001)],
    ids=str,
)
def test_every_path_gives_the_cpus_tokens(shape):
    for seed, dtype in enumerate([torch.float32, torch.float16, torch.bfloat16]):
        rows = logits(*shape, dtype=dtype)
        rows[0], rows[1] = rows[0].sort(descending=True).values, rows[1].sign()  # neighbours at the top; ties
        for heat, k, p in (1.0, 50, 0.9), (3.0, 400, 0.01), (1.0, 1500, 1.0), (2.0, None, 0.01), (0.0, None, 1.0):
            assert_as_on_cpu(utils.sample_logits, rows, heat, k, p, seed=seed)
        assert_as_on_cpu(utils.sample_logits, rows, 1.0, None, 0.6, seed=seed)
        assert_as_on_cpu(utils.multinomial, rows.abs(), 3, seed=seed)
        assert_as_on_cpu(utils.vae_sample, rows[:2], rows[:2].flip(1), seed=seed)


@pytest.mark.gpu
@pytest.mark.parametrize("vocabulary", [300, 2048, 4099, 8192, 8193, 32_000])
def test_many_rows_give_the_cpus_tokens(vocabulary):
    """Enough that some draws lie at top-p's very limit, and that a race has many chances."""
    rows, random = logits(4000, vocabulary), torch.Generator().manual_seed(0)
    heats, ps = 0.2 + 4 * torch.rand(4000, generator=random), torch.rand(4000, generator=random)
    for k in None, torch.randint(1, 600, (4000,), generator=random):
        for input in rows, rows.bfloat16():
            assert_as_on_cpu(utils.sample_logits, input, heats, k, ps, seed=1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_slice_is_sampled_from_and_nothing_around_it(dtype):
    for start in range(8):
        for width in 1, 5, 256, 8192, 12_003:
            whole = torch.full((2, 3, 12_011), torch.nan, dtype=dtype, device=DEVICE)
            rows = whole[:, -1, start : start + width].copy_(logits(2, width))
            assert_as_on_cpu(utils.sample_logits, rows, 1.0, 20, 0.9, seed=start)
        assert_as_on_cpu(utils.multinomial, rows.abs_(), 2, seed=start)
    cube = logits(3, 4, 50, dtype=dtype)
    for view in cube.transpose(0, 1), cube.transpose(1, 2), cube[..., ::2], cube[0, 0].expand(5, 50), cube[0, :, 1]:
        assert_as_on_cpu(utils.sample_logits, view, seed=1)


def test_values_for_each_row_may_lie_anywhere():
    rows, ks, table = logits(2, 3, 300), [1, 5, 50, 500, 2, 9], torch.arange(1, 13, device=DEVICE).view(6, 2)
    for k in ks, torch.tensor(ks), torch.tensor(ks, dtype=torch.int16, device=DEVICE), table[:, 1], table[0, 1]:
        assert_as_on_cpu(utils.sample_logits, rows, 2.0, k, seed=1, step=table[:, 0], row_ids=[2**64 - 1, *ks[1:]])
    assert_as_on_cpu(utils.sample_logits, rows, (table / 4)[:, 1], top_p=table[0, 0] / 2, seed=1, step=table[2, 0])
    expected = utils.sample_logits(rows, seed=1, row_ids=ks).tolist()
    for input, ids in (rows, dict.fromkeys(ks).keys()), (rows.cpu(), torch.tensor(ks, device=DEVICE)):
        assert utils.sample_logits(input, seed=1, row_ids=ids).tolist() == expected
    assert utils.sample_logits(rows[:0], top_k=table[:0, 0], step=table[0, 0]).shape == (0, 3, 1)


class Operators(TorchDispatchMode):
    """Those of torch's that do work, which on a GPU is a launch."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        name = function.overloadpacket.__name__
        if not function.is_view and name not in ("empty", "empty_like", "detach", "promote_types"):
            self.names.append(name)
        return function(*arguments, **(options or {}))


def launches(call, monkeypatch):
    if HAS_GPU:
        torch.cuda.synchronize()
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            call()
            torch.cuda.synchronize()
        found = [event.name for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA]
        return [name for name in found if "Sync" not in name]
    Path("log").write_text("")
    monkeypatch.setenv("STAND_IN_LOG", "log")
    with Operators() as operators:
        call()
    return operators.names + [line for line in Path("log").read_text().splitlines() if not line.startswith("read")]


@pytest.mark.parametrize("vocabulary", [2048, 50_257])
def test_a_call_is_one_launch(vocabulary, monkeypatch):
    whole, numbers = logits(4, 2, vocabulary), torch.arange(1, 5, device=DEVICE)
    rows, step, heats, weights = whole[:, -1], numbers[0], numbers / 2, whole.abs()
    for call in (
        lambda: utils.sample_logits(whole, 0.8, 50, 0.9, seed=1),
        lambda: utils.sample_logits(rows, heats, numbers, seed=1, step=step, row_ids=numbers),
        lambda: utils.sample_top_k(weights, step, seed=1),
        lambda: utils.multinomial(weights, 2, seed=1),
        lambda: utils.vae_sample(whole, weights, seed=1, step=step),
    ):
        call()
        found = launches(call, monkeypatch)
        assert len(found) == 1, found


@pytest.mark.gpu
def test_a_call_does_not_wait_for_the_gpu():
    rows, generator = logits(4, 50_257), torch.Generator(DEVICE)

    def call():
        utils.sample_logits(rows, [0.5, 1, 1, 2], torch.tensor([5, 6, 7, 8]), row_ids=[4, 3, 2, 1], generator=generator)

    for _ in range(2):  # the first time allocates, which may wait
        torch.cuda.synchronize()
        torch.cuda._sleep(2 * 10**9)
        asleep = torch.cuda.current_stream().record_event()
        call()
    assert not asleep.query()


@pytest.mark.gpu
def test_a_call_runs_on_the_current_stream():
    rows, stream = logits(4, 50_257), torch.cuda.Stream()
    expected, late = on_cpu(utils.sample_logits, rows, seed=1), torch.zeros_like(rows)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(10**8)
        assert utils.sample_logits(late.copy_(rows), seed=1).tolist() == expected.tolist()


@pytest.mark.parametrize("vocabulary", [2048, 50_257])
def test_a_graph_draws_anew_at_each_replay_though_it_holds_the_first_call(vocabulary):
    rows, step = logits(4, vocabulary), torch.zeros((), dtype=torch.int64, device=DEVICE)
    unload_kernels()
    tokens, replay = capture(lambda: utils.sample_logits(rows, 3.0, 50, 0.9, seed=1, step=step))
    for number in range(3):
        replay()
        assert tokens.tolist() == on_cpu(utils.sample_logits, rows, 3.0, 50, 0.9, seed=1, step=number).tolist()
        step += 1


@pytest.mark.gpu
def test_a_graph_with_no_seed_follows_torchs_generator():
    weights = torch.ones(16, 1000, device=DEVICE)
    tokens, replay = capture(lambda: utils.multinomial(weights, 1))

    def two_replays():
        torch.manual_seed(0)
        return [(replay(), tokens.tolist())[1] for _ in range(2)]

    first, second = two_replays()
    assert first != second and two_replays() == [first, second]


@pytest.mark.gpu
@pytest.mark.skipif(not hasattr(torch.cuda.CUDAGraph, "register_generator_state"), reason="this torch is too old")
def test_a_graph_follows_a_generator_that_it_was_told_of():
    weights, generator, graph = torch.ones(16, 1000, device=DEVICE), torch.Generator(DEVICE), torch.cuda.CUDAGraph()
    step = torch.zeros((), dtype=torch.int64, device=DEVICE)
    graph.register_generator_state(generator)
    with torch.cuda.graph(graph):
        tokens = utils.multinomial(weights, 1, generator=generator, step=step)
    first, second = ((graph.replay(), tokens.tolist())[1] for _ in range(2))
    assert first != second


@pytest.mark.gpu
def test_a_graph_refuses_values_on_the_host():
    weights, step = torch.ones(2, 1000, device=DEVICE), torch.zeros((), dtype=torch.int64, device=DEVICE)

    def work():
        with pytest.raises(errors.InvalidArgumentError, match="as a tensor on the GPU"):
            utils.sample_top_k(weights, [1, 2], step=step)
        step.add_(1)

    capture(work)


def test_a_graph_that_would_repeat_itself_is_refused(monkeypatch):
    from rankwise import _sampling_calls

    monkeypatch.setattr(_sampling_calls, "is_captured", lambda tensor: True)
    weights = torch.ones(16, 1000, device=DEVICE)
    for options in {"seed": 1}, {"generator": torch.Generator()}:
        with pytest.raises(errors.InvalidArgumentError, match="the same tokens at each replay"):
            utils.multinomial(weights, 1, **options)
    assert utils.multinomial(weights, 1).tolist() != utils.multinomial(weights, 1).tolist()


def every_sampler(rows, ks, step):
    weights, options = rows.abs(), {"seed": 2**64 - 1, "step": step}
    return (
        utils.sample_logits(rows[:, 1:], 0.8, ks, 0.9, row_ids=list(range(9, 9 + len(ks))), **options),
        utils.sample_top_k(weights, 5, row_ids=2**63, **options),
        utils.sample_top_p(weights, 0.9, row_ids=ks, **options),
        utils.multinomial(weights, 2, **options),
        utils.vae_sample(rows, weights[0], **options),
    )


@compiles
@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=builds)])
def test_a_compiled_function_is_one_graph_and_gives_the_same(backend):
    torch.compiler.reset()
    compiled, ks = torch.compile(every_sampler, fullgraph=True, backend=backend), torch.arange(2, 6, device=DEVICE)
    rows = logits(4, 300).requires_grad_()
    for step in 0, 1, 2, ks[1]:
        # The second int makes the step a variable, and the third needs no new graph.
        with torch._dynamo.config.patch(error_on_recompile=isinstance(step, int) and step == 2):
            found, expected = compiled(rows, ks, step), every_sampler(rows, ks, step)
        assert [each.tolist() for each in found] == [each.tolist() for each in expected]
    torch.testing.assert_close(*(torch.autograd.grad(each[-1].square().sum(), rows) for each in (found, expected)))


@compiles
@pytest.mark.parametrize(
    "options",
    [
        {"backend": "aot_eager", "dynamic": True},
        pytest.param({}, marks=builds),
        pytest.param({"mode": "reduce-overhead"}, marks=[*builds, pytest.mark.gpu]),
    ],
    ids=str,
)
def test_a_compiled_function_with_no_seed_draws_anew(options):
    def twice(weights, ks):
        return torch.stack([utils.sample_top_k(weights, ks, step=ks), utils.sample_top_k(weights, ks, step=ks)])

    torch.compiler.reset()
    weights, ks = torch.ones(4, 3, 1000, device=DEVICE), torch.ones(4, 3, dtype=torch.int64, device=DEVICE)
    compiled = torch.compile(twice, fullgraph=True, **options)
    assert len({str(tokens.tolist()) for _ in range(4) for tokens in compiled(weights, ks)}) == 8


@compiles
@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=builds)])
def test_a_compiled_function_takes_values_that_change(backend):
    def sample(rows, heat, ids, ks):
        return utils.sample_logits(rows, heat, ks, 1 - heat / 100, seed=1, row_ids=ids)

    torch.compiler.reset()
    compiled, rows = torch.compile(sample, fullgraph=True, backend=backend), logits(2, 300)
    for number in range(1, 13):  # more than torch will compile anew for
        ids = {4: [2**40, 2**31], 5: [2**64 - 1, 3]}.get(number, [number, 2 * number])
        arguments = rows, 0.7 * number, ids, np.array([200, 9 + number])
        assert compiled(*arguments).tolist() == sample(*arguments).tolist()


@compiles
def test_a_generator_gives_the_eager_tokens_outside_the_graph():
    torch.compiler.reset()
    weights = torch.ones(8, 1000, device=DEVICE)
    for device in {"cpu", DEVICE}:
        found, expected = (
            [draw(weights, 1, generator=generator).tolist() for _ in range(3)]
            for draw in (torch.compile(utils.multinomial, backend="eager"), utils.multinomial)
            for generator in [torch.Generator(device).manual_seed(1)]
        )
        assert found == expected


def test_a_bad_row_fails_a_device_assertion():
    """In a process of its own, since that spoils the GPU's context."""
    program = (
        "import devices, torch; from rankwise import utils\n"
        "devices.HAS_GPU or devices.use_stand_in()\n"
        "for _ in range(2): utils.sample_logits(torch.tensor([[1, torch.nan]], device=devices.DEVICE)).tolist()"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, "-c", program], env=environment, text=True, capture_output=True, timeout=120)
    assert done.returncode != 0 and "a row holds NaN" in done.stdout + done.stderr


def test_generators_and_rank_scopes_govern_the_samplers():
    weights = torch.ones(64, 100, device=DEVICE)

    def draw(**options):
        return utils.multinomial(weights, 1, **options).tolist(), torch.rand(1, device=DEVICE).item()

    torch.manual_seed(1)
    first, second = draw(), draw()
    torch.manual_seed(1)
    assert draw() == first != second
    assert utils.with_rank_rng()(draw)() == utils.with_rank_rng()(draw)() != second
    assert draw() == second
    one, other = (torch.Generator(DEVICE).manual_seed(3) for _ in range(2))
    assert draw(generator=one)[0] == draw(generator=other)[0] != draw(generator=one)[0]
