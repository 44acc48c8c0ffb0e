"""The dual-view network around unmodified timm encoders.

Tensor shapes: B images, H attention heads, T tokens, N patches, G patches per side, D embedding
width, d width of an attention head, C classes.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from dualview.formats.checkpoint import Architecture
from dualview.formats.spec import ModelSpec, View
from dualview.models.attention_map import (
    AttentionAccumulator,
    GeometricMean,
    LogAttention,
    build_token_pruners,
)
from dualview.models.layers import (
    GlobalTokens,
    Head,
    MahalanobisDistance,
    apply_attention,
    apply_mlp,
    compute_class_token_scores,
)
from dualview.models.private_api import add_position_embeddings


class GlobalOutput(NamedTuple):
    logits: Tensor  # B, C
    embedding: Tensor  # B, D
    attention: Tensor | None  # B, G, G; None for a single-view model


class LocalOutput(NamedTuple):
    logits: Tensor  # B, C
    embedding: Tensor  # B, D, after feature enhancement (x_aug in the paper)


class DualViewNet(nn.Module):
    """A global and a local view, each with a head. They share a ViT encoder, or have one each.

    The names of its submodules and parameters are state-dict keys and prefixes of ONNX node names.

    Args:
        encoder: A timm ViT without a head.
        architecture: The token pruning stages, and whether there is feature enhancement.
        spec: The labels and input sizes, and whether there is a local view and OOD detection.
        local_encoder: The local view's own encoder. None shares `encoder`.
    """

    def __init__(
        self, encoder: Any, architecture: Architecture, spec: ModelSpec, local_encoder: Any = None
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.local_encoder = local_encoder
        self.architecture = architecture
        self.spec = spec
        widths = {view: get_embedding_width(self.get_encoder(view)) for view in spec.views}
        self.global_head = Head(widths["global"], len(spec.labels))
        if spec.dual_view:
            self.local_head = Head(widths["local"], len(spec.labels))
            self.enhancement = nn.Parameter(torch.zeros(widths["local"]), architecture.enhancement)
        self.distances = nn.ModuleDict(
            {
                f"{view}_view": MahalanobisDistance(width, len(spec.labels))
                for view, width in widths.items()
                if spec.open_set
            }
        )
        self.global_tokens = None
        if spec.global_size:
            self.global_tokens = GlobalTokens(
                encoder.num_prefix_tokens, spec.grid, encoder.embed_dim
            )
            encoder.patch_embed.strict_img_size = False
        self.log_attention = LogAttention(encoder.num_prefix_tokens)
        self.local_log_attention = LogAttention(self.get_encoder("local").num_prefix_tokens)
        self.geometric_mean = GeometricMean(len(encoder.blocks), spec.grid)
        self.token_pruners = build_token_pruners(architecture.filtering, spec.grid**2)
        self.local_token_pruners = build_token_pruners(
            architecture.local_filtering, self.get_encoder("local").patch_embed.num_patches
        )

    @property
    def heads(self) -> list[Head]:
        """The head of each view, in the order of `spec.views`."""
        return [self.global_head, self.local_head] if self.spec.dual_view else [self.global_head]

    def get_encoder_name(self, view: View) -> str:
        return "local_encoder" if view == "local" and self.local_encoder else "encoder"

    def get_encoder(self, view: View) -> Any:
        return self.get_submodule(self.get_encoder_name(view))

    def encode_pixels(
        self, pixels: Tensor, view: View, accumulated_block_count: int, needs_patches: bool
    ) -> tuple[Tensor, AttentionAccumulator, Tensor, Tensor]:
        """Run the encoder of `view` with token pruning.

        Args:
            pixels: The normalised input, (B, 3, size, size).
            view: Selects the encoder, the position embeddings and the pruning stages.
            accumulated_block_count: How many leading blocks contribute to the attention map.
            needs_patches: Whether the caller reads the last block's patch tokens. If neither it
                nor the pooling does, that block computes only the class tokens.

        Returns:
            The normalised tokens, the accumulated attention, and the last block's queries and keys.
        """
        encoder = self.get_encoder(view)
        is_global = view == "global"
        pruners = self.token_pruners if is_global else self.local_token_pruners
        accumulator = AttentionAccumulator(
            self.log_attention if is_global else self.local_log_attention
        )
        needs_patches |= encoder.global_pool != "token"
        output_token_count = None if needs_patches else count_class_tokens(encoder)
        x = embed_patches(encoder, pixels, self.global_tokens if is_global else None)
        for block_number, block in enumerate(encoder.blocks, 1):
            is_last = block_number == len(encoder.blocks)
            x, query, key = apply_attention(block, x, output_token_count if is_last else None)
            if block_number <= accumulated_block_count:
                accumulator.add_block(query, key)
            if str(block_number) in pruners:
                x = accumulator.prune_tokens(x, pruners[str(block_number)])
            x = apply_mlp(block, x)
        return encoder.norm(x), accumulator, query, key

    def forward_global(self, pixels: Tensor) -> GlobalOutput:
        """Classify normalised global views, (B, 3, size, size)."""
        accumulated_block_count = len(self.encoder.blocks) if self.spec.dual_view else 0
        x, accumulator, *_ = self.encode_pixels(
            pixels, "global", accumulated_block_count, needs_patches=False
        )
        embedding = pool_tokens(self.encoder, x)
        attention = (
            self.geometric_mean(accumulator.compute_log_sum()) if self.spec.dual_view else None
        )
        return GlobalOutput(self.global_head(embedding), embedding, attention)

    def forward_local(self, pixels: Tensor) -> LocalOutput:
        """Classify normalised local views, (B, 3, size, size)."""
        encoder = self.get_encoder("local")
        # Only token pruning reads the attention map here.
        accumulated_block_count = max(map(int, self.local_token_pruners), default=0)
        x, _, query, key = self.encode_pixels(
            pixels, "local", accumulated_block_count, needs_patches=self.architecture.enhancement
        )
        embedding = pool_tokens(encoder, x)
        if self.architecture.enhancement:
            prefix_count = encoder.num_prefix_tokens
            class_attention = compute_class_token_scores(query, key).softmax(-1)
            relevance = class_attention[..., prefix_count:]  # B, H, 1, N
            patches = x[:, prefix_count:].unflatten(2, (key.shape[1], -1)).transpose(1, 2)
            attended = (relevance @ patches).flatten(1).repeat(1, count_class_tokens(encoder))
            embedding = embedding + self.enhancement * attended
        return LocalOutput(self.local_head(embedding), embedding)

    def to_half(self) -> "DualViewNet":
        """Convert the encoders to FP16 in place. The heads and the OOD detectors stay in FP32."""
        for module in filter(None, (self.encoder, self.local_encoder, self.global_tokens)):
            module.half()
        return self


def count_class_tokens(encoder: Any) -> int:
    """A distilled DeiT classifies from two tokens; their concatenation is the embedding."""
    return 2 if hasattr(encoder, "dist_token") else 1


def get_embedding_width(encoder: Any) -> int:
    return int(encoder.embed_dim) * count_class_tokens(encoder)


def embed_patches(encoder: Any, pixels: Tensor, tokens: GlobalTokens | None) -> Tensor:
    patches = encoder.patch_embed(pixels.to(encoder.cls_token.dtype))
    positioned = tokens(patches) if tokens else add_position_embeddings(encoder, patches)
    x: Tensor = encoder.norm_pre(positioned)
    return x


def pool_tokens(encoder: Any, x: Tensor) -> Tensor:
    if (class_token_count := count_class_tokens(encoder)) > 1:
        return x[:, :class_token_count].flatten(1)
    pooled: Tensor = encoder.fc_norm(encoder.pool(x))
    return pooled


class SingleViewModule(nn.Module):
    """One view of the network, as deployed. `ModelSpec.get_output_names` lists its outputs."""

    def __init__(self, net: DualViewNet, view: View) -> None:
        super().__init__()
        self.net = net  # export strips this name from the ONNX node names
        self.view = view

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        forward = self.net.forward_global if self.view == "global" else self.net.forward_local
        view_output = forward(pixels)
        outputs = view_output._asdict()
        if self.net.spec.open_set:
            outputs["distance"] = self.net.distances[f"{self.view}_view"](view_output.embedding)
        return tuple(outputs[name] for name in self.net.spec.get_output_names(self.view))
