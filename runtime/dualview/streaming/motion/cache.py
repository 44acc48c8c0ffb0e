"""Reuse of the last detection, which lets most frames skip background subtraction."""

from dataclasses import dataclass

import cv2

from dualview.arrays import Floats
from dualview.streaming.motion.config import MotionConfig
from dualview.streaming.motion.image_ops import KERNEL_3X3, compute_max_difference
from dualview.streaming.motion.regions import MotionRegion


@dataclass(frozen=True)
class MotionCache:
    """The regions detected in one downscaled frame."""

    config: MotionConfig
    image: Floats
    time: float  # seconds
    threshold: Floats  # per-pixel foreground threshold, in levels
    regions: list[MotionRegion]

    def is_valid(self, image: Floats, time: float) -> bool:
        """Return whether `regions` also applies to `image`, whose timestamp is `time` seconds."""
        if time - self.time > self.config.cache_max_age_seconds:
            return False
        difference = compute_max_difference(image, self.image)
        changed_mask = cv2.compare(difference, self.threshold, cv2.CMP_GT)
        # Erosion removes sensor noise and moving edges, but leaves an object's interior.
        changed_count = cv2.countNonZero(cv2.erode(changed_mask, KERNEL_3X3))
        return changed_count < self.config.cache_invalidation_pixels
