"""A temporal filter that removes rain and snow from the foreground mask."""

import math
from typing import cast

import cv2
import numpy as np

from dualview.arrays import Pixels
from dualview.streaming.motion.config import MotionConfig
from dualview.streaming.motion.image_ops import KERNEL_3X3, create_disc_kernel

MIN_TRANSIENT_PIXELS = 6


class TransientFilter:
    """Removes foreground that is thin and lasts one frame, while the frame has much of it.

    Otherwise the mask is unchanged, so that a small, fast object is still detected.

    Attributes:
        transient_mask: The foreground pixels that were background in the previous frame.
        is_active: Whether the latest mask was filtered.
    """

    def __init__(self, shape: tuple[int, ...], config: MotionConfig) -> None:
        self.config = config
        self.previous_mask: Pixels = np.zeros(shape, np.uint8)
        self.transient_mask = self.previous_mask
        self.mean_count = 0.0  # of transient components per frame
        self.is_active = False
        self.solid_kernel = create_disc_kernel(config.max_transient_width_pixels)

    def filter_mask(self, mask: Pixels, elapsed_seconds: float) -> Pixels:
        """Return the foreground `mask` of the next frame, without precipitation."""
        config = self.config
        previous_mask, self.previous_mask = self.previous_mask, mask
        self.transient_mask = mask & ~previous_mask
        count = count_isolated_components(mask, previous_mask)
        # The weight is bounded so that, at a low frame rate, one frame does not decide.
        weight = min(1 - math.exp(-elapsed_seconds), 0.25)
        self.mean_count += weight * (count - self.mean_count)
        self.is_active = max(self.mean_count, count / 2) >= config.precipitation_component_count
        if not self.is_active:
            return mask
        solid = cv2.morphologyEx(mask, cv2.MORPH_OPEN, self.solid_kernel)
        return mask & (previous_mask | cast(Pixels, cv2.dilate(solid, KERNEL_3X3)))


def count_isolated_components(mask: Pixels, previous_mask: Pixels) -> int:
    """Count the components of `mask` of which at most a quarter is in `previous_mask`."""
    if cv2.countNonZero(mask) < MIN_TRANSIENT_PIXELS:
        return 0
    count, labels, stats, _ = cv2.connectedComponentsWithStats(mask, ltype=cv2.CV_16U)
    areas = stats[:, cv2.CC_STAT_AREA]
    overlaps = np.bincount(labels[previous_mask > 0].astype(np.intp), minlength=count)
    return int(((areas >= MIN_TRANSIENT_PIXELS) & (4 * overlaps <= areas))[1:].sum())
