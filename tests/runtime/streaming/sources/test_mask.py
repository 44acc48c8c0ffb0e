"""Loading of masks, and their effect on still images."""

import cv2
import numpy as np
import pytest

from dualview import FrameError
from dualview.streaming.sources.mask import Mask
from dualview_testing.fake_backend import create_fake_classifier, draw_background, draw_discs
from dualview_testing.support import run_dv_run

RIGHT_HALF = np.repeat([[False, True]], 16, 1).repeat(18, 0)  # the left half is ignored


@pytest.mark.parametrize("kind", ["bool", "float", "bgr", "mask.png", "mask.jpg"])
def test_black_pixels_are_ignored_in_a_still(kind):
    levels = RIGHT_HALF.astype(np.uint8) * 255
    arrays = {"bool": RIGHT_HALF, "float": levels / 255, "bgr": np.dstack([levels] * 3)}
    if kind not in arrays:
        cv2.imwrite(kind, levels)
    discs = ("red", 160, 180, 110), ("blue", 480, 180, 60)
    for name in ("a.png", "b.png"):
        cv2.imwrite(name, draw_discs(draw_background(), *discs))
    mask = {"a.png": arrays.get(kind, kind)}
    masked, unmasked = create_fake_classifier().stream(["a.png", "b.png"], mask=mask)
    assert (masked.label, unmasked.label) == ("blue", "red")
    assert np.array_equal(masked.image, unmasked.image)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (np.zeros((4, 4)), "entirely black"),
        (np.ones(4), r"shape \(4,\)"),
        (object(), "must be a path"),
        ("missing.png", "the mask missing.png cannot be read"),
    ],
)
def test_invalid_mask_is_rejected(image, message):
    with pytest.raises(FrameError, match=message):
        Mask(image)


def test_dv_run_validates_masks():
    cv2.imwrite("a=b.png", RIGHT_HALF.astype(np.uint8) * 255)
    assert run_dv_run("a=b.png", "--mask", "missing.png").exit_code == 2
    cv2.imwrite("mask.png", RIGHT_HALF.astype(np.uint8) * 255)
    assert "no source has that name" in run_dv_run("mask.png", "--mask", "door=mask.png").stderr
    assert run_dv_run("mask.png", "--mask", "a=b.png").exit_code == 0
