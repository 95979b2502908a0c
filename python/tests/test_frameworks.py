"""The loaders in the real frameworks, on two ranks. Those are slow to import, so `frameworks.py` is one job."""

import shutil
from pathlib import Path

import torch

from launchers import run
from test_loader import write_clips

ROWS = 21


def batch_of(rows, is_filler):
    rows = torch.tensor(rows)
    return {"row": rows, "labels": 2.0 * rows, "is_filler": is_filler}


def numbered(batch):
    """It is here, where a spawned worker finds it without importing the frameworks."""
    return batch_of([int(name[1:]) for name in batch["id"]], batch["is_filler"])


class Numbers:
    def __len__(self):
        return ROWS

    def __getitems__(self, indices):
        return batch_of(indices, torch.full([len(indices)], indices.is_filler))


def test_every_row_comes_once_an_epoch_and_checkpoints_resume(corpus):
    shutil.copytree(corpus / "audio", "audio")
    write_clips("clips", ROWS)
    Path("job.py").write_text("if __name__ == '__main__':\n    import frameworks\n    frameworks.job()")
    variables = {"CUDA_VISIBLE_DEVICES": "", "HF_HUB_OFFLINE": "1", "RANKWISE_DEADLINE": "60"}
    run("torchrun", "job.py", CORPUS=str(corpus), **variables)
