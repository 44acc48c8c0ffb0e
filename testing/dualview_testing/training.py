"""Helpers that keep training runs on the tiny backbone fast."""

from contextlib import contextmanager

import pytest

from dualview_training.calibration import calibration_data


@contextmanager
def reduce_calibration_passes():
    """Calibrate on fewer augmented passes, which otherwise take most of a tiny run's time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(calibration_data, "MIN_TRAINING_ROWS", 200)
        patch.setattr(calibration_data, "MAX_VALIDATION_PASSES", 4)
        yield


def build_training_options(backbone):
    """Return the `dv-train` options for the tiny `backbone` directory on the CPU."""
    return [
        "--backbone",
        backbone,
        "--size",
        64,
        "--batch-size",
        8,
        "--lr",
        1e-3,
        "--device",
        "cpu",
    ]
