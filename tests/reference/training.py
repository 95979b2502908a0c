"""Checkpoints and hashes, as torch and AudioCraft see them."""

from pathlib import Path

import torch

from upstream import audiocraft


def check_checkpoint():
    checkpoint = torch.load("checkpoint.pt")
    assert (checkpoint["format_version"], checkpoint["loader"]["epoch"], checkpoint["state"]["step"]) == (1, 1, 7)
    assert checkpoint["state"]["model"]["weight"].tolist() == [7.0] * 3
    generator = torch.Generator().set_state(checkpoint["state"]["generator"])
    assert torch.equal(torch.rand(3, generator=generator), torch.rand(3, generator=torch.manual_seed(1)))


def write_model():
    """A checkpoint laid out as CLAP's are."""
    model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4), torch.nn.Linear(4, 2).half())
    model[0].weight.data = torch.randn(3, 4).t()
    state = {f"module.{name}": tensor for name, tensor in model.state_dict().items()}
    state["module.text_branch.embeddings.position_ids"] = torch.arange(5)
    torch.save({"epoch": 3, "state_dict": state}, "model.pt")
    Path("hash").write_text(audiocraft("utils").model_hash(model))
