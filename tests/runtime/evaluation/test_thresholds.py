"""The sweep of escalation thresholds."""

from dualview.evaluation.thresholds import suggest_operating_point, sweep_thresholds
from dualview_testing.evaluation import create_sample_result


def test_suggested_threshold_is_cheapest_without_accuracy_loss():
    sample_results = [
        create_sample_result("a", "a", global_prediction="b", global_confidence=0.55),
        create_sample_result("a", "a"),
    ]
    points = sweep_thresholds(sample_results, [0, 0.5, 0.6, 1])
    assert points == [(0, 0.5, 0), (0.5, 0.5, 0), (0.6, 1, 0.5), (1, 1, 1)]
    assert suggest_operating_point(points).threshold == 0.6
