"""Validation of `MotionConfig`."""

import math

import pytest
from pydantic import ValidationError

from dualview.streaming.motion.config import MotionConfig


@pytest.mark.parametrize("name", MotionConfig.model_fields)
def test_field_has_a_description_and_rejects_invalid_numbers(name):
    assert MotionConfig.model_fields[name].description
    for value in (-1, math.nan, math.inf):
        with pytest.raises(ValidationError, match=name):
            MotionConfig(**{name: value})


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"background_time_constant_seconds": 0}, "greater than 0"),
        ({"shift_tolerance_pixels": 1.5}, "less than or equal to 1"),
        ({"max_region_count": 2.5}, "valid integer"),
        ({"morphology_kernel_pixels": 6}, "morphology_kernel_pixels must be odd, got 6"),
        ({"max_transient_width_pixels": 8}, "max_transient_width_pixels must be odd, got 8"),
        ({"min_region_pixel": 5}, "min_region_pixel\n.*not permitted"),
    ],
)
def test_invalid_fields_are_rejected(fields, message):
    with pytest.raises(ValidationError, match=message):
        MotionConfig(**fields)


def test_config_is_frozen():
    with pytest.raises(ValidationError, match="frozen"):
        MotionConfig().min_region_pixels = 5
