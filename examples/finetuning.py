"""What the two fine-tuning examples share: training on any number of ranks, checkpoints, and the word error rate."""

import argparse
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import rankwise
from rankwise import distrib, serialization

Batch = dict[str, Any]


@dataclass
class Task:
    """All that differs between the models."""

    model: torch.nn.Module
    # The loaders' keywords for what the model hears.
    settings: dict[str, Any]
    # Adds the labels to a batch. The loader runs it ahead of the step.
    tokenize: Callable[[Batch], Batch]
    # From the wrapped model and a batch to each row's summed loss, and its count of tokens.
    losses: Callable[[torch.nn.Module, Batch], tuple[Tensor, Tensor]]
    transcribe: Callable[[Batch], list[str]]


def parser(description: str | None, model: str) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    made.add_argument("train", help="a corpus with text: a folder, a manifest or a pattern of shards")
    made.add_argument("eval", help="the corpus to report the word error rate on")
    made.add_argument("--model", default=model, help="a name on the Hugging Face hub, or a folder")
    made.add_argument("--steps", type=int, default=200, help="train until this many are done; 0 only evaluates")
    made.add_argument("--checkpoint", type=Path, help="a file to save to, and to go on from")
    made.add_argument("--batch-size", type=int, default=8, help="rows for each rank of the first run")
    made.add_argument("--learning-rate", type=float, default=1e-5)
    return made


def total(numbers: list[float], device: torch.device) -> list[float]:
    """Their sums over the ranks."""
    sums = torch.tensor(numbers, dtype=torch.float64, device=device)
    distrib.all_reduce(sums)
    return sums.tolist()


def across_epochs(loader: rankwise.Loader) -> Iterator[Batch]:
    while True:
        yield from loader


def train(task: Task, arguments: argparse.Namespace, device: torch.device) -> list[float]:
    """Returns each step's loss, those of earlier runs included."""
    loader = rankwise.Loader(
        arguments.train, batch_size=arguments.batch_size, transform=task.tokenize, device=device, **task.settings
    )
    optimizer = torch.optim.AdamW(task.model.parameters(), arguments.learning_rate)
    checkpoint, losses = arguments.checkpoint, list[float]()
    # Only rank 0 needs to see the file.
    found = serialization.load(checkpoint) if distrib.is_rank_zero() and checkpoint and checkpoint.exists() else None
    if saved := distrib.broadcast_object(found):
        task.model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        # On another rank count the steps keep their rows, and are only sliced otherwise.
        loader.load_state_dict(saved["loader"])
        losses = saved["losses"]

    wrapped = distrib.wrap(task.model.train())
    for step, batch in zip(range(len(losses) + 1, arguments.steps + 1), across_epochs(loader), strict=False):
        row_losses, row_tokens = task.losses(wrapped, batch)
        loss, tokens = row_losses[~batch["is_filler"]].sum(), row_tokens[~batch["is_filler"]].sum()
        step_loss, step_tokens = total([loss.item(), tokens.item()], device)
        optimizer.zero_grad()
        # DistributedDataParallel takes the mean over ranks, which this turns into the mean over the step's tokens.
        torch.autograd.backward(loss * distrib.world_size() / max(step_tokens, 1))
        torch.nn.utils.clip_grad_norm_(task.model.parameters(), 1.0)
        optimizer.step()
        losses.append(step_loss / max(step_tokens, 1))
        if distrib.is_rank_zero() and (step % 50 == 0 or step == arguments.steps):
            print(f"step {step}: loss {losses[-1]:.4f}", flush=True)
            if checkpoint:
                state = {"model": task.model.state_dict(), "optimizer": optimizer.state_dict(), "losses": losses}
                serialization.save(state | {"loader": loader.state_dict()}, checkpoint)
    return losses


def words(text: str) -> list[str]:
    return re.findall(r"[\w']+", text.lower())


def word_errors(expected: list[str], found: list[str]) -> int:
    """The fewest substitutions, insertions and deletions between them."""
    above = list(range(len(found) + 1))
    for word in expected:
        row = [above[0] + 1]
        for place, other in enumerate(found):
            row.append(min(above[place] + (word != other), above[place + 1] + 1, row[-1] + 1))
        above = row
    return above[-1]


@torch.no_grad()
def evaluate(task: Task, arguments: argparse.Namespace, device: torch.device) -> dict[str, float]:
    """An epoch holds each row once. A rank that has no row in a step gets filler, which must not count."""
    task.model.eval()
    loader = rankwise.Loader(
        arguments.eval, batch_size=arguments.batch_size, shuffle=False, device=device, **task.settings
    )
    pairs = [
        (words(text or ""), words(heard))
        for batch in loader
        for text, heard, is_filler in zip(batch["text"], task.transcribe(batch), batch["is_filler"], strict=True)
        if not is_filler
    ]
    own = [sum(word_errors(*pair) for pair in pairs), sum(len(expected) for expected, _ in pairs), len(pairs)]
    errors, all_words, rows = total(list(map(float, own)), device)
    return {"wer": errors / max(all_words, 1), "words": int(all_words), "rows": int(rows)}


def run(task: Task, arguments: argparse.Namespace) -> None:
    distrib.init()
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    task.model.to(device)
    losses = train(task, arguments, device)
    report = evaluate(task, arguments, device) | {"steps": len(losses), "loss": losses[-1] if losses else None}
    if distrib.is_rank_zero():
        print(json.dumps(report), flush=True)
