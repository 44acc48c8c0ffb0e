"""A stateless test for change since one frame, which decides whether to decode skipped frames."""

from dataclasses import dataclass

import cv2
import numpy as np

from dualview.arrays import Box, Floats
from dualview.imaging.lazy_image import LazyImage
from dualview.streaming.motion.config import MotionConfig
from dualview.streaming.motion.downscaler import downscale_region
from dualview.streaming.motion.illumination import apply_local_gain, estimate_tone_gain
from dualview.streaming.motion.image_ops import KERNEL_3X3, compute_shift_tolerant_difference


@dataclass(frozen=True)
class ReferenceFrame:
    """The last analysed frame of an idle source. Any thread may use it."""

    config: MotionConfig
    frame_size: tuple[int, int]  # width and height in source pixels
    roi: Box
    image: Floats  # downscaled
    threshold: Floats  # per-pixel foreground threshold, in levels

    def has_changed(self, frame: LazyImage) -> bool:
        """Return whether `frame` differs by a region that illumination does not explain."""
        if (frame.width, frame.height) != self.frame_size:
            return True
        config = self.config
        height, width = self.threshold.shape
        image = downscale_region(frame, self.roi, width, height)
        ignored = np.isinf(self.threshold).view(np.uint8)
        gain = estimate_tone_gain(self.image, image, ignored, config.tone_band_count)
        expected = np.minimum(self.image * gain, 255)
        mask = self._find_foreground(image, expected)
        if np.count_nonzero(mask) >= config.min_region_pixels:
            mask &= self._find_foreground(image, apply_local_gain(expected, image, config))
        solid = cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_OPEN, KERNEL_3X3)
        # The opening removes thin parts, which count towards the area of a motion region.
        return 2 * cv2.countNonZero(solid) >= config.min_region_pixels

    def _find_foreground(self, image: Floats, expected: Floats) -> np.ndarray:
        tolerance_pixels = self.config.shift_tolerance_pixels
        return compute_shift_tolerant_difference(image, expected, tolerance_pixels) > self.threshold
