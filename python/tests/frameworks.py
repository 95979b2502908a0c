"""What each rank of `test_frameworks.py` does. Each case gives a loader to a real framework, and looks at what came."""

import copy
import logging.handlers
import os
import re
import shutil
import warnings
from pathlib import Path
from unittest import mock

import accelerate
import lightning
import pytest
import torch
import torch.distributed as dist
import transformers
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import rankwise
import test_speech
from rankwise import distrib, errors
from rankwise.integrations import AccelerateLoader, Seq2SeqTrainer, Trainer
from test_frameworks import ROWS, Numbers, numbered

# Steps of 4 rows, and a last one of 1, in which the second rank gets filler.
STEPS, EPOCHS = 6, 3


def loader(**keys):
    return rankwise.Loader("clips/rows.tsv", **{"batch_size": 2, "transform": numbered, "num_threads": 1} | keys)


def sampled(kind=DataLoader, workers=2, options=(), **keys):
    sampler = rankwise.BatchSampler([1] * ROWS, 2, **keys)
    return kind(Numbers(), batch_sampler=sampler, collate_fn=dict, num_workers=workers, **dict(options))


def gathered(value):
    everyone = [None] * dist.get_world_size()
    dist.all_gather_object(everyone, value)
    return everyone


def rows(batch):
    return batch["row"][~batch["is_filler"]].tolist()


def check_epochs(batches):
    """`batches` are this rank's rows, for each step of all the epochs."""
    steps = [first + second for first, second in zip(*gathered(batches), strict=True)]
    epochs = [sum(steps[first : first + STEPS], []) for first in range(0, len(steps), STEPS)]
    assert [sorted(epoch) for epoch in epochs] == [list(range(ROWS))] * EPOCHS, epochs
    assert len(set(map(tuple, epochs))) == EPOCHS


def check_loop(make, step=lambda batch: None, stops=(STEPS + 2,)):
    """`make` gives what to loop over, what keeps the state, and what knows the epoch."""
    (batches, keeper, _), found, states = make(), [], []
    for _ in range(EPOCHS):
        for batch in batches:
            step(batch)
            found.append(rows(batch))
            states.append(copy.deepcopy(keeper.state_dict()))
    check_epochs(found)
    for stop in stops:
        batches, keeper, source = make()
        keeper.load_state_dict(states[stop - 1])
        assert [rows(batch) for _ in range(stop // STEPS, EPOCHS) for batch in batches] == found[stop:], stop
        assert source.epoch == EPOCHS


def check_model(model):
    optimizer = torch.optim.SGD(model.parameters(), 0.01)

    def step(batch):
        (model(batch["row"][:, None].float())[:, 0] * ~batch["is_filler"]).sum().backward()
        optimizer.step()
        optimizer.zero_grad()

    check_loop(lambda: [loader()] * 3, step)


def ddp():
    check_model(DistributedDataParallel(torch.nn.Linear(1, 1)))


def fsdp2():
    check_model(fully_shard(torch.nn.Linear(1, 1), mesh=init_device_mesh("cpu", (2,))))


def dataloader():
    def make(**options):
        own = loader()
        return DataLoader(own, None, **options), own, own

    check_loop(make)
    # Near an epoch's end, the workers have made all of it.
    check_loop(lambda: make(num_workers=2), stops=[2 * STEPS - 1])
    check_loop(lambda: make(num_workers=2, persistent_workers=True), stops=[2, STEPS])

    # The first use is in the trainer's process, where the ranks can compare.
    with pytest.raises(errors.RankwiseError, match="rank 1"):
        iter(DataLoader(loader(seed=dist.get_rank()), None, num_workers=1))


def spawned_workers():
    """They are slow to start, so only one rank has them, and they serve every loop."""
    own = loader()
    context = ["spawn", "fork"][dist.get_rank()]
    batches = DataLoader(own, None, num_workers=2, persistent_workers=True, multiprocessing_context=context)
    check_loop(lambda: (batches, own, own))


def stateful_dataloader():
    def make(**options):
        own = loader()
        batches = StatefulDataLoader(own, None, **options)
        return batches, batches, own

    check_loop(make, stops=[2, STEPS])
    check_loop(lambda: make(num_workers=2), stops=[2 * STEPS - 1, 2 * STEPS])
    check_loop(lambda: make(num_workers=1, persistent_workers=True, snapshot_every_n_steps=3))
    check_loop(lambda: make(num_workers=1, snapshot_every_n_steps=4), stops=[STEPS])


class Around:
    """A user's sampler, which passes its state through."""

    def __init__(self, inner):
        self.inner, self.state_dict, self.load_state_dict = inner, inner.state_dict, inner.load_state_dict

    def __iter__(self):
        return iter(self.inner)


def batch_sampler():
    def make(kind, workers, **options):
        batches = sampled(kind, workers, options)
        return batches, batches if kind is StatefulDataLoader else batches.batch_sampler, batches.batch_sampler

    check_loop(lambda: make(DataLoader, 2), stops=[2 * STEPS - 1])
    check_loop(lambda: make(StatefulDataLoader, 0))
    check_loop(lambda: make(StatefulDataLoader, 2), stops=[2 * STEPS - 1, 2 * STEPS])
    check_loop(lambda: make(StatefulDataLoader, 1, snapshot_every_n_steps=4), stops=[STEPS])

    def wrapped():
        own = rankwise.BatchSampler([1] * ROWS, 2)
        batches = StatefulDataLoader(Numbers(), batch_sampler=Around(own), collate_fn=dict, num_workers=1)
        return batches, batches, own

    check_loop(wrapped)
    batches, _, own = wrapped()
    next(iter(batches))
    with pytest.raises(errors.RankwiseError, match="may not have got"):
        own.state_dict()


def fabric():
    def make(kind=DataLoader):
        batches = sampled(kind, 0)
        ready = lightning.Fabric(accelerator="cpu", devices=1).setup_dataloaders(batches, use_distributed_sampler=False)
        return ready, batches if kind is StatefulDataLoader else batches.batch_sampler, batches.batch_sampler

    check_loop(make)
    check_loop(lambda: make(StatefulDataLoader))
    batches, _, own = make()
    for epoch in range(EPOCHS):  # a loop that is cut off does not come again
        next(iter(batches))
        assert own.epoch == epoch


def groups():
    mesh = init_device_mesh("cpu", (1, 2), mesh_dim_names=("alone", "both"))
    corpus = Path(os.environ["CORPUS"])
    config = test_speech.DataLoadingConfig.from_recipe(corpus / "recipe.yaml", "eval_data")
    for name, (rank, size) in {"alone": (0, 1), "both": (dist.get_rank(), 2)}.items():
        for make, found in [
            (loader, lambda made: list(map(rows, made))),
            (lambda **place: rankwise.BatchSampler([1] * ROWS, 2, **place), list),
            (lambda **place: test_speech.UnityDataLoader(config, **place), test_speech.ids),
        ]:
            expected, own = found(make(rank=rank, world_size=size)), make(group=mesh[name])
            assert found(copy.deepcopy(own)) == found(own) == found(make(group=mesh.get_group(name))) == expected


class Recorder(lightning.LightningModule):
    def __init__(self, rows):
        super().__init__()
        self.layer, self.found, self.rows = torch.nn.Linear(1, 1), [], rows

    def training_step(self, batch):
        self.found.append(self.rows(batch))
        return self.layer.weight.sum() + self.layer.bias.sum()

    def validation_step(self, batch):
        pass

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


def fit(batches, resume=None, save=None, validate=None, rows=rows, **options):
    """With `save`, it leaves checkpoints after each step, and at each epoch's end."""
    options = {"max_epochs": EPOCHS, "enable_checkpointing": bool(save), "strategy": "ddp"} | options
    moments = {"step{step}": {"every_n_train_steps": 1}, "end{step}": {"save_on_train_epoch_end": not validate}}
    callbacks = [
        lightning.pytorch.callbacks.ModelCheckpoint(save, name, save_top_k=-1, auto_insert_metric_name=False, **when)
        for name, when in moments.items()
        if save
    ]
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    model = Recorder(rows)
    trainer = lightning.Trainer(accelerator="cpu", devices=2, callbacks=callbacks, **quiet, **options)
    trainer.fit(model, batches, validate, ckpt_path=resume and f"{resume}.ckpt")
    return model.found


def check_fit(make, folder, stops, validate=lambda: None, **options):
    found = fit(make(), save=folder, validate=validate(), **options)
    for stop in stops:
        resumed = fit(make(), f"{folder}/{stop}", validate=validate(), **options)
        assert resumed == found[int(re.sub(r"\D", "", stop)) :], (folder, stop)
    return found


class OneReplica(lightning.pytorch.strategies.DDPStrategy):
    """It says what a tensor-parallel strategy does."""

    distributed_sampler_kwargs = {"num_replicas": 1, "rank": 0}


def lightning_loader():
    found = check_fit(loader, "plain", ["step1", "step8", "step12", "end6"])
    check_epochs(found)
    assert check_fit(loader, "validated", ["step8", "end6"], lambda: loader(shuffle=False)) == found
    limited = check_fit(loader, "limited", ["step3", "step4", "end2"], limit_train_batches=2)
    assert limited == [found[epoch * STEPS + step] for epoch in range(EPOCHS) for step in range(2)]

    fit(loader(), save="ended", max_steps=8)
    assert fit(loader(), "ended/end8", max_steps=2 * STEPS) == found[8 : 2 * STEPS]

    for workers in 0, 1:
        with pytest.raises(errors.InvalidArgumentError, match="the Loader itself"):
            fit(DataLoader(loader(), None, num_workers=workers))
    with pytest.raises(errors.InvalidArgumentError, match="the Loader itself"):
        fit([DataLoader(loader(), None)])
    for alone in loader(rank=0, world_size=1), [loader(rank=0, world_size=1)], sampled(workers=0, rank=0, world_size=1):
        with pytest.raises(errors.InvalidArgumentError, match="among 1 ranks, and Lightning has 2"):
            fit(alone, use_distributed_sampler=False)
    with pytest.raises(errors.InvalidArgumentError, match="among 2 ranks, and Lightning has 1"):
        fit(loader(), strategy=OneReplica())
    # Steps that are sized for one rank are what a run on one rank would have saved.
    halves = fit(loader(batch_ranks=1), save="one-rank", max_epochs=1)
    with pytest.raises(errors.InvalidArgumentError, match="Set batch_ranks=1"):
        fit(loader(), "one-rank/step2", max_epochs=1)
    assert fit(loader(batch_ranks=1), "one-rank/step2", max_epochs=1) == halves[2:]


def lightning_sampler():
    stops = ["step8", "step11", "end6"]
    check_epochs(check_fit(lambda: sampled(StatefulDataLoader), "sampled", stops, use_distributed_sampler=False))
    with pytest.raises(TypeError, match="use_distributed_sampler=False"):
        fit(sampled())


def lightning_unity():
    def make():
        return test_speech.load(Path(os.environ["CORPUS"]), dist.get_rank(), 2, **keys)

    keys, steps = {"manifest_list": "eval-eng", "fixed_batch_size": 4, "num_threads": 1}, 3
    found = check_fit(make, "unity", ["step4", "end3"], rows=lambda batch: test_speech.ids([batch])[0])
    plain = make()
    assert found == [each for _ in range(EPOCHS) for each in test_speech.ids(plain)] and len(plain) == steps

    with pytest.raises(errors.InvalidArgumentError, match="among 1 ranks, and Lightning has 2"):
        fit(test_speech.UnityDataLoader(plain.config))

    class Uneven(test_speech.UnityDataLoader):
        def __len__(self):
            return {1: steps - 1, 2: steps, 3: steps - 2}.get(self.epoch, steps)

    logging.getLogger("rankwise").addHandler(logged := logging.handlers.BufferingHandler(10))
    fit(Uneven(plain.config, dist.get_rank(), 2), rows=len)
    for warning in "has 3 batches, .* 2, so it will leave some out", "has 1 batches, .* 2, so it may skip the valid":
        assert gathered(sum(bool(re.search(warning, record.getMessage())) for record in logged.buffer)) == [1, 0]


def accelerated(batches, resume=False):
    """Each step's rows, and whether it ended an accumulation."""
    accelerator = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=4)
    model, found = accelerator.prepare(torch.nn.Linear(1, 1)), []
    batches = AccelerateLoader(accelerator, batches)
    if resume:
        accelerator.load_state("accelerated")
    for _ in range(batches.epoch, EPOCHS):
        for batch in batches:
            with accelerator.accumulate(model):
                accelerator.backward(model(batch["row"][:, None].float()).sum())
            found.append((rows(batch), accelerator.sync_gradients))
            wide = torch.ones(len(batch["row"]), 1 + dist.get_rank(), dtype=torch.bool)
            everyones, masks = batches.gather((batch["row"], wide))
            first, second = gathered(rows(batch))
            assert everyones.tolist() == batches.gather({"id": batch["row"].tolist()})["id"] == first + second
            assert masks.tolist() == [[True, False]] * len(first) + [[True, True]] * len(second)
            if len(found) == STEPS + 4 and not resume:
                accelerator.save_state("accelerated")
    return found


def accelerate_adapter():
    for make in loader, sampled:
        found = accelerated(make())
        check_epochs([each for each, _ in found])
        assert [ends for _, ends in found] == [False, False, False, True, False, True] * EPOCHS
        assert accelerated(make(), resume=True) == found[STEPS + 4 :]
    with pytest.raises(errors.InvalidArgumentError, match="among 1 ranks, and Accelerate has 2"):
        accelerated(loader(rank=0, world_size=1))
    with pytest.raises(errors.InvalidArgumentError, match="Loader itself"):
        accelerated(DataLoader(loader(), None))
    alone = mock.patch.object(accelerate.Accelerator, "num_processes", 1)
    with alone, pytest.raises(errors.InvalidArgumentError, match="cpu=True"):
        accelerated(loader())


class Wrapper(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter(loader())


def without_adapters():
    for dispatch in None, False:
        config = accelerate.DataLoaderConfiguration(dispatch_batches=dispatch)
        accelerator = accelerate.Accelerator(cpu=True, dataloader_config=config)
        wrong = [DataLoader(loader(), 1 if dispatch is False else None), DataLoader(Wrapper()), sampled()]
        for batches in wrong + ([] if dispatch is False else [DataLoader(loader(), None, num_workers=1)]):
            with pytest.raises(errors.InvalidArgumentError, match="AccelerateLoader"):
                list(accelerator.prepare(batches))
    # Accelerate leaves the loader itself as it is.
    check_loop(lambda: [accelerator.prepare(loader())] * 3)
    with pytest.raises(errors.InvalidArgumentError, match="rankwise.integrations"):
        train(loader(), "unadapted", kind=transformers.Trainer)
    with pytest.raises(errors.InvalidArgumentError, match="the Loader itself"):
        train(DataLoader(loader(), None), "wrapped")
    with pytest.raises(errors.InvalidArgumentError, match="loop over it directly"):
        distrib.loader(loader())


class Regression(torch.nn.Linear):
    """Its loss is a mean over the step's rows, as a language model's is over tokens."""

    def __init__(self):
        super().__init__(1, 1, bias=False)
        torch.nn.init.zeros_(self.weight)
        self.found = []

    def forward(self, row, labels, num_items_in_batch=None, **unused):
        assert not unused
        self.found += [row.tolist()] if self.training else []
        guesses = super().forward(row[:, None].float())[:, 0]
        return {"loss": (guesses - labels).square().sum() / (num_items_in_batch or len(row)), "guesses": guesses}


def train(batches, folder, resume=None, kind=Trainer, **options):
    keys = {"num_train_epochs": EPOCHS, "save_steps": 2, "use_cpu": True, "disable_tqdm": True, "max_grad_norm": 0}
    keys |= {"optim": "sgd", "learning_rate": 1e-4, "lr_scheduler_type": "constant", "report_to": []}
    arguments = transformers.Seq2SeqTrainingArguments(folder, **keys | options)
    trainer = kind(Regression(), arguments, train_dataset=batches)
    trainer.train(resume_from_checkpoint=resume)
    dist.barrier()
    return trainer


def trainer_adapter():
    for make, kind, folder in (loader, Trainer, "trained"), (sampled, Seq2SeqTrainer, "trained-sampler"):
        trainer = train(make(), folder, kind=kind)
        found, own = trainer.model.found, make()
        expected = [batch for _ in range(EPOCHS) for batch in own]
        assert found == [batch["row"].tolist() for batch in expected]
        check_epochs(list(map(rows, expected)))
        for stop in 8, 12:
            resumed = train(make(), "resumed", f"{folder}/checkpoint-{stop}", kind).model
            assert resumed.found == found[stop:] and torch.equal(resumed.weight, trainer.model.weight)

        # One process that sees each step's rows, and no filler, learns the same.
        weight = 0.0
        for step in map(
            torch.tensor, (sum(each, []) for each in zip(*gathered(list(map(rows, expected))), strict=True))
        ):
            weight -= 1e-4 * (2 * (weight - 2) * step * step).mean().item()
        assert trainer.model.weight.item() == pytest.approx(weight, rel=1e-4)

        guesses, labels, metrics = trainer.predict(make(shuffle=False))
        assert labels.tolist() == [2 * row for row in range(ROWS)]
        assert guesses.tolist() == pytest.approx([weight * row for row in range(ROWS)], rel=1e-4)


def trainer_corners():
    whole = train(loader(), "accumulated", gradient_accumulation_steps=4, save_steps=3).model.found
    assert (
        train(loader(), "resumed", "accumulated/checkpoint-3", gradient_accumulation_steps=4).model.found == whole[10:]
    )

    class Miscounted(rankwise.Loader):
        """As where the first epoch is shorter than the others."""

        def __len__(self):
            return STEPS - 1

    miscounted = Miscounted("clips/rows.tsv", batch_size=2, transform=numbered)
    assert train(miscounted, "miscounted", save_strategy="no").model.found == whole[: EPOCHS * (STEPS - 1)]

    # The checkpoint of a run on one rank has steps that are sized for one rank.
    halves = train(loader(batch_ranks=1), "one-rank-trained", num_train_epochs=2, save_steps=15).model.found
    shutil.rmtree("one-rank-trained/checkpoint-22", ignore_errors=True)
    dist.barrier()
    assert train(loader(), "one-rank-trained", True, num_train_epochs=2).model.found == halves[15:]
    with pytest.raises(errors.RankwiseError, match="seed"):
        train(loader(seed=1), "one-rank-trained", True)

    rows_alone = [{"row": row, "labels": 2.0 * row} for row in range(4)]
    trainer = train(rows_alone, "plain-dataset", num_train_epochs=1)
    with pytest.raises(errors.InvalidArgumentError, match="ignore_data_skip"):
        train(loader(), "plain-dataset", True)
    assert train(loader(), "plain-dataset", True, ignore_data_skip=True).model.found

    trainer.model_accepts_loss_kwargs, trainer.eval_dataset = False, {"own": loader(shuffle=False)}
    errors_squared = [((trainer.model.weight.item() - 2) * row) ** 2 for row in range(ROWS)]
    assert trainer.evaluate()["eval_own_loss"] == pytest.approx(sum(errors_squared) / ROWS, rel=1e-4)


def manual():
    page = (Path(__file__).parents[2] / "docs/frameworks.md").read_text()
    for code in re.findall("```python\n(.*?)```", page, re.DOTALL):
        accelerate.state.AcceleratorState._reset_state()
        exec(code, {"__name__": "example"})


CASES = [spawned_workers, ddp, fsdp2, dataloader, stateful_dataloader, batch_sampler, fabric, groups]
CASES += [lightning_loader, lightning_sampler, lightning_unity, accelerate_adapter, without_adapters]
CASES += [trainer_adapter, trainer_corners, manual]


def job():
    warnings.simplefilter("ignore")
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    dist.init_process_group("gloo")
    for case in CASES:
        case()
        dist.barrier()
    dist.destroy_process_group()
