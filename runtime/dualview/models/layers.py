"""The network's layers. `network.py` defines the letters in the tensor shapes."""

from abc import ABC, abstractmethod
from math import isqrt
from typing import Any

import torch
from timm.layers import resample_abs_pos_embed
from torch import Tensor, nn
from torch.nn import functional

from dualview.models.private_api import add_position_embeddings

MAX_UNFUSED_TOKENS = 400  # unfused attention keeps a T x T matrix for each head


class Float32Module(nn.Module, ABC):
    """A module that computes in FP32 whatever the model's precision, in PyTorch and in ONNX."""

    def forward(self, *inputs: Tensor) -> Tensor:
        with torch.autocast(inputs[0].device.type, enabled=False):
            return self.compute(*(x.float() if x.is_floating_point() else x for x in inputs))

    @abstractmethod
    def compute(self, *inputs: Any) -> Tensor: ...


class Head(Float32Module):
    """A linear classification head, initialised to zero."""

    def __init__(self, width: int, class_count: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(class_count, width))
        self.bias = nn.Parameter(torch.zeros(class_count))

    def compute(self, embedding: Tensor) -> Tensor:
        return functional.linear(embedding, self.weight, self.bias)


class MahalanobisDistance(Float32Module):
    """The distance from each L2-normalised embedding to the nearest class mean, (B,).

    Training fits the parameters, whose names are state-dict keys, so that the OOD threshold is 1.
    """

    def __init__(self, width: int, class_count: int) -> None:
        super().__init__()
        self.origin = nn.Parameter(torch.zeros(width), requires_grad=False)
        self.whitening = nn.Parameter(torch.zeros(width, width), requires_grad=False)
        self.centres = nn.Parameter(torch.zeros(class_count, width), requires_grad=False)

    def compute(self, embedding: Tensor) -> Tensor:
        norm = (embedding * embedding).sum(1, keepdim=True).clamp_min(1e-12).sqrt()
        point = (embedding / norm - self.origin) @ self.whitening
        # |p - c|^2, expanded so that it is one matrix product for all classes.
        center_terms = (self.centres * self.centres).sum(1) - 2 * point @ self.centres.T
        return ((point * point).sum(1) + center_terms.amin(1)).clamp_min(1e-6).sqrt()


class GlobalTokens(nn.Module):
    """Prefix tokens and position embeddings for a global view smaller than the encoder's input."""

    def __init__(self, prefix_token_count: int, grid_size: int, width: int) -> None:
        super().__init__()
        self.prefix = nn.Parameter(torch.zeros(1, prefix_token_count, width))
        self.positions = nn.Parameter(torch.zeros(1, grid_size**2, width))

    def forward(self, patches: Tensor) -> Tensor:
        return torch.cat(
            [self.prefix.expand(patches.shape[0], -1, -1), patches + self.positions], 1
        )

    @torch.no_grad()
    def initialize_from_encoder(self, encoder: Any) -> None:
        """Copy the encoder's prefix tokens, and resample its position embeddings."""
        prefix_count = self.prefix.shape[1]
        grid_size = isqrt(self.positions.shape[1])
        zero_patches = torch.zeros(1, encoder.patch_embed.num_patches, encoder.embed_dim)
        tokens = resample_abs_pos_embed(
            add_position_embeddings(encoder, zero_patches),
            [grid_size, grid_size],
            None,
            prefix_count,
        )
        self.prefix.copy_(tokens[:, :prefix_count])
        self.positions.copy_(tokens[:, prefix_count:])


def apply_attention(
    block: Any, x: Tensor, output_count: int | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """Apply a timm block's residual self-attention, and return the tokens, queries and keys.

    Args:
        block: A timm transformer block.
        x: The tokens, (B, T, D).
        output_count: Compute only this many leading tokens. None computes all.
    """
    attention = block.attn
    qkv = attention.qkv(block.norm1(x)).unflatten(2, (3, attention.num_heads, -1))
    query, key, value = qkv.permute(2, 0, 3, 1, 4).unbind(0)  # each B, H, T, d
    if output_count is not None:
        query = query[:, :, :output_count]
        x = x[:, :output_count]
    query = attention.q_norm(query)
    key = attention.k_norm(key)
    attended = compute_attention(query, key, value).transpose(1, 2).flatten(2)
    return x + block.ls1(attention.proj(attention.norm(attended))), query, key


def compute_attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Return scaled dot-product attention, (B, H, T, d)."""
    # In bf16 on a CPU, two matrix products train faster than PyTorch's fused kernel.
    is_cpu_training = value.device.type == "cpu" and value.dtype == torch.bfloat16
    if is_cpu_training and key.shape[2] <= MAX_UNFUSED_TOKENS:
        weights: Tensor = (query * query.shape[-1] ** -0.5 @ key.transpose(2, 3)).softmax(-1)
        return weights @ value
    return functional.scaled_dot_product_attention(query, key, value)


def apply_mlp(block: Any, x: Tensor) -> Tensor:
    """Apply a timm block's residual MLP."""
    update: Tensor = block.ls2(block.mlp(block.norm2(x)))
    return x + update


def compute_class_token_scores(query: Tensor, key: Tensor) -> Tensor:
    """Return the class token's attention scores before the softmax, (B, H, 1, T)."""
    scale: float = query.shape[-1] ** -0.5
    # K is left untransposed: sharing the attention's own K^T could keep that from being fused.
    return (key @ (query[:, :, 0, :, None] * scale)).transpose(2, 3)
