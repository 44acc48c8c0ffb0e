"""Validation of `TrackingConfig`."""

import math

import pytest
from pydantic import ValidationError

from dualview.streaming.tracking.config import TrackingConfig


@pytest.mark.parametrize("name", TrackingConfig.model_fields)
def test_field_has_a_description_and_rejects_invalid_numbers(name):
    assert TrackingConfig.model_fields[name].description
    for value in (-2, math.nan, math.inf):
        with pytest.raises(ValidationError, match=name):
            TrackingConfig(**{name: (value,) if name == "context_scales" else value})


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"max_jump_area_ratio": 1}, "greater than 1"),  # it is the base of a logarithm
        ({"suppressed_distance": 1}, "greater than 1"),  # 1 is still in distribution
        ({"min_frame_label_confidence": 50}, "less than or equal to 1"),
        ({"context_scales": ()}, "at least 1 item"),
        ({"fragment_gap_ratio": 0.7}, "=0.7 must not exceed tracked_fragment_gap_ratio=0.6"),
        ({"idle_timeout_seconds": 1}, "must not exceed idle_timeout_seconds=1.0"),
        ({"mean_prediction_confidence": 1}, "must not exceed single_prediction_confidence"),
        ({"initial_backoff_seconds": 9}, "=9.0 must not exceed max_backoff_seconds=8.0"),
        ({"min_ood_seconds": 0}, "min_crossing_ood_seconds=0.4 must not exceed"),
        ({"max_objects": 5}, "max_objects\n.*not permitted"),
    ],
)
def test_invalid_fields_are_rejected(fields, message):
    with pytest.raises(ValidationError, match=message):
        TrackingConfig(**fields)


def test_config_is_frozen():
    with pytest.raises(ValidationError, match="frozen"):
        TrackingConfig().max_object_count = 5
