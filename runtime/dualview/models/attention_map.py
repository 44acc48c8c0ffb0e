"""The class token's attention map, and the token pruning that ranks patches by it.

`network.py` defines the letters in the tensor shapes.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional

from dualview.models.layers import Float32Module, compute_class_token_scores


class LogAttention(Float32Module):
    """Adds the class-token attention of one or more blocks to a running sum of logs, (B, N).

    A pruned patch is given the minimum attention of the kept patches in each later block.
    """

    def __init__(self, prefix_token_count: int) -> None:
        super().__init__()
        self.prefix_token_count = prefix_token_count

    def compute(
        self, scores: Tensor, log_sum: Tensor | None = None, kept_indices: Tensor | None = None
    ) -> Tensor:
        # B, blocks, kept patches
        attention = scores.softmax(-1).mean(1)[..., self.prefix_token_count :]
        log_attention = attention.clamp_min(1e-30).log()
        if log_sum is None or kept_indices is None:
            return log_attention.sum(1)
        pruned_value = log_attention.amin(2).sum(1, keepdim=True).expand_as(log_sum)
        return log_sum + pruned_value.scatter(1, kept_indices, log_attention.sum(1))


class TokenPruner(Float32Module):
    """Selects the `keep_count` patches with the most attention, as indices into those remaining."""

    def __init__(self, keep_count: int) -> None:
        super().__init__()
        self.keep_count = keep_count

    def compute(self, log_sum: Tensor, kept_indices: Tensor | None = None) -> Tensor:
        candidates = log_sum if kept_indices is None else log_sum.gather(1, kept_indices)
        return candidates.topk(self.keep_count).indices


class GeometricMean(Float32Module):
    """Converts the sum of log attention over all blocks to the attention map, (B, G, G)."""

    def __init__(self, block_count: int, grid_size: int) -> None:
        super().__init__()
        self.block_count = block_count
        self.grid_size = grid_size

    def compute(self, log_sum: Tensor) -> Tensor:
        return (log_sum / self.block_count).exp().view(-1, self.grid_size, self.grid_size)


def build_token_pruners(stages: Iterable[tuple[int, float]], patch_count: int) -> nn.ModuleDict:
    """Return a `TokenPruner` for each stage, keyed by its block number.

    Args:
        stages: Pairs of a 1-based block number and the fraction of all patches to keep after
            that block's attention.
        patch_count: The number of patches before any pruning.
    """
    return nn.ModuleDict(
        {
            str(block_number): TokenPruner(max(1, round(keep_fraction * patch_count)))
            for block_number, keep_fraction in stages
        }
    )


class AttentionAccumulator:
    """Accumulates the class token's attention during one forward pass, and prunes tokens by it."""

    def __init__(self, log_attention: LogAttention) -> None:
        self.log_attention = log_attention
        self.pending_scores: list[Tensor] = []  # of the blocks since the last pruning
        self.state: tuple[Tensor, ...] = ()  # (log_sum, kept_indices) after the first pruning

    def add_block(self, query: Tensor, key: Tensor) -> None:
        self.pending_scores.append(compute_class_token_scores(query, key))

    def compute_log_sum(self) -> Tensor:
        """Return the sum of log attention over the blocks added so far, (B, N)."""
        log_sum: Tensor = self.log_attention(torch.cat(self.pending_scores, 2), *self.state)
        return log_sum

    def prune_tokens(self, x: Tensor, pruner: nn.Module) -> Tensor:
        """Return the prefix tokens of `x`, (B, T, D), and the patches that `pruner` selects."""
        log_sum = self.compute_log_sum()
        prefix_count = self.log_attention.prefix_token_count
        selected = pruner(log_sum, *self.state[1:])
        self.state = log_sum, (self.state[1].gather(1, selected) if self.state else selected)
        self.pending_scores = []
        # An embedding lookup exports as one Gather of whole rows, not an index for every element.
        row_offsets = torch.arange(x.shape[0], device=x.device)[:, None] * x.shape[1]
        patches = functional.embedding(selected + row_offsets + prefix_count, x.flatten(0, 1))
        return torch.cat([x[:, :prefix_count], patches], 1)
