"""Gradients on three ranks, where the order of a sum shows in its bits.

Each case takes the host's path, and then a GPU's, with the CPU and gloo in place of a GPU and NCCL.
"""

import contextlib
import copy
import gc
import os
import subprocess
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.utils.checkpoint import checkpoint

from launchers import fork_ranks, in_fork, on_ranks
from rankwise import _buckets, _overlap, _side_link, distrib, errors
from rankwise._gloo_wire import GlooWire

WIDTH = 384  # a layer fills a bucket
LAYERS = 4


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(LAYERS))
        # Listed last, but its gradient is the last to come.
        self.first = nn.Linear(WIDTH, WIDTH)
        self.unused = nn.Linear(2, 2)
        self.register_buffer("mean", torch.zeros(2))
        self.register_buffer("count", torch.tensor(0))

    def forward(self, rows, skip=None):
        self.mean, self.count = self.mean + rows.mean(), self.count + len(rows)
        rows = self.first(rows)
        for number, layer in enumerate(self.layers):
            rows = rows if number == skip else layer(rows).tanh()
        return rows.square().mean()


def own_rows(count=2):
    return torch.randn(count, WIDTH, generator=torch.Generator().manual_seed(distrib.rank()))


def state(model):
    return [*(param.grad for param in model.parameters()), *model.buffers()]


def assert_same_bits(found, expected):
    for one, other in zip(found, expected, strict=True):
        assert type(one) is type(other) and (one is None or torch.equal(one, other))


@contextlib.contextmanager
def calls(owner, *names):
    made = []

    def counted(name, real):
        return lambda *arguments, **options: (made.append(name), real(*arguments, **options))[1]

    with contextlib.ExitStack() as stack:
        for name in names:
            stack.enter_context(mock.patch.object(owner, name, counted(name, getattr(owner, name))))
        yield made


def plain(model):
    model(own_rows()).backward()


def twice(model):
    plain(model)
    model(own_rows(3)).backward()


def with_a_graph(model):
    model(own_rows()).backward(create_graph=True)


def a_layer_missing(model):
    model(own_rows(), skip=distrib.rank()).backward()


def one_rank_idle(model):
    if distrib.rank() != 1:
        plain(model)


def clipped(model):
    plain(model)
    nn.utils.clip_grad_norm_(model.parameters(), 1e-4)


def changed_through_data(model):
    plain(model)
    if distrib.rank() == 2:
        model.layers[1].weight.grad.data.mul_(3)


def unscaled(model):
    plain(model)
    torch._amp_foreach_non_finite_check_and_unscale_([model.first.bias.grad], torch.zeros(1), torch.tensor([0.25]))


def replaced(model):
    plain(model)
    model.first.weight.grad, model.unused.bias.grad = None, torch.full((2,), float(distrib.rank()))


def checkpointed(model):
    rows = own_rows().requires_grad_()
    checkpoint(model.first, checkpoint(model.first, rows, use_reentrant=True), use_reentrant=True).sum().backward()


def with_collectives(model):
    a_layer_missing(model)
    total = torch.ones(1)
    dist.all_reduce(total)
    distrib.average_tensors([model.layers[3].bias.grad])
    assert total == 3 and distrib.average_metrics({"rank": distrib.rank()}) == {"rank": 1}


def with_another_list(model):
    model.mean = torch.zeros(len(model.mean) + 1)
    plain(model)


def in_a_list_of_its_own(model):
    class Gradients(list):
        pass

    plain(model)
    torch._foreach_mul_(Gradients([model.first.bias.grad]), 2)


def with_new_parameters(model):
    if distrib.rank() == 1:
        model.layers[2].weight = nn.Parameter(model.layers[2].weight.detach().clone())
    plain(model)


def assigned(model):
    model.load_state_dict(copy.deepcopy(model.state_dict()), assign=True)
    plain(model)


def an_eager_block_gives_the_bits_of_a_sync_at_its_end():
    eager, late, weight = Model(), Model(), distrib.rank() + 1
    bodies = [twice, a_layer_missing, one_rank_idle, clipped, changed_through_data, unscaled, replaced, checkpointed]
    bodies += [with_a_graph, with_collectives, with_another_list, in_a_list_of_its_own, with_new_parameters, assigned]
    for body in bodies:
        # A surprise, then the same with gradients that are there already, and then a return to the usual.
        for step, set_to_none in (body, True), (body, False), (plain, True):
            for model in eager, late:
                model.zero_grad(set_to_none)
            with distrib.eager_sync_model(eager, weight=weight):
                step(eager)
            step(late)
            distrib.sync_model(late, weight=weight)
            assert_same_bits(state(eager), state(late))


def sums_start_during_the_backward_pass_and_ranks_meet_twice(is_on_host):
    model, started = Model(), []
    # On the host the buckets themselves take the wire's other calls.
    meetings = ["start"] if is_on_host else ["start", "all_reduce", "broadcast"]
    for step in range(2):
        model.zero_grad()
        if step:  # swapping the parameters is allowed, and costs no overlap
            with mock.patch.object(torch.__future__, "_swap_module_params_on_conversion", True):
                model.load_state_dict(copy.deepcopy(model.state_dict()))
            model.first.weight.register_hook(lambda _: started.append(len(sums)))
        with calls(GlooWire, *meetings) as met, calls(_side_link.SideLink, "start") as sums:  # noqa: SIM117
            with calls(_buckets, "pack") as packed, distrib.eager_sync_model(model):
                plain(model)
    assert started[0] >= LAYERS - 1 and met == ["start"] * 2
    assert len(packed) == len(state(model)) - 1  # none twice
    model.zero_grad()
    with calls(_buckets, "pack") as packed_with_a_graph, distrib.eager_sync_model(model):
        with_a_graph(model)
    model.zero_grad()  # such gradients keep the model alive
    assert packed_with_a_graph == packed
    with calls(GlooWire, *meetings) as met:
        distrib.sync_model(model)
        distrib.broadcast_model(model)
    assert met == ["start"] * 2

    copies = sum(flat.numel() for flat in _overlap._kept[_overlap._key(model.layers[0].weight)].flats.values())
    assert copies == sum(param.numel() for param in model.parameters())
    del model
    gc.collect()
    assert not _overlap._kept


def blocks_may_fail_nest_or_meet_a_plain_sync():
    expected, models = Model(), [Model(), Model()]
    plain(expected)
    distrib.sync_gradients(expected.parameters())
    with pytest.raises(ZeroDivisionError), distrib.eager_sync_model(models[0]):
        one_rank_idle(models[0])
        _ = 1 / 0
    models[0] = copy.deepcopy(models[1]) if distrib.rank() == 2 else models[0]
    models[0].zero_grad()
    with distrib.eager_sync_gradients(models[0].parameters()), distrib.eager_sync_gradients(models[1].parameters()):
        for model in models[:: 1 if distrib.rank() else -1]:
            plain(model)
    models.append(Model())
    with distrib.eager_sync_gradients(models[2].parameters()) if distrib.rank() else contextlib.nullcontext():
        plain(models[2])
    if distrib.rank() == 0:
        distrib.sync_gradients(models[2].parameters())
    for model in models:
        assert_same_bits(state(model)[:-2], state(expected)[:-2])

    lazy, table = nn.LazyLinear(1, bias=False), nn.Embedding(2, 2, sparse=distrib.rank() == 1)
    with distrib.eager_sync_model(lazy):
        lazy(torch.tensor([3.0 * distrib.rank()])).backward()
    assert lazy.weight.grad == 3
    with pytest.raises(errors.RankwiseError, match="'weight' is sparse"), distrib.eager_sync_model(table):
        table(torch.tensor(0)).sum().backward()
    with pytest.raises(errors.RankError, match="rank 2 .* the weight"):  # noqa: SIM117
        with distrib.eager_sync_model(expected, weight=1 - distrib.rank()):
            pass


def one_weight():
    """Its gradient is 1, 3 or 5, by the rank."""
    model = nn.Linear(1, 1, bias=False)
    return model, lambda module=model: module(torch.tensor([1.0 + 2 * distrib.rank()])).backward()


def a_block_that_one_rank_breaks_off_gets_a_warning(rank):
    model, backward = one_weight()
    with mock.patch.object(distrib._logger, "handle") as logged:
        for failing in [0, 1, 2], [1]:
            logged.assert_not_called()
            if rank in failing:
                with pytest.raises(MemoryError), distrib.eager_sync_model(model):
                    raise MemoryError
            model.zero_grad()
            with distrib.eager_sync_model(model):
                backward()
            assert model.weight.grad == 3
    warnings = [call.args[0].getMessage() for call in logged.call_args_list]
    assert ["rank 1 broke off a step" in each for each in warnings] == [True] * (rank == 1)


def a_block_reads_its_arguments_at_its_end(rank):
    for first, added in (0, [1, 1, 6]), (1, [0, 0, 5]):
        (model, backward), tokens = one_weight(), torch.tensor(first)
        with distrib.eager_sync_model(model, weight=tokens):
            backward()
            tokens += added[rank]
        assert model.weight.grad == 4.25

    class Once:
        def __iter__(self):
            return params

    model, backward = one_weight()
    params = model.parameters()
    with distrib.eager_sync_gradients(Once(), weight=[1, 1, 6][rank]):
        backward()
    assert model.weight.grad == 4.25


def a_part_of_the_job_may_use_its_group_in_a_block(rank):
    pair, (model, backward) = dist.new_group([1, 2]), one_weight()
    for _ in range(3 if rank else 0):
        model.zero_grad()
        with distrib.eager_sync_model(model, group=pair):
            if rank == 1:
                backward()  # so that only this rank could start a sum
            dist.all_reduce(total := torch.tensor([100.0]), group=pair)
        assert (model.weight.grad, total) == (1.5, 200)
        assert [row.item() for row in distrib.loader(range(5), group=pair)] == list(range(rank - 1, 5, 2))


def no_collective_comes_between_buckets(rank):
    group, real, tensors = dist.new_group(), _buckets.pack, [torch.full((2,), 3.0 * rank), torch.ones(1).double()]

    def as_a_signal_handler(*arguments):
        if rank == 1:
            with pytest.raises(errors.NoGroupError, match="inside another"):
                distrib.barrier(group=group)
        real(*arguments)

    with mock.patch.object(_buckets, "pack", as_a_signal_handler):
        distrib.average_tensors(tensors, group=group)
    assert tensors[0].tolist() == [3, 3]
    with mock.patch.object(_buckets, "pack", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        distrib.average_tensors(tensors, group=group)
    with pytest.raises(errors.NoGroupError, match="broke off averaging tensors: KeyboardInterrupt"):
        distrib.barrier(group=group)


def a_weight_that_ddp_defeats_gets_one_warning(rank):
    model, backward = one_weight()
    wrapped = distrib.wrap(model)
    with mock.patch.object(distrib._logger, "warning") as warning:
        with wrapped.no_sync():
            backward(wrapped)
        distrib.sync_model(wrapped, weight=[1, 1, 6][rank])
        assert model.weight.grad == 4.25
        backward(wrapped)
        distrib.sync_model(wrapped)
        warning.assert_not_called()
        with distrib.eager_sync_model(nn.Sequential(wrapped), weight=1):
            backward(wrapped)
        assert "scale_loss" in warning.call_args.args[0]
        distrib._warn_of_ddp.cache_clear()
        for _ in range(2):
            distrib.sync_model(wrapped, weight=1)
        assert warning.call_count == 2


def any_dtype_and_strides_are_averaged_and_copied(rank):
    values = [
        torch.full((2,), 60_000.0).half(),
        torch.full((2, 3), 4.0 * rank).T,
        torch.full((2,), 4j * rank).conj(),
        torch.full((600_000,), 4.0 * rank).double(),
        torch.zeros(0, 2),
    ]
    params = [nn.Parameter(torch.zeros_like(each)) for each in [*values, torch.ones(1), torch.ones(1)]]
    for param, each in zip(params, [*values, torch.ones(1) if rank == 0 else None, None], strict=True):
        param.grad = each.fill_(torch.nan) if rank == 2 and each is not None else each
    distrib.sync_gradients(params + params[1:4], [1, 3, 0][rank])  # some are listed twice
    assert [param.grad.flatten()[-1] for param in params[:4]] == [60_000, 3, -3j, 3]
    assert (params[5].grad, params[6].grad) == (0.25, None)

    with torch.inference_mode():
        cached = torch.full((2,), rank)
    tensors = [each.detach() + rank for each in params] + [cached, torch.tensor(rank).short(), torch.tensor(rank == 1)]
    version = tensors[0]._version
    distrib.broadcast_tensors([*tensors, tensors[3][:5]], 1)
    assert all((tensor == 1).all() for tensor in tensors) and tensors[0]._version == version
    distrib.broadcast_tensors([column := torch.full((1, 5), rank)[:, 0]], 1)
    assert column == 1
    with pytest.raises(errors.RankwiseError, match="'number 0' is expanded"):
        distrib.broadcast_tensors([column.expand(3) if rank else column.repeat(3)])
    with pytest.raises(errors.RankError, match='rank 2 .* the tensor "number 0"'):
        distrib.broadcast_tensors([torch.ones(1 + rank // 2)])
    with pytest.raises(errors.OutOfStepError):
        distrib.broadcast_tensors(tensors, rank)
    with pytest.raises(errors.RankwiseError, match="no rank 3"):
        distrib.broadcast_tensors(tensors, 3)
    with pytest.raises(errors.RankwiseError, match="no data of its own"):
        distrib.broadcast_tensors([torch.ones(1, device="meta" if rank else "cpu")])


def a_broadcast_needs_one_bucket_of_memory(rank):
    tensors, real, sizes = [torch.full((2, 1 << 20), float(rank)).T for _ in range(9)], torch.empty, []
    with mock.patch.object(torch, "empty", lambda size, **more: sizes.append(size) or real(size, **more)):
        distrib.broadcast_tensors(tensors, 2)
    assert (
        all((tensor == 2).all() for tensor in tensors) and 0 < sum(n for n in sizes if isinstance(n, int)) <= 32 << 20
    )


def a_scaled_loss_gives_ddp_the_gradients_of_one_rank(rank):
    torch.manual_seed(0)
    alone, rows, labels = nn.Linear(3, 4), torch.randn(7, 3), torch.tensor([0, 1, 2, 3, 1, 2, -100])
    model, own = distrib.wrap(copy.deepcopy(alone)), [slice(5), slice(5, 6), slice(6, 7)][rank]
    nn.functional.cross_entropy(alone(rows), labels).backward()
    loss = nn.functional.cross_entropy(model(rows[own]), labels[own])
    distrib.scale_loss(loss, (labels[own] >= 0).sum()).backward()
    torch.testing.assert_close(state(model), state(alone))
    with pytest.raises(errors.RankError, match="rank 2 .* the weight"):
        distrib.scale_loss(loss, 1 - rank)


def every_case():
    rank = distrib.rank()
    for is_on_host in True, False:
        with mock.patch.object(_buckets.Ranks, "backend_serves", return_value=not is_on_host):
            an_eager_block_gives_the_bits_of_a_sync_at_its_end()
            gc.collect()
            sums_start_during_the_backward_pass_and_ranks_meet_twice(is_on_host)
            blocks_may_fail_nest_or_meet_a_plain_sync()
            a_block_that_one_rank_breaks_off_gets_a_warning(rank)
            a_block_reads_its_arguments_at_its_end(rank)
            a_part_of_the_job_may_use_its_group_in_a_block(rank)
            any_dtype_and_strides_are_averaged_and_copied(rank)
            a_broadcast_needs_one_bucket_of_memory(rank)
    # As where only some ranks have a GPU.
    with mock.patch.object(_buckets.Ranks, "backend_serves", return_value=rank == 1):
        any_dtype_and_strides_are_averaged_and_copied(rank)
    a_scaled_loss_gives_ddp_the_gradients_of_one_rank(rank)
    a_weight_that_ddp_defeats_gets_one_warning(rank)
    no_collective_comes_between_buckets(rank)


def on_three_ranks():
    gc.freeze()  # so that collecting is quick
    fork_ranks(3, every_case)


def test_overlap_changes_no_bit_and_ranks_meet_at_most_twice():
    in_fork(on_three_ranks)


def policies_of_threads():
    return {thread: os.sched_getscheduler(thread) for thread in map(int, os.listdir("/proc/self/task"))}


def only_the_links_threads_wait_their_turn():
    model, seen = nn.Sequential(*(nn.Linear(512, 512, bias=False) for _ in range(5))), []  # a bucket each
    model(torch.ones(512)).sum().backward()
    distrib.sync_model(model)
    before = policies_of_threads()
    model[0].weight.register_hook(lambda _: seen.append(policies_of_threads()))
    for _ in range(2):
        with distrib.eager_sync_model(model):
            model(torch.ones(512)).sum().backward()
        before_the_last_sum = seen.pop()
        assert {before_the_last_sum[thread] for thread in before_the_last_sum.keys() & before} == {os.SCHED_OTHER}
        assert {before_the_last_sum[thread] for thread in before_the_last_sum.keys() - before} == {os.SCHED_BATCH}
        assert set(policies_of_threads().values()) == {os.SCHED_OTHER}


def a_chosen_policy_stays_and_a_refusal_does_no_harm():
    rank, (model, backward) = distrib.rank(), one_weight()
    if rank == 0:
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    refusing = mock.patch.object(os, "sched_setscheduler" if rank == 1 else "listdir", side_effect=PermissionError)
    with refusing if rank else contextlib.nullcontext(), distrib.eager_sync_model(model):
        backward()
    assert (model.weight.grad, os.sched_getscheduler(0)) == (3, os.SCHED_OTHER if rank else os.SCHED_BATCH)


def test_the_threads_that_sum_interrupt_only_the_end_of_the_backward_pass():
    allowed = subprocess.run(["chrt", "--batch", "0", "true"]).returncode == 0
    if not allowed or os.sched_getscheduler(0) != os.SCHED_OTHER:
        pytest.skip("this system does not let a thread choose the batch policy")
    in_fork(fork_ranks, 2, only_the_links_threads_wait_their_turn)
    in_fork(fork_ranks, 3, a_chosen_policy_stays_and_a_refusal_does_no_harm)


def rank_1_raises_in_its_block():
    distrib.init()
    model = Model()
    with distrib.eager_sync_model(model):
        if distrib.rank() == 1:
            raise ValueError("out of cheese")
        model(own_rows(), skip=3).backward()
        distrib.barrier()


def test_a_rank_that_raises_with_sums_under_way_ends_the_job():
    assert "out of cheese" in on_ranks("torchrun", rank_1_raises_in_its_block, fails=True)
