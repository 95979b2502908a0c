"""The helpers against AudioCraft's own. The samplers run on a GPU too, where there is one."""

import collections
import types

import numpy as np
import omegaconf
import pytest
import torch

from rankwise import errors, utils
from test_cache import assert_same_names
from upstream import audiocraft

theirs = audiocraft("utils")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
on_each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])


def test_every_name_and_signature_is_kept():
    assert_same_names(utils, theirs)


def test_small_helpers_give_what_audiocrafts_give():
    model, config = torch.nn.Conv1d(2, 3, 2).half(), omegaconf.OmegaConf.create({"a": 1, "b": {"c": "${a}"}})
    rows = [torch.randn(2, length, 3) for length in (4, 0, 2)]
    calls = [
        lambda module: module.model_hash(model),
        lambda module: module.dict_from_config(config),
        lambda module: list(module.random_subset(range(50), 7)),
        lambda module: [batch.tolist() for batch in module.get_loader(range(50), 7, 3, 0, seed=5)],
        lambda module: module.get_dataset_from_loader(module.get_loader(range(9), 2, 1, 0, 0)),
        lambda module: [module.hash_trick(word, 2048) for word in ("", "тёплый")],
        lambda module: [module.length_to_mask(torch.tensor(lengths)).tolist() for lengths in ([3, 1], [0], [1.5])],
        lambda module: module.length_to_mask(torch.tensor([3, 1]), 2).tolist(),
        lambda module: [part.tolist() for part in module.collate(rows, 1)],
        lambda module: [module.is_jsonable(value) for value in ({"a": [1]}, {1}, b"")],
        lambda module: module.with_rank_rng(7)(lambda: torch.rand(2).tolist())(),
        lambda module: module.get_pool_executor(1).submit(pow, 2, exp=3).result(),
    ]
    for number, call in enumerate(calls):
        assert call(utils) == call(theirs), number
    assert utils.collate(rows, -2)[0].shape == (3, 2, 4, 3)


def test_a_state_is_copied_whole_and_a_swap_is_always_undone():
    state = collections.OrderedDict(a=[torch.ones(1), torch.ones(1, dtype=torch.int64)], b=(0.9, "x"), c=None)
    copied = utils.copy_state(state, dtype=torch.float16)
    assert [tensor.dtype for tensor in copied["a"]] == [torch.float16, torch.int64]
    assert (type(copied), copied["b"], state["a"][0].dtype) == (collections.OrderedDict, (0.9, "x"), torch.float32)

    model = torch.nn.Linear(1, 1)
    before = utils.model_hash(model)
    with pytest.raises(RuntimeError, match="bias"), utils.swap_state(model, {"weight": torch.zeros(1, 1)}):
        pass
    with utils.swap_state(model, {"weight": torch.zeros(1, 1)}, strict=False):
        assert model.weight.item() == 0
    assert utils.model_hash(model) == before

    saved = {f"module.{name}": torch.ones_like(tensor) for name, tensor in model.state_dict().items()}
    torch.save({"state_dict": saved | {"module.text_branch.embeddings.position_ids": torch.arange(3)}}, "clap.pt")
    utils.load_clap_state_dict(types.SimpleNamespace(model=model), "clap.pt")
    assert model.bias.item() == 1


@on_each_device
def test_samplers_keep_audiocrafts_sets_and_shares_and_leave_their_input(device):
    torch.manual_seed(0)
    probs = torch.tensor([0.125, 0.5, 0.0625, 0.25, 0.0625], device=device).repeat(5000, 4, 1)
    before = probs.clone()
    for name, argument in ("sample_top_k", 3), ("sample_top_k", 4), ("sample_top_p", 0.75), ("multinomial", 1):
        ours, upstream = (getattr(utils, name)(probs, argument), getattr(theirs, name)(probs.clone(), argument))
        assert (ours.shape, ours.dtype, ours.device) == (upstream.shape, upstream.dtype, upstream.device)
        assert ours.unique().tolist() == upstream.unique().tolist()
        assert (ours.flatten().bincount() - upstream.flatten().bincount()).abs().max() < 400
    assert torch.equal(probs, before)
    assert utils.multinomial(probs[0, 0].double() * 1e-60, 5).sort().values.tolist() == [0, 1, 2, 3, 4]


@on_each_device
def test_torchs_generators_govern_the_samplers(device):
    probs = torch.ones(64, 100, device=device)

    def draw(**options):
        return utils.multinomial(probs, 1, **options).tolist()

    torch.manual_seed(1)
    first, second, noise = draw(), draw(), torch.rand(1, device=device)
    torch.manual_seed(1)
    assert draw() == first != second
    assert utils.with_rank_rng()(draw)() == utils.with_rank_rng()(draw)() != second
    assert (draw(), torch.rand(1, device=device)) == (second, noise)
    assert draw(generator=torch.Generator(device).manual_seed(3)) == draw(
        generator=torch.Generator(device).manual_seed(3)
    )


@on_each_device
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_rows_token_depends_only_on_seed_step_and_id(device, dtype):
    logits, ks, ids = torch.randn(6, 3000).to(dtype), [1, 5, 50, 500, 5000, 9], [2**64 - 1, 1, 2, 3, 4, 5]
    together = utils.sample_logits(
        logits.to(device), 0.8, torch.tensor(ks), 0.9, seed=7, step=torch.tensor(3), row_ids=ids
    )
    alone = [utils.sample_logits(logits[row], 0.8, ks[row], 0.9, seed=7, step=3, row_ids=ids[row]) for row in range(6)]
    assert together.tolist() == torch.stack(alone).tolist()
    assert utils.sample_logits(logits.to(device), 0).flatten().tolist() == logits.float().argmax(1).tolist()


def test_bad_rows_and_arguments_are_errors():
    with pytest.raises(errors.SamplingError, match="row 1: it holds NaN") as raised:
        utils.sample_top_p(torch.tensor([[1, 1], [1, torch.nan]]), 0.5)
    assert raised.value.row == 1
    for k in 0, -1, 2.5, [1, 2]:
        with pytest.raises(errors.InvalidArgumentError, match="top_k"):
            utils.sample_top_k(torch.ones(3), k)


def test_no_temperature_leaves_logits_as_they_are():
    logits = torch.rand(50, 50) * 9
    assert torch.equal(utils.sample_logits(logits, None, seed=1), utils.sample_logits(logits, 1.0, seed=1))


@on_each_device
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_vae_sample_has_the_formulas_gradients(device, dtype):
    mean, scale = (torch.randn(shape, dtype=dtype, device=device, requires_grad=True) for shape in ((400, 50), (50,)))
    latents = utils.vae_sample(mean, scale, seed=1)
    deviation = torch.nn.functional.softplus(scale) + 1e-4
    noise = ((latents - mean) / deviation).detach()
    assert abs(noise.mean()) < 0.03 and abs(noise.std() - 1) < 0.03
    ours, formula = (
        torch.autograd.grad(out.square().sum(), (mean, scale)) for out in (latents, mean + noise * deviation)
    )
    torch.testing.assert_close(ours, formula, rtol=1e-3, atol=1e-3)
    if dtype == torch.float32:
        assert torch.equal(latents.cpu(), utils.vae_sample(mean.cpu(), scale.cpu(), seed=1))


def test_numpys_integers_are_integers():
    probs, three = torch.rand(2, 3, 50), np.int64(3)
    for draw in (
        lambda n: utils.sample_top_k(probs, n, seed=n, step=n, row_ids=n),
        lambda n: utils.multinomial(probs, n, seed=-n),
        lambda n: utils.vae_sample(probs, probs, seed=n),
        lambda n: torch.tensor(utils.random_subset(range(9), n, n).indices),
        lambda n: utils.with_rank_rng(n)(torch.rand)(2),
        lambda n: torch.tensor(utils.hash_trick("word", n)),
    ):
        assert torch.equal(draw(three), draw(3)) and torch.equal(draw(np.array(3)), draw(3))


@pytest.mark.parametrize("name", ["temperature", "top_k", "top_p", "step", "row_ids"])
def test_values_for_each_row_keep_the_rows_order(name):
    logits, values = torch.randn(2, 3, 50), torch.arange(1, 7).reshape(2, 3)
    values = values / 6 if name in ("temperature", "top_p") else values
    expected = utils.sample_logits(logits, seed=0, **{name: values.flatten()})
    for given in values, values[..., None], values.numpy(), values.tolist():
        assert torch.equal(utils.sample_logits(logits, seed=0, **{name: given}), expected)
    with pytest.raises(errors.InvalidArgumentError, match=r"expected the shape \[2, 3\], found \[3, 2\]"):
        utils.sample_logits(logits, seed=0, **{name: values.T})
