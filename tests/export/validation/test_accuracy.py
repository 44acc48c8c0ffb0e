import pytest

from dualview.formats.bundle import AccuracyMetrics
from dualview_export.validation.accuracy import is_within_tolerance


@pytest.mark.parametrize(
    ("expected_drop", "top1", "p_value", "expected"),
    [(0.3, 0.9, 1, True), (0.3, 0.87, 0.25, True), (0.3, 0.87, 0.01, False), (1.2, None, 1, False)],
)
def test_tolerance_for_small_and_unlabeled_sets(expected_drop, top1, p_value, expected):
    metrics = AccuracyMetrics.model_construct(
        expected_drop=expected_drop, top1=top1, top1_float=top1 and 0.9, drop_p_value=p_value
    )
    assert is_within_tolerance(metrics, 1.0) is expected
