import numpy as np
import pytest
import torch
from PIL import Image

import dualview
from dualview import ModelError
from dualview.formats.lookup import DEFAULT_MODEL
from dualview.models.backbones import import_classifier
from dualview.models.checkpoints import load_checkpoint, save_checkpoint
from dualview_testing import tiny

PIXELS = torch.randn(2, 3, 64, 64, generator=torch.Generator().manual_seed(0))


@pytest.fixture(autouse=True)
def disable_gradients():
    with torch.no_grad():
        yield


@pytest.mark.parametrize(
    ("architecture", "arguments"),
    [
        ("vit_tiny_patch16_224", {}),
        ("vit_tiny_patch16_224", {"global_pool": "avg", "qk_norm": True, "pre_norm": True}),
        ("deit_tiny_distilled_patch16_224", {}),
        ("deit3_small_patch16_224", {}),
        ("vit_small_patch14_reg4_dinov2", {}),
        ("vit_giant_patch14_dinov2", {"mlp_ratio": 4}),
    ],
)
def test_imported_model_gives_timm_logits(tmp_path, architecture, arguments):
    expected = tiny.write_timm_directory(tmp_path / "timm", architecture, **arguments)(PIXELS)
    save_checkpoint(import_classifier("timm"), tmp_path / "checkpoint")
    network = load_checkpoint(tmp_path / "checkpoint")
    torch.testing.assert_close(network.forward_global(PIXELS).logits, expected)
    torch.testing.assert_close(network.forward_local(PIXELS).logits, expected)
    assert (network.spec.labels, network.spec.input.std) == (tuple(tiny.COLORS), (0.2, 0.25, 0.3))
    assert (network.spec.framing, network.spec.threshold, network.architecture.filtering) == (
        "center",
        0.6,
        (),
    )


@pytest.mark.parametrize(
    "name",
    [
        "resnet18",
        "swin_tiny_patch4_window7_224",
        "vit_tiny_r_s16_p8_224",
        "vit_base_patch16_siglip_224",
    ],
)
def test_unsupported_architecture_is_rejected_by_name(name):
    with pytest.raises(ModelError, match=f"{name} is not supported"):
        import_classifier(name)


@pytest.mark.slow
def test_default_model_agrees_with_the_timm_pipeline(real_data):
    import timm

    model = timm.create_model(DEFAULT_MODEL, pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_data_config(model=model))
    paths = sorted(real_data.glob("cub40/images/*/*.jpg"))[::77]
    expected = [int(model(transform(Image.open(p).convert("RGB"))[None]).argmax()) for p in paths]
    with dualview.load(DEFAULT_MODEL, threshold=0, device="cpu") as classifier:
        assert next(classifier.stream(dualview.SAMPLE_PHOTO)).label == "espresso"
        assert np.mean([r.class_id for r in classifier.stream(paths)] == np.array(expected)) >= 0.9
