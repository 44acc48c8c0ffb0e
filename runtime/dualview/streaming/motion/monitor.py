"""Motion detection for one source, with stabilisation and recovery from global changes."""

import math
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

import cv2
import numpy as np

from dualview.arrays import Box, Floats
from dualview.streaming.motion import global_change
from dualview.streaming.motion.alignment import (
    NO_SHIFT,
    Alignment,
    Shift,
    estimate_alignment,
    remove_shift,
)
from dualview.streaming.motion.cache import MotionCache
from dualview.streaming.motion.config import MotionConfig
from dualview.streaming.motion.detector import MotionDetector
from dualview.streaming.motion.downscaler import FrameDownscaler
from dualview.streaming.motion.image_ops import box_to_slices, fill_boxes
from dualview.streaming.motion.regions import MotionRegion
from dualview.streaming.sources import SourceFrame


class ViewState(Enum):
    """How a frame relates to the background model."""

    STABLE = auto()
    RELIT = auto()  # the same view under other illumination: the background was relearnt
    UNSTABLE = auto()  # the view is still changing, so no motion can be detected
    REPLACED = auto()  # the view has settled on something else: boxes no longer apply


class Detection(NamedTuple):
    state: ViewState
    regions: Sequence[MotionRegion] = ()


class MotionMonitor:
    """Turns a source's frames into motion regions, in the coordinates of its background.

    For each frame after the first, call `detect_motion` and then `update_background`. Times are
    in seconds.

    Attributes:
        image: The latest frame, downscaled and aligned with the background.
        previous_background: The last established background before the latest global change, if
            it shows the same view.
    """

    def __init__(self, frame: SourceFrame, config: MotionConfig) -> None:
        self.config = config
        self.downscaler = FrameDownscaler(frame, config)
        self.raw_image = self.image = self.downscaler.downscale_frame(frame)
        self.time = frame.monotonic_time
        self.unstable_since: float | None = None
        self.last_changed_at = self.time
        self.has_camera_shifted = False  # since the view became unstable
        self.previous_background: Floats | None = None
        self.cache: MotionCache | None = None
        self.pending_update_seconds: float | None = None  # for `update_background`
        self._replace_detector(MotionDetector(self.image, self.downscaler.ignored, config))

    @property
    def is_camera_moving(self) -> bool:
        """Whether the view is unstable because of more than a brief flash or blackout."""
        return self.unstable_since is not None and (
            self.has_camera_shifted or self.time - self.unstable_since > self.config.settle_seconds
        )

    def detect_motion(
        self, frame: SourceFrame, tracked_boxes: Sequence[Box], verified_boxes: Sequence[Box]
    ) -> Detection:
        """Process the next frame.

        Args:
            frame: The frame, at any resolution.
            tracked_boxes: The boxes of all tracked objects.
            verified_boxes: Those that stay in the foreground if the background is relearnt.
        """
        previous_raw_image = self.raw_image
        self.raw_image = self.downscaler.downscale_frame(frame)
        self.time = frame.monotonic_time
        self.pending_update_seconds = None
        if self.unstable_since is not None:
            if self._is_still_changing(previous_raw_image):
                self.image = self.raw_image
                return Detection(ViewState.UNSTABLE)
            self.unstable_since = None
            if self._align_with_last_stable_frame():
                return self._relearn_background(verified_boxes)
            self.downscaler.shift = NO_SHIFT
            self.image = self.raw_image
            self.previous_background = None
            self._replace_detector(MotionDetector(self.image, self.downscaler.ignored, self.config))
            return Detection(ViewState.REPLACED)
        if self.cache and self.cache.is_valid(self.raw_image, self.time):
            self._apply_shift(self.downscaler.shift)
            self.detector.image = self.image
            return Detection(ViewState.STABLE, self.cache.regions)

        previous_shift = self.downscaler.shift
        self._apply_shift(self._align(self.detector.compensated_background, tracked_boxes).shift)
        regions = self._detect_regions(tracked_boxes)
        has_shifted = math.dist(previous_shift, self.downscaler.shift) > 0.5
        if not self._is_global_change(tracked_boxes, has_shifted):
            self.stable_image = self.image
            return Detection(ViewState.STABLE, regions)
        self.pending_update_seconds = None
        if not has_shifted and self._align_with_last_stable_frame():
            return self._relearn_background(verified_boxes)
        self.unstable_since = self.last_changed_at = self.time
        self.has_camera_shifted = False
        self._is_still_changing(previous_raw_image)
        return Detection(ViewState.UNSTABLE)

    def update_background(self, tracked_boxes: Sequence[Box]) -> None:
        """Learn the frame outside `tracked_boxes`, unless its detection was reused or invalid."""
        if (elapsed_seconds := self.pending_update_seconds) is not None:
            self.detector.update_background(elapsed_seconds, tracked_boxes)
            weight = 1 - math.exp(-elapsed_seconds / self.config.settle_seconds)
            cv2.accumulateWeighted(self.image, self.recent_image, weight)

    def may_hide_object(self, box: Box) -> bool:
        """Return whether relearning the background may have absorbed a new object in `box`."""
        if self.previous_background is None or self.unstable_since is not None:
            return True
        return self.has_new_structure(self.previous_background, box)

    def has_new_structure(self, background: Floats, box: Box) -> bool:
        """Return whether the frame has edges in `box` that no relighting of `background` has."""
        new_structure = global_change.find_new_structure(background, self.image)
        return cv2.countNonZero(new_structure[box_to_slices(box)]) >= self.config.min_region_pixels

    def merge_into_background(self, box: Box) -> None:
        self.detector.merge_into_background(box)
        self.cache = None

    def _replace_detector(self, detector: MotionDetector) -> None:
        self.detector = detector
        self.cache = None
        self.learnt_at = self.last_detection_at = self.time
        self.pending_update_seconds = None
        self.stable_image = self.image  # the last frame that the background explained
        self.recent_image = self.image.copy()  # a moving average with no illumination compensation

    def _align(self, reference: Floats, excluded_boxes: Sequence[Box] = ()) -> Alignment:
        excluded = fill_boxes(self.downscaler.ignored, excluded_boxes)
        shift = self.downscaler.shift
        return estimate_alignment(reference, self.raw_image, excluded, shift, self.config)

    def _apply_shift(self, shift: Shift) -> None:
        self.downscaler.shift = shift
        self.image, self.detector.ignored = remove_shift(
            self.raw_image, self.downscaler.ignored, shift
        )

    def _align_with_last_stable_frame(self) -> bool:
        """Return whether the frame shows the same view, and if so remove its shift."""
        shift, correlation = self._align(self.stable_image)
        is_same_view = correlation >= self.config.min_alignment_correlation
        if is_same_view:
            self._apply_shift(shift)
        return is_same_view

    def _detect_regions(self, tracked_boxes: Sequence[Box]) -> list[MotionRegion]:
        elapsed_seconds = self.pending_update_seconds = self.time - self.last_detection_at
        self.last_detection_at = self.time
        regions = self.detector.detect_regions(self.image, elapsed_seconds, tracked_boxes)
        self.cache = MotionCache(
            self.config, self.raw_image, self.time, self.detector.threshold, regions
        )
        if self.detector.transients.is_active:  # the filter needs consecutive frames
            self.cache = None
        return regions

    def _is_global_change(self, tracked_boxes: Sequence[Box], has_shifted: bool) -> bool:
        """Return whether the background no longer explains the frame.

        A large object changes only the pixels that it covers, and an exposure step that is
        compensated leaves no foreground, so neither counts.
        """
        config, detector = self.config, self.detector
        monitored_count = detector.ignored.size - cv2.countNonZero(detector.ignored)
        if cv2.countNonZero(detector.raw_mask) > config.scene_cut_fraction * monitored_count:
            return True
        if global_change.has_color_mode_changed(self.image, self.recent_image, config):
            return True
        changed_fraction = global_change.compute_changed_fraction(
            self.image, self.recent_image, detector.ignored, config
        )
        is_widespread = changed_fraction > config.widespread_change_fraction
        if not (is_widespread or has_shifted):
            return False
        if is_widespread and self.time - self.learnt_at <= config.settle_seconds:
            return True  # the exposure is still adapting
        untracked = detector.raw_mask & ~fill_boxes(np.zeros_like(detector.ignored), tracked_boxes)
        min_spread = config.global_change_spread * monitored_count / untracked.size
        return global_change.compute_spread(untracked) >= min_spread

    def _is_still_changing(self, previous_raw_image: Floats) -> bool:
        """Compare an unstable view with its previous frame, and return whether it has to settle."""
        config, ignored = self.config, self.downscaler.ignored
        shift, _ = estimate_alignment(previous_raw_image, self.raw_image, ignored, NO_SHIFT, config)
        changed_fraction = global_change.compute_changed_fraction(
            previous_raw_image, self.raw_image, ignored, config
        )
        self.has_camera_shifted |= shift != NO_SHIFT
        if shift != NO_SHIFT or changed_fraction > config.widespread_change_fraction:
            self.last_changed_at = self.time
        return self.time - self.last_changed_at < config.settle_seconds

    def _relearn_background(self, verified_boxes: Sequence[Box]) -> Detection:
        if self.time - self.learnt_at > 2 * self.config.settle_seconds:
            self.previous_background = self.detector.background
        self._replace_detector(self.detector.create_relit_detector(self.image, verified_boxes))
        return Detection(ViewState.RELIT, self._detect_regions(verified_boxes))
