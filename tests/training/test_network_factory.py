import pytest
import torch

from dualview import ModelError
from dualview_testing import tiny
from dualview_training.config import TrainingConfig
from dualview_training.network_factory import create_classifier

PIXELS = torch.randn(2, 3, 64, 64, generator=torch.Generator().manual_seed(0))
ARCHITECTURES = (
    "vit_tiny_patch16_224",
    "deit_tiny_distilled_patch16_224",
    "deit3_small_patch16_224",
    "vit_small_patch14_reg4_dinov2",
)


@pytest.fixture(autouse=True)
def disable_gradients():
    with torch.no_grad():
        yield


@pytest.mark.parametrize(
    ("size", "global_size", "expected_size"), [(112, None, 96), (96, 96, 96), (8, None, 8)]
)
def test_global_view_is_smaller_by_default(backbone, size, global_size, expected_size):
    network = create_classifier(TrainingConfig(str(backbone), size, global_size), "ab")
    assert [network.spec.get_input_format(view).size for view in network.spec.views] == [
        expected_size,
        size,
    ]
    assert (
        network.forward_global(torch.zeros(1, 3, expected_size, expected_size)).attention.shape[1:]
        == (expected_size // 8,) * 2
    )


def test_single_view_model_has_full_size_and_no_token_pruning(backbone):
    network = create_classifier(TrainingConfig(str(backbone), 112, single_view=True), "ab")
    assert (network.spec.get_input_format("global").size, len(network.token_pruners)) == (112, 0)


@pytest.mark.parametrize(("size", "global_size"), [(100, None), (96, 60), (96, 104)])
def test_sizes_must_be_multiples_of_the_patch_size(backbone, size, global_size):
    with pytest.raises(ModelError, match=f"size {global_size or size} .* multiple of"):
        create_classifier(TrainingConfig(str(backbone), size, global_size), "ab")


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_smaller_global_view_matches_timm_resizing(tmp_path, architecture):
    tiny.write_timm_directory(tmp_path / "timm", architecture)
    network = create_classifier(TrainingConfig("timm", 64, 48, filtering=False), "ab").eval()
    resized = create_classifier(TrainingConfig("timm", 48, single_view=True), "ab").eval()
    pixels = PIXELS[..., :48, :48]
    expected = resized.forward_global(pixels).embedding
    torch.testing.assert_close(network.forward_global(pixels).embedding, expected)
    torch.testing.assert_close(
        network.to_half().forward_global(pixels).embedding.float(), expected, rtol=0, atol=0.05
    )
