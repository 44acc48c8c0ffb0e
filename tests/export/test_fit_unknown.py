"""`dv-export --fit-unknown`."""

from pathlib import Path

import numpy as np
import pytest

import dualview
from dualview.models.checkpoints import load_checkpoint
from dualview_testing import tiny
from dualview_testing.support import run_command
from dualview_testing.training import reduce_calibration_passes


def copy_trained_weights(model):
    model.load_state_dict(
        load_checkpoint(tiny.GOLDEN / "checkpoint-v1").encoder.state_dict(), False
    )


@pytest.mark.slow
def test_imported_model_gains_unknown_and_keeps_its_logits_and_labels(shapes):
    tiny.write_timm_directory(Path("timm"), edit=copy_trained_weights)
    Path("data").mkdir()
    for name, label in {"x": "red", "y": "green"}.items():  # neither the model's names nor count
        Path("data", name).symlink_to(shapes / label)
    with reduce_calibration_passes():
        result = run_command("export", "--model", "timm", "--fp32", "--fit-unknown", "data")
    assert result.exit_code == 0
    frames = [tiny.draw_shape(label, seed) for label in ("red", "green") for seed in range(5)]
    foreign = [tiny.draw_shape("blue", seed) for seed in range(5)]
    with dualview.load("dv-bundle") as fitted, dualview.load("timm", device="cpu") as original:
        assert fitted.spec.labels == original.spec.labels
        for actual, expected in zip(fitted.inspect(frames), original.inspect(frames), strict=True):
            np.testing.assert_allclose(actual.global_logits, expected.global_logits, atol=1e-3)
        assert all(result.label for result in fitted.predict(frames) + original.predict(foreign))
        assert not any(result.label for result in fitted.predict(foreign))


def test_model_with_an_ood_detector_is_rejected(shapes):
    result = run_command("export", "--model", tiny.SEPARATE_CHECKPOINT, "--fit-unknown", shapes)
    assert "already has an OOD detector" in result.stderr
