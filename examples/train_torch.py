"""Trains a small speech-to-text model with PyTorch, on any number of ranks, and goes on from its checkpoint.

rankwise init corpus
torchrun --nproc-per-node 2 train_torch.py corpus/recipe.yaml --checkpoint saved.pt    # or mpirun -n 2 python ...
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor, nn

from rankwise import distrib, serialization
from rankwise.speech import DataLoadingConfig, MultimodalSeqsBatch, UnityDataLoader
from rankwise.utils import length_to_mask, model_hash

WIDTH = 96
STACKED = 4


class Model(nn.Module):
    def __init__(self, bins: int, vocabulary: int) -> None:
        super().__init__()
        self.frames, self.words = nn.Linear(STACKED * bins, WIDTH), nn.Embedding(vocabulary, WIDTH)
        self.decoder = nn.TransformerDecoderLayer(WIDTH, 4, 2 * WIDTH, dropout=0, batch_first=True)
        self.logits = nn.Linear(WIDTH, vocabulary)

    def forward(self, features: Tensor, lengths: Tensor, tokens: Tensor) -> Tensor:
        heard = length_to_mask(lengths, features.shape[1])
        whole = nn.functional.pad(features * heard.unsqueeze(2), (0, 0, 0, -features.shape[1] % STACKED))
        speech = with_positions(self.frames(whole.unflatten(1, (-1, STACKED)).flatten(2)))
        later = torch.ones(2 * [tokens.shape[1]], dtype=torch.bool, device=tokens.device).triu(1)
        text = with_positions(self.words(tokens))
        logits: Tensor = self.logits(self.decoder(text, speech, later, memory_key_padding_mask=~heard[:, ::STACKED]))
        return logits


def with_positions(sequence: Tensor) -> Tensor:
    angles = torch.arange(sequence.shape[1]).outer((torch.arange(WIDTH // 2) * -12 / WIDTH).exp())
    return sequence + torch.cat([angles.sin(), angles.cos()], 1).to(sequence.device)


def mean_loss(model: Model, batch: MultimodalSeqsBatch) -> tuple[Tensor, int]:
    """And the tokens that it is the mean of. Padding, filler and the language, which is given, do not count."""
    speech, _ = batch
    counted = length_to_mask(speech.target_lengths * ~batch.is_filler, speech.target_tokens.shape[1])
    counted[:, 0] = False
    logits, tokens = model(speech.src_tokens, speech.src_lengths, speech.prev_output_tokens), int(counted.sum())
    loss = nn.functional.cross_entropy(logits[counted], speech.target_tokens[counted], reduction="sum")
    return loss / max(tokens, 1), tokens


def across_epochs(loader: UnityDataLoader) -> Iterator[MultimodalSeqsBatch]:
    while True:
        yield from loader.iterate_batches()
        loader.reset()


def train(recipe: Path, steps: int, checkpoint: Path | None) -> None:
    distrib.init()
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    config = DataLoadingConfig.from_recipe(recipe, micro_batches=1)
    loader = UnityDataLoader(config, distrib.rank(), distrib.world_size(), device, torch.float32)

    torch.manual_seed(0)
    model = Model(config.audio.fbanks_num_mel_bins, loader.text_tokenizer.vocab_info.size).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 2e-3, eps=1e-6)
    losses: list[float] = []
    # Only rank 0 needs to see the file.
    found = serialization.load(checkpoint) if distrib.is_rank_zero() and checkpoint and checkpoint.exists() else None
    if saved := distrib.broadcast_object(found):
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        loader.load_state_dict(saved["loader"])
        losses = saved["losses"]
    distrib.broadcast_model(model)

    for step, batch in zip(range(len(losses) + 1, steps + 1), across_epochs(loader), strict=False):
        loss, tokens = mean_loss(model, batch)
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        distrib.sync_gradients(model.named_parameters(), weight=tokens)
        optimizer.step()
        losses.append(distrib.average_metrics({"loss": loss.item()}, tokens)["loss"])
        if distrib.is_rank_zero() and (step % 10 == 0 or step == steps):
            print(f"step {step}: epoch {loader.epoch}, loss {losses[-1]:.4f}", flush=True)
            if checkpoint:
                state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "losses": losses}
                serialization.save(state | {"loader": loader.state_dict()}, checkpoint)
    if distrib.is_rank_zero():
        print(json.dumps({"first_loss": losses[0], "loss": losses[-1], "model_hash": model_hash(model)}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recipe", type=Path)
    parser.add_argument("--steps", type=int, default=200, help="train until this many are done")
    parser.add_argument("--checkpoint", type=Path, help="a file to save to, and to go on from")
    arguments = parser.parse_args()
    if arguments.steps < 1:
        parser.error("--steps must be at least 1")
    train(**vars(arguments))
