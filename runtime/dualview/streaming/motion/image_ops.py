"""Array operations on downscaled frames."""

from collections.abc import Iterable
from typing import cast

import cv2
import numpy as np

from dualview.arrays import Box, Floats, Pixels

KERNEL_3X3 = np.ones((3, 3), np.uint8)
KERNEL_5X5 = np.ones((5, 5), np.uint8)


def create_disc_kernel(diameter: int) -> Pixels:
    return cast(Pixels, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (diameter, diameter)))


def box_to_slices(box: Box, margin: int = 0) -> tuple[slice, slice]:
    """Return the row and column slices of `box`, expanded by `margin` pixels on each side."""
    x0, y0, x1, y1 = box
    return slice(max(0, y0 - margin), y1 + margin), slice(max(0, x0 - margin), x1 + margin)


def fill_boxes(mask: Pixels, boxes: Iterable[Box], margin: int = 2) -> Pixels:
    """Return a copy of `mask` that is 255 in `boxes`, each expanded by `margin` pixels."""
    filled = mask.copy()
    for box in boxes:
        filled[box_to_slices(box, margin)] = 255
    return filled


def compute_channel_max(image: Floats) -> Floats:
    """Return the per-pixel maximum of the three channels: (H, W, 3) to (H, W)."""
    blue, green, red = cv2.split(image)
    return cast(Floats, cv2.max(cv2.max(blue, green), red))


def compute_max_difference(first: Floats, second: Floats) -> Floats:
    """Return each pixel's largest absolute difference in any channel."""
    return compute_channel_max(cast(Floats, cv2.absdiff(first, second)))


def compute_shift_tolerant_difference(
    image: Floats, background: Floats, tolerance_pixels: float
) -> Floats:
    """Return how far each pixel is outside the range that a shifted `background` could produce.

    Args:
        image: BGR frame, (H, W, 3).
        background: BGR background of the same shape.
        tolerance_pixels: Maximum shift in any direction, from 0 to 1.

    Returns:
        The largest excess in any channel, in levels, (H, W).
    """
    weight = tolerance_pixels
    upper = cv2.addWeighted(cv2.dilate(background, KERNEL_3X3), weight, background, 1 - weight, 0)
    lower = cv2.addWeighted(cv2.erode(background, KERNEL_3X3), weight, background, 1 - weight, 0)
    excess = cv2.max(cv2.subtract(image, upper), cv2.subtract(lower, image))
    return cast(Floats, np.maximum(compute_channel_max(cast(Floats, excess)), 0))
