"""Background subtraction between stills."""

import cv2
import numpy as np
import pytest

from dualview.batch.background import create_thumbnail, locate_objects
from dualview.imaging.lazy_image import LazyImage
from dualview_testing.fake_backend import draw_background, draw_discs
from dualview_testing.traps import BACKGROUND


def locate(image, *references):
    thumbnail, *others = (create_thumbnail(LazyImage(each)) for each in (image, *references))
    regions = locate_objects(thumbnail, others)
    return regions and [region for region in regions if region.is_distinct]


@pytest.mark.parametrize(("gain", "shift"), [(0.6, 0), (1.3, 2), (1, -3)])
def test_light_and_camera_shift_are_background(gain, shift):
    changed = cv2.convertScaleAbs(np.roll(BACKGROUND, shift, 1), alpha=gain)
    assert locate(changed, BACKGROUND) == []
    region, *_ = locate(draw_discs(changed, ("red", 120, 70, 14)), BACKGROUND)
    assert region.box == pytest.approx((106 / 240, 0.4, 28 / 240, 0.2), abs=0.03)


def test_animal_in_one_reference_is_neither_a_ghost_nor_background():
    visited = draw_discs(BACKGROUND, ("red", 120, 70, 14))
    assert locate(BACKGROUND, visited, BACKGROUND, BACKGROUND) == []
    assert len(locate(visited, visited, BACKGROUND, BACKGROUND)) == 1


def test_another_view_or_colour_mode_is_no_reference():
    infrared = cv2.cvtColor(cv2.cvtColor(BACKGROUND, cv2.COLOR_BGR2GRAY), cv2.COLOR_GRAY2BGR)
    assert locate(BACKGROUND, draw_background(240, 140, seed=1), infrared) is None
