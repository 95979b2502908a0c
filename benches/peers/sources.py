"""Upstream files that no registry has. They are under their own licences, so the user supplies them."""

import os
from pathlib import Path

ORIGINS = {
    "seamless_dataloader.py": "facebookresearch/seamless_communication at efe88af, scripts/m4t/train/dataloader.py",
}


class MissingSourceError(Exception):
    """A comparison cannot run."""


def source(name: str) -> Path:
    path = Path(os.environ.get("RANKWISE_UPSTREAM", "")) / name
    if not path.is_file():
        raise MissingSourceError(f"save {ORIGINS[name]} as {name} in a folder, and name that in RANKWISE_UPSTREAM")
    return path
