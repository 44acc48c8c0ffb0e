"""Aggregate metrics."""

import pytest

from dualview.evaluation.metrics import compute_calibration_error


def test_calibration_error():
    assert compute_calibration_error([0.75] * 4, [True, True, True, False]) == 0
    assert compute_calibration_error(
        [1.0, 1.0, 0.5, 0.5], [True, False, True, True]
    ) == pytest.approx(0.5)
