import pytest
import torch

from dualview.models.checkpoints import load_checkpoint
from dualview_testing import tiny
from dualview_training.calibration.model_calibration import calibrate_confidence
from dualview_training.data.calibration_record import CalibrationRecord
from dualview_training.engine.validation import ViewOutputs


def test_three_errors_barely_change_the_recorded_temperatures_and_threshold():
    network = load_checkpoint(tiny.CHECKPOINT)
    logits = [8 * torch.eye(3).roll(shift, 1) for shift in (1, 2)]
    recorded = {"temperature_global": 0.8, "temperature_local": 0.9, "threshold": 0.6}
    validation = ViewOutputs(3, logits, [], torch.arange(3), 0.7)
    temperatures = calibrate_confidence(
        network, validation, None, CalibrationRecord(recorded, (), 120)
    )
    assert temperatures | {"threshold": network.spec.threshold} == pytest.approx(recorded, rel=0.07)
