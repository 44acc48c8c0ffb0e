"""Background subtraction. All images and boxes are at the downscaled resolution."""

import math
from collections.abc import Iterable, Sequence
from typing import cast

import cv2
import numpy as np

from dualview.arrays import Box, Floats, Pixels
from dualview.streaming.motion.config import MotionConfig
from dualview.streaming.motion.illumination import (
    apply_local_gain,
    estimate_tone_gain,
    relight_background,
)
from dualview.streaming.motion.image_ops import (
    KERNEL_3X3,
    box_to_slices,
    compute_shift_tolerant_difference,
    create_disc_kernel,
    fill_boxes,
)
from dualview.streaming.motion.regions import MotionRegion, extract_regions
from dualview.streaming.motion.transients import TransientFilter

MEDIAN_FRAME_COUNT = 3  # of the first frames, whose median has no precipitation
MAX_DEVIATION_LEARNING_RATE = 0.2  # at a low frame rate, one frame must not set the thresholds


class MotionDetector:
    """A running-average background model with per-pixel thresholds and illumination compensation.

    For each frame, call `detect_regions` and then `update_background`. The other methods apply to
    the frame last passed to `detect_regions`.

    Args:
        image: The initial background, a BGR frame from `FrameDownscaler`.
        ignored: Non-zero at the pixels that are never foreground.
        config: Tuning parameters.
    """

    def __init__(self, image: Floats, ignored: Pixels, config: MotionConfig) -> None:
        self.config = config
        self.ignored = ignored
        self.image = image  # the latest frame
        self.background = image.copy()  # under the first frame's illumination
        self.gain = np.ones_like(image)  # from that illumination to the latest frame's
        self.compensated_background = image  # under the latest frame's illumination
        shape = image.shape[:2]
        self.difference: Floats = np.zeros(shape, np.float32)
        self.mean_deviation: Floats = np.zeros(shape, np.float32)  # running mean of `difference`
        self.threshold = self._compute_threshold(())  # foreground is `difference` above it
        self.toggle_counts: Floats = np.zeros(shape, np.float32)  # of `raw_mask`, decaying
        self.raw_mask: Pixels = np.zeros(shape, np.uint8)
        self.mask: Pixels = np.zeros(shape, np.uint8)  # `raw_mask` after filtering
        self.update_count = 0
        self.first_images = [image]
        self.transients = TransientFilter(shape, config)
        self.disc_kernel = create_disc_kernel(config.morphology_kernel_pixels)

    def detect_regions(
        self, image: Floats, elapsed_seconds: float, tracked_boxes: Sequence[Box]
    ) -> list[MotionRegion]:
        """Return the foreground regions of `image`, largest first.

        Args:
            image: BGR frame of the background's shape.
            elapsed_seconds: Time since the previous call.
            tracked_boxes: Boxes of the tracked objects, inside which the threshold is lower.
        """
        config = self.config
        self.image = image
        if len(self.first_images) < MEDIAN_FRAME_COUNT:
            self._initialize_from_median(tracked_boxes)
        self._compensate_illumination()
        self.difference = self._compute_difference(self.compensated_background)
        self.threshold = self._compute_threshold(tracked_boxes)
        raw_mask = cast(Pixels, cv2.compare(self.difference, self.threshold, cv2.CMP_GT))
        if cv2.countNonZero(raw_mask) >= config.min_region_pixels:
            # Remove the pixels that a soft shadow or a patch of light explains.
            shaded_background = apply_local_gain(self.compensated_background, image, config)
            residual = self._compute_difference(shaded_background)
            raw_mask &= cast(Pixels, cv2.compare(residual, self.threshold, cv2.CMP_GT))
        raw_mask = self.transients.filter_mask(raw_mask, elapsed_seconds)
        self.toggle_counts *= math.exp(-elapsed_seconds / config.flicker_time_constant_seconds)
        self.toggle_counts += raw_mask != self.raw_mask
        self.raw_mask = raw_mask
        if cv2.countNonZero(raw_mask) < config.min_region_pixels:
            self.mask = np.zeros_like(raw_mask)
            return []
        self.mask = self._filter_mask(raw_mask)
        return extract_regions(
            self.mask, image, self.compensated_background, self.difference, config
        )

    def update_background(self, elapsed_seconds: float, tracked_boxes: Iterable[Box]) -> None:
        """Blend the frame into the background, weighted by the time since the previous update.

        `tracked_boxes` are excluded, so that a stationary object stays in the foreground. So is
        foreground that is new in this frame, which would leave a ghost.
        """
        self.update_count += 1
        decay = math.exp(-elapsed_seconds / self.config.background_time_constant_seconds)
        learning_rate = max(1 - decay, 1 / (self.update_count + 1))
        update_mask = ~fill_boxes(self.ignored, tracked_boxes)
        transient_mask = self.transients.transient_mask
        cv2.accumulateWeighted(
            self._remove_gain(), self.background, learning_rate, update_mask & ~transient_mask
        )
        deviation = self.difference.copy()
        np.minimum(deviation, self.threshold, out=deviation, where=transient_mask > 0)
        deviation_rate = min(learning_rate, MAX_DEVIATION_LEARNING_RATE)
        if self.update_count >= MEDIAN_FRAME_COUNT or not self.transients.is_active:
            cv2.accumulateWeighted(deviation, self.mean_deviation, deviation_rate, update_mask)

    def create_relit_detector(self, image: Floats, boxes: Sequence[Box]) -> "MotionDetector":
        """Return a detector whose background is `image`, except behind the objects in `boxes`."""
        background = image.copy()
        excluded = fill_boxes(self.ignored, boxes)
        for x0, y0, x1, y1 in boxes:
            box = max(x0 - 2, 0), max(y0 - 2, 0), x1 + 2, y1 + 2
            background[box_to_slices(box)] = relight_background(
                self.background, image, box, excluded
            )
        detector = MotionDetector(background, self.ignored, self.config)
        detector.first_images.clear()  # `detect_regions` is about to receive `image` itself
        return detector

    def merge_into_background(self, box: Box) -> None:
        """Replace the background in `box` with the frame's pixels."""
        slices = box_to_slices(box, margin=3)
        self.background[slices] = self._remove_gain()[slices]

    def count_foreground_pixels(self, box: Box) -> int:
        """Count the foreground in `box`, including any that is flickering or is light."""
        return cv2.countNonZero(self.raw_mask[box_to_slices(box)])

    def is_ghost(self, box: Box) -> bool:
        """Return whether the foreground in `box` was left by an object that has departed.

        The contour of such a ghost has stronger edges in the background than in the frame.
        """
        slices = box_to_slices(box, margin=2)
        contour = cv2.morphologyEx(self.mask[slices], cv2.MORPH_GRADIENT, KERNEL_3X3)
        background_gradient, frame_gradient = (
            sum(cv2.mean(cv2.morphologyEx(image[slices], cv2.MORPH_GRADIENT, KERNEL_3X3), contour))
            for image in (self.compensated_background, self.image)
        )
        return bool(background_gradient > self.config.ghost_edge_ratio * frame_gradient)

    def _compensate_illumination(self) -> None:
        """Adapt the background to global changes, such as daylight drift and auto-exposure."""
        self.gain = estimate_tone_gain(
            self.background, self.image, self.mask | self.ignored, self.config.tone_band_count
        )
        # A saturated background pixel is only a lower bound on the true brightness.
        saturated_mask = self.compensated_background >= self.config.saturation_level
        if saturated_mask.any():
            np.maximum(
                self.background, self._remove_gain(), out=self.background, where=saturated_mask
            )
        compensated = self.background * self.gain
        self.compensated_background = cast(Floats, np.minimum(compensated, 255, out=compensated))

    def _remove_gain(self) -> Floats:
        """Return the frame under the illumination of `background`."""
        return self.image / self.gain

    def _compute_difference(self, background: Floats) -> Floats:
        return compute_shift_tolerant_difference(
            self.image, background, self.config.shift_tolerance_pixels
        )

    def _compute_threshold(self, tracked_boxes: Iterable[Box]) -> Floats:
        config = self.config
        base_threshold = np.maximum(
            config.deviation_multiplier * self.mean_deviation, config.min_difference_levels
        )
        threshold: Floats = base_threshold.copy()
        for box in tracked_boxes:
            slices = box_to_slices(box)
            threshold[slices] = config.tracked_threshold_factor * base_threshold[slices]
        threshold[self.ignored > 0] = np.inf
        return threshold

    def _filter_mask(self, raw_mask: Pixels) -> Pixels:
        """Remove flickering and isolated pixels, and close holes."""
        stable = raw_mask * (self.toggle_counts < self.config.flicker_toggle_count)
        opened = cv2.morphologyEx(stable, cv2.MORPH_OPEN, KERNEL_3X3)
        # Restore thin parts, such as a tail, that adjoin a component which survived the opening.
        restored = cv2.bitwise_and(cv2.dilate(opened, self.disc_kernel), stable)
        return cast(Pixels, cv2.morphologyEx(restored, cv2.MORPH_CLOSE, self.disc_kernel))

    def _initialize_from_median(self, tracked_boxes: Sequence[Box]) -> None:
        """Remove the precipitation of the first frame from the background."""
        self.first_images.append(self.image)
        if len(self.first_images) == MEDIAN_FRAME_COUNT and self.transients.is_active:
            is_untracked = fill_boxes(self.ignored, tracked_boxes) == 0
            self.background[is_untracked] = np.median(self.first_images, 0)[is_untracked]
