"""Measures of a change that affects the whole frame, such as a switch to infrared."""

from typing import cast

import cv2
import numpy as np

from dualview.arrays import Floats, Pixels
from dualview.streaming.motion.alignment import extract_detail
from dualview.streaming.motion.config import MotionConfig
from dualview.streaming.motion.image_ops import (
    KERNEL_5X5,
    compute_channel_max,
    compute_max_difference,
)

SAMPLE_GRID = np.s_[::4, ::4]
CELL_GRID_SIZE = 8, 5  # columns, rows
MIN_CELL_FRACTION = 0.1  # of a cell's pixels, from which it counts as containing foreground
MONOCHROME_SWITCH_RATIO = 3
SCENE_CHROMA_QUANTILE = 2 / 3  # no single object changes it
PEAK_CHROMA_QUANTILE = 0.995  # grey scenery has some colour, unlike an infrared frame
STRUCTURE_WINDOW_SIZE = 9, 9
MIN_STRUCTURE_LEVELS = 2.5  # root mean square of the detail; less may be noise
MAX_NEW_STRUCTURE_CORRELATION = 0.6


def compute_changed_fraction(
    first: Floats, second: Floats, ignored: Pixels, config: MotionConfig
) -> float:
    """Return the fraction of pixels that differ, with no compensation for illumination."""
    difference = compute_max_difference(first[SAMPLE_GRID], second[SAMPLE_GRID])
    is_changed = difference[ignored[SAMPLE_GRID] == 0] > config.min_difference_levels
    return int(is_changed.sum()) / max(is_changed.size, 1)


def compute_spread(mask: Pixels) -> float:
    """Return the fraction of the frame's cells that contain foreground."""
    cells = cv2.resize(mask, CELL_GRID_SIZE, interpolation=cv2.INTER_AREA)
    return float((cells > 255 * MIN_CELL_FRACTION).mean())


def find_new_structure(background: Floats, image: Floats) -> Pixels:
    """Return a mask of where `image` has edges that `background` lacks, in any illumination."""
    old, new = extract_detail(background), extract_detail(image)
    covariance, old_variance, new_variance = (
        cv2.blur(product, STRUCTURE_WINDOW_SIZE) for product in (old * new, old * old, new * new)
    )
    limit = MAX_NEW_STRUCTURE_CORRELATION**2 * old_variance * new_variance
    is_new = (covariance**2 <= limit) & (new_variance > MIN_STRUCTURE_LEVELS**2)
    return cast(Pixels, cv2.morphologyEx(is_new.astype(np.uint8), cv2.MORPH_OPEN, KERNEL_5X5))


def compute_chroma(image: Floats, quantile: float) -> float:
    """Return a quantile of the pixels' differences between channels, in levels."""
    samples = np.ascontiguousarray(image[SAMPLE_GRID])
    chroma = (compute_channel_max(samples) + compute_channel_max(-samples)).ravel()
    index = int(quantile * len(chroma))
    return float(np.partition(chroma, index)[index])


def has_color_mode_changed(first: Floats, second: Floats, config: MotionConfig) -> bool:
    """Return whether one frame is monochrome and the other is in colour."""
    lower, higher = sorted(
        compute_chroma(image, SCENE_CHROMA_QUANTILE) for image in (first, second)
    )
    return lower < config.monochrome_levels and higher > MONOCHROME_SWITCH_RATIO * max(lower, 2)


def is_color_unreliable(image: Floats, config: MotionConfig) -> bool:
    """Return whether `image` is monochrome, or so overexposed that most pixels are clipped."""
    is_clipped = compute_channel_max(image[SAMPLE_GRID]) >= config.saturation_level
    is_monochrome = compute_chroma(image, PEAK_CHROMA_QUANTILE) < config.monochrome_levels
    return is_monochrome or bool(is_clipped.mean() > 0.5)
