"""The position and motion of one object. Boxes are in downscaled pixels, times in seconds."""

import math

import numpy as np

from dualview.arrays import Box, Floats
from dualview.imaging.boxes import (
    compute_area,
    compute_center,
    compute_enclosing_box,
    compute_iou,
    get_box_size,
)
from dualview.streaming.motion.regions import MotionRegion
from dualview.streaming.tracking.appearance import Anchor, compute_descriptor
from dualview.streaming.tracking.config import TrackingConfig

VELOCITY_TIME_CONSTANT_SECONDS = 0.15  # averages out the box's jitter at a high frame rate
SAME_BOX_IOU = 0.7


class Track:
    """A motion region followed across frames, with a constant-velocity motion model.

    A match is *coherent* if the box overlaps the previous one and looks the same, and *steady* if
    the object is also slow. Rain, snow and insects are rarely steady, whatever they are matched to.

    Args:
        region: The first detection.
        image: The downscaled frame of that detection.
        time: Its timestamp.
        config: Tuning parameters.
        anchor: Set for an object that is part of the background model. An anchored track always
            covers the anchor's box.

    Attributes:
        is_discontinuous: Whether the latest match may be a different object.
        steady_seconds: The duration of the steady matches. Any other match halves it.
        steady_count: The same, as a number of matches.
        coherent_seconds: The same, for the coherent matches.
    """

    def __init__(
        self,
        region: MotionRegion,
        image: Floats,
        time: float,
        config: TrackingConfig,
        anchor: Anchor | None = None,
    ) -> None:
        self.config = config
        self.region = region
        self.anchor = anchor
        self.descriptor = compute_descriptor(image, region.box, config.appearance_side_pixels)
        self.first_seen_at = time
        self.last_seen_at = time
        self.last_moved_at = time
        self.rest_center = compute_center(region.box)  # at `last_moved_at`
        self.frame_count = 1
        self.displacement = 0.0, 0.0  # of the centre, between the last two matches
        self.velocity = np.zeros(2)  # smoothed, in object sizes per second
        self.peak_pixel_count = 0.0 if anchor else float(region.pixel_count)  # decaying maximum
        self.path_length = 0.0
        self.is_discontinuous = False
        self.steady_seconds = 0.0
        self.steady_count = 0
        self.coherent_seconds = 0.0

    @property
    def box(self) -> Box:
        return self.region.box

    @property
    def box_length(self) -> int:
        """The longer side of the box."""
        return max(get_box_size(self.region.box))

    @property
    def is_stationary(self) -> bool:
        return (
            self.frame_count > 1
            and math.hypot(*self.displacement)
            <= self.config.stationary_displacement_ratio * self.box_length
        )

    def predict_box(self) -> Box:
        """Return the box expected in the next frame."""
        shift_x, shift_y = map(round, self.displacement)
        x0, y0, x1, y1 = self.box
        return x0 + shift_x, y0 + shift_y, x1 + shift_x, y1 + shift_y

    def compute_match_score(self, region: MotionRegion) -> float:
        """Return the IoU of `region` with the current or the predicted box, whichever is higher."""
        if region.pixel_count < self.config.min_match_area_fraction * self.peak_pixel_count:
            return 0  # too small to be the object: probably something that it displaced
        is_clutter = not self.anchor and self.steady_seconds < self.config.min_ood_seconds
        if is_clutter and self.peak_pixel_count * self.config.max_growth_ratio < region.pixel_count:
            return 0  # an object that arrived where a raindrop was
        return max(compute_iou(self.box, region.box), compute_iou(self.predict_box(), region.box))

    def update_region(self, region: MotionRegion, image: Floats, time: float) -> None:
        """Move the track to the `region` that it matched in the downscaled `image` at `time`."""
        config = self.config
        elapsed_seconds = time - self.last_seen_at
        if self.anchor:
            region = region._replace(box=compute_enclosing_box(region.box, self.anchor.box))
            self.anchor.match_template(image)
        else:
            decay = math.exp(-elapsed_seconds / config.peak_area_time_constant_seconds)
            self.peak_pixel_count = max(self.peak_pixel_count * decay, region.pixel_count)
        center, previous_center = compute_center(region.box), compute_center(self.box)
        self.displacement = center[0] - previous_center[0], center[1] - previous_center[1]
        self.path_length += math.hypot(*self.displacement)
        self._update_velocity(region, elapsed_seconds)
        self._update_continuity(region, image, elapsed_seconds)
        self.region = region
        self.last_seen_at = time
        self.frame_count += 1
        if math.dist(center, self.rest_center) > config.rest_radius_ratio * self.box_length:
            self.rest_center = center
            self.last_moved_at = time

    def _update_velocity(self, region: MotionRegion, elapsed_seconds: float) -> None:
        size = math.sqrt(compute_area(region.box))
        limit = 3 * self.config.max_steady_speed  # so that a landing is forgotten quickly
        velocity = np.clip(np.divide(self.displacement, size * elapsed_seconds), -limit, limit)
        weight = 1 - math.exp(-elapsed_seconds / VELOCITY_TIME_CONSTANT_SECONDS)
        self.velocity += max(weight, 1 / self.frame_count) * (velocity - self.velocity)

    def _update_continuity(
        self, region: MotionRegion, image: Floats, elapsed_seconds: float
    ) -> None:
        config = self.config
        descriptor = compute_descriptor(image, region.box, config.appearance_side_pixels)
        is_similar = float(descriptor @ self.descriptor) >= config.min_appearance_similarity
        self.descriptor = descriptor
        iou = compute_iou(self.box, region.box)
        is_overlapping = iou >= config.min_coherent_iou
        # Rain that falls in front of an object changes its appearance, but hardly its box.
        is_coherent = (is_similar and is_overlapping) or iou >= SAME_BOX_IOU
        if is_coherent:
            self.coherent_seconds += elapsed_seconds
        else:
            self.coherent_seconds /= 2
        if is_coherent and math.hypot(*self.velocity) <= config.max_steady_speed:
            self.steady_seconds += elapsed_seconds
            self.steady_count += 1
        else:
            self.steady_seconds /= 2
            self.steady_count //= 2
        color_change = float(np.abs(region.mean_color - self.region.mean_color).max())
        if self.anchor:
            self.is_discontinuous = self.anchor.similarity < config.min_anchored_similarity / 2
        elif elapsed_seconds >= config.slow_source_interval_seconds:
            has_new_color = color_change > config.max_jump_color_levels / 4
            self.is_discontinuous = not is_overlapping or (has_new_color and not is_similar)
        else:
            self.is_discontinuous = not is_similar and color_change > config.max_jump_color_levels
