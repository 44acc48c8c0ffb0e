"""A differentiable all-gather, for losses that span the batches of all processes."""

import torch
from torch import Tensor, distributed


def gather_batch(local_rows: Tensor) -> Tensor:
    """Concatenate the rows of all processes, so that a pairwise loss equals a single process's."""
    if not distributed.is_initialized():
        return local_rows
    world_size = distributed.get_world_size()
    parts = [torch.empty_like(local_rows) for _ in range(world_size)]
    distributed.all_gather(parts, local_rows.detach())
    # Only one process back-propagates each row, and DDP then averages the gradients, so this keeps
    # the value and multiplies the gradient by `world_size`.
    zero_with_gradient = local_rows - local_rows.detach()
    parts[distributed.get_rank()] = local_rows + (world_size - 1) * zero_with_gradient
    return torch.cat(parts)
