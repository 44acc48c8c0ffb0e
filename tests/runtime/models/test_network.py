import pytest
import torch

from dualview.models.backbones import import_classifier
from dualview.models.network import embed_patches
from dualview_training.config import TrainingConfig
from dualview_training.network_factory import create_classifier

PIXELS = torch.randn(2, 3, 64, 64, generator=torch.Generator().manual_seed(0))


@pytest.fixture(autouse=True)
def disable_gradients():
    with torch.no_grad():
        yield


def compute_full_attention(block, x):
    """Return one image's attention matrix, (H, T, T), and the tokens after the attention."""
    q, k, _ = block.attn.qkv(block.norm1(x)).reshape(len(x), 3, 2, -1).permute(1, 2, 0, 3)
    return (q @ k.mT / q.shape[-1] ** 0.5).softmax(-1), x + block.attn(block.norm1(x)[None])[0]


@pytest.mark.parametrize(
    ("view", "keep_counts"),
    [("global", (0, 0, 0)), ("global", (38, 19, 0)), ("local", (45, 26, 0))],
)
def test_attention_map_and_token_pruning_match_a_reference_implementation(
    backbone, view, keep_counts
):
    network = create_classifier(
        TrainingConfig(str(backbone), 64, 64, filtering=any(keep_counts)), "ab"
    )
    actual = getattr(network.eval(), f"forward_{view}")(PIXELS)
    for image_index, x in enumerate(embed_patches(network.encoder, PIXELS, None)):
        kept_indices, rows = torch.arange(64), []
        for block, keep_count in zip(network.encoder.blocks, keep_counts, strict=True):
            attention, x = compute_full_attention(block, x)
            row = attention[:, 0, 1:].mean(0)
            rows.append(torch.full((64,), row.min()).index_put((kept_indices,), row))
            if keep_count:
                top_indices = (
                    torch.stack(rows).prod(0)[kept_indices].argsort(descending=True)[:keep_count]
                )
                kept_indices, x = kept_indices[top_indices], torch.cat([x[:1], x[1:][top_indices]])
            x = x + block.mlp(block.norm2(x))
        if view == "global":
            expected = torch.stack(rows).prod(0) ** (1 / 3)
            torch.testing.assert_close(actual.attention[image_index].flatten(), expected)
        torch.testing.assert_close(actual.embedding[image_index], network.encoder.norm(x)[0])


def test_enhancement_matches_a_reference_implementation(backbone):
    network = import_classifier(str(backbone))
    network.enhancement.normal_()
    x = embed_patches(network.encoder, PIXELS[:1], None)
    attention, _ = compute_full_attention(
        network.encoder.blocks[-1], network.encoder.blocks[:-1](x)[0]
    )
    tokens = network.encoder.norm(network.encoder.blocks(x))[0]
    heads = [attention[h, 0, 1:] @ tokens[1:, 16 * h : 16 * (h + 1)] for h in range(2)]
    expected = tokens[0] + network.enhancement * torch.cat(heads)
    torch.testing.assert_close(network.forward_local(PIXELS[:1]).embedding[0], expected)


def test_attention_map_and_logits_stay_fp32_in_an_fp16_network(backbone):
    network = import_classifier(str(backbone))
    expected, actual = network.forward_global(PIXELS), network.to_half().forward_global(PIXELS)
    torch.testing.assert_close(actual.attention, expected.attention, rtol=0.02, atol=0)
    torch.testing.assert_close(actual.logits, expected.logits, rtol=0, atol=0.02)
