"""Inspection metrics and the suggested confidence threshold."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dualview.evaluation.defects import compute_inspection_metrics, format_advice
from dualview_testing.evaluation import create_sample_result

CONFIDENCE_LISTS = st.lists(st.integers(1, 9998).map(lambda step: step / 10_000), min_size=1)


@pytest.mark.parametrize(
    ("max_passed", "row"),
    [(0, (0.8001, 0, 0, 2)), (0.25, (0.6001, 1, 0, 1)), (0.5, (0, 2, 0, 1)), (1, (0, 2, 0, 1))],
)
def test_suggested_row_for_max_passed(max_passed, row):
    sample_results = [create_sample_result("good", "good", c) for c in (0.7, 0.9)] + [
        create_sample_result("good", "crack")
    ]
    sample_results += [create_sample_result("crack", "good", c) for c in (0.6, 0.8)]
    sample_results += [
        create_sample_result("crack", "chip"),
        create_sample_result("crack", "good", 0.99, unknown=True),
    ]
    assert (
        tuple(compute_inspection_metrics(sample_results, "good", max_passed)["suggested"].values())
        == row
    )


@given(CONFIDENCE_LISTS, CONFIDENCE_LISTS, st.sampled_from([0, 0.1, 0.5]))
def test_suggestion_is_lowest_threshold_that_limits_defects_and_others(defects, others, max_passed):
    sample_results = [
        create_sample_result("good", "good", 1),
        *(create_sample_result("crack", "good", c) for c in defects),
    ]
    ood_results = [create_sample_result("", "good", confidence) for confidence in others]
    suggested = compute_inspection_metrics(sample_results, "good", max_passed, ood_results)[
        "suggested"
    ]

    def compute_worst_rate(limit):
        return max(sum(c >= limit for c in group) / len(group) for group in (defects, others))

    confidence = suggested["min_confidence"]
    assert compute_worst_rate(confidence) <= max_passed < compute_worst_rate(confidence - 0.00011)


def test_unachievable_rate_has_no_suggestion():
    sample_results = [
        create_sample_result("good", "good", 0.9),
        create_sample_result("crack", "good", 1),
    ]
    assert format_advice(compute_inspection_metrics(sample_results, "good", 0)).startswith(
        "No confidence"
    )
