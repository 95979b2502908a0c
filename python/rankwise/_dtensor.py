"""torch's distributed tensors, where one process needs all of the values."""

import torch

from rankwise.errors import InvalidArgumentError


def whole(tensor: torch.Tensor) -> torch.Tensor:
    """It never gathers, since that would hang where only one rank saves or logs."""
    placements = getattr(tensor, "placements", None)
    if placements is None or not hasattr(tensor, "to_local"):
        return tensor
    if not all(placement.is_replicate() for placement in placements):
        raise InvalidArgumentError(
            f"this rank holds only a part of a DTensor placed as {placements}; call full_tensor() on every rank first, "
            "or for a whole model, torch.distributed.checkpoint.state_dict.get_model_state_dict with full_state_dict"
        )
    # The copy waits for a collective that may still be writing the values.
    return tensor.detach().to_local().clone()  # type: ignore[attr-defined,no-any-return]
