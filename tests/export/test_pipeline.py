from pathlib import Path

import numpy as np
import pytest

import dualview
from dualview.formats.bundle import Bundle
from dualview.formats.checkpoint import TrainingRecord
from dualview.formats.fingerprints import SeenImages
from dualview.models.checkpoints import load_checkpoint, save_checkpoint
from dualview_export.pipeline import export_bundle
from dualview_testing import tiny
from dualview_testing.support import run_command

pytestmark = pytest.mark.slow


def export_tiny_checkpoint(*options):
    return run_command("export", "--model", tiny.CHECKPOINT, "--no-engines", *options)


@pytest.mark.parametrize(
    ("architecture", "arguments"),
    [
        ("deit_tiny_distilled_patch16_224", {"depth": 1}),
        ("vit_giant_patch14_reg4_dinov2", {"depth": 1, "mlp_ratio": 4, "global_pool": "avg"}),
    ],
)
def test_other_vit_architectures_export(tmp_path, shapes, architecture, arguments):
    tiny.write_timm_directory(tmp_path / "timm", architecture, **arguments)
    export_bundle("timm", tmp_path / "bundle", "int8", data=shapes)
    frame = tiny.draw_shape("red", 0)
    actual, expected = (
        dualview.load(m, device="cpu").inspect([frame])[0] for m in ("bundle", "timm")
    )
    np.testing.assert_allclose(actual.global_logits, expected.global_logits, atol=0.1)


def test_int8_requires_real_calibration_images(shapes):
    assert "pass --data" in export_tiny_checkpoint("--int8").stderr
    assert (
        "has 3 readable images"
        in export_tiny_checkpoint("--int8", "--data", tiny.write_shapes(Path("few"), 1)).stderr
    )
    assert "no such camera" in export_tiny_checkpoint("--int8", "--camera", 99).stderr
    assert export_tiny_checkpoint("--int8", "--fp8").exit_code == 2


def test_manifest_copies_seen_images_from_checkpoint(cached_tracing, shapes):
    seen = SeenImages(trained="abcdefgh", validated="")
    record = TrainingRecord(data="gone", held_out=(), figures={}, recipe={}, seen_images=seen)
    save_checkpoint(load_checkpoint(tiny.CHECKPOINT), Path("dv-checkpoint"), record)
    assert run_command("export", "--fp32").exit_code == 0
    assert Bundle.open(Path("dv-bundle")).manifest.seen_images == seen
