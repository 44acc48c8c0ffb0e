"""Extraction of motion regions from a foreground mask, at the downscaled resolution."""

from typing import NamedTuple

import cv2
import numpy as np

from dualview.arrays import Box, Floats, Pixels
from dualview.streaming.motion.config import MotionConfig
from dualview.streaming.motion.illumination import is_illumination_change
from dualview.streaming.motion.image_ops import box_to_slices


class MotionRegion(NamedTuple):
    """A connected component of the foreground mask."""

    box: Box
    pixel_count: int
    mean_color: Floats  # BGR
    energy: float  # sum of its pixels' differences from the background, in levels


def extract_regions(
    mask: Pixels, image: Floats, background: Floats, difference: Floats, config: MotionConfig
) -> list[MotionRegion]:
    """Return the components of `mask` that are not light or shadow, largest first."""
    count, labels, stats, _ = cv2.connectedComponentsWithStats(mask, ltype=cv2.CV_16U)
    labels_by_area = sorted(range(1, count), key=lambda label: -stats[label, cv2.CC_STAT_AREA])
    regions = []
    for label in labels_by_area[: config.max_region_count]:
        x, y, width, height, pixel_count = stats[label].tolist()
        if pixel_count < config.min_region_pixels:
            break
        box = x, y, x + width, y + height
        slices = box_to_slices(box, margin=4)
        region_mask = labels[slices] == label
        if not is_illumination_change(
            image[slices], background[slices], region_mask.astype(np.uint8), config
        ):
            mean_color = image[slices][region_mask].mean(0)
            energy = float(difference[slices][region_mask].sum())
            regions.append(MotionRegion(box, pixel_count, mean_color, energy))
    return regions
