"""The predictions for one track, and the schedule of its inferences. Times are in seconds."""

import math

from dualview.arrays import Floats
from dualview.inference.prediction import Prediction, average_predictions
from dualview.streaming.tracking.appearance import compute_descriptor
from dualview.streaming.tracking.config import TrackingConfig
from dualview.streaming.tracking.track import Track
from dualview.streaming.tracking.track_state import PredictionCounts, TrackState, compute_next_state

TIME_TOLERANCE_SECONDS = 1e-3  # for the rounding of timestamps
UNCHANGED_SIMILARITY = 0.9
DAYLIGHT_LEVEL = 80
MIN_CONTRAST_FACTOR = 0.7


class TrackedObject:
    """A track with its classification.

    Args:
        track: The object's position and motion. Re-identification replaces it.
        config: Tuning parameters.

    Attributes:
        state: Changed only by `add_prediction`.
        mean_prediction: The mean of the in-distribution predictions, or None before the first
            prediction. Until the object is confirmed, an out-of-distribution (OOD) prediction
            replaces it.
        is_reported: Whether the object has an open visit.
        is_duplicate: Whether it turned out to be another object, which has replaced it.
        has_left_anchor: Whether the box of an anchored object no longer looks like it.
    """

    def __init__(self, track: Track, config: TrackingConfig) -> None:
        self.track = track
        self.config = config
        self.state = TrackState.TENTATIVE
        self.mean_prediction: Prediction | None = None
        self.is_mean_degraded = False  # whether it comes from frames without reliable colour
        self.counts = PredictionCounts()
        self.is_reported = False
        self.is_duplicate = False
        self.has_left_anchor = False
        self.backoff_seconds = config.initial_backoff_seconds
        self.last_inference_at = self.last_recognized_at = -math.inf
        self.last_observed_at = self.last_verified_at = track.last_seen_at
        self.reference_pixel_count = 0  # at the last inference
        self.reference_descriptor = track.descriptor  # at the last inference
        self.reference_energy = 0.0  # at the last in-distribution prediction
        self.recognized_descriptor = track.descriptor  # at the last in-distribution prediction

    @property
    def context_scale(self) -> float:
        """The factor by which to expand the box for the next inference."""
        scales = self.config.context_scales
        return scales[self.counts.total % len(scales)]

    @property
    def has_low_energy(self) -> bool:
        return self.track.region.energy < self.config.min_object_energy

    @property
    def is_distinct(self) -> bool:
        """Whether the region is neither faint nor, like a codec's trail, flat and motionless."""
        track = self.track
        # At night, objects have less contrast too.
        brightness = float(track.region.mean_color.max())
        factor = min(max(brightness / DAYLIGHT_LEVEL, MIN_CONTRAST_FACTOR), 1)
        min_energy = factor * self.config.artifact_contrast_levels * track.region.pixel_count
        is_artifact = track.region.energy < min_energy and track.path_length < track.box_length
        return not (self.has_low_energy or is_artifact)

    @property
    def has_faded(self) -> bool:
        """Whether the energy has dropped so far that only an illumination residue may remain."""
        return self.track.region.energy < self.config.faded_energy_fraction * self.reference_energy

    @property
    def is_plausible(self) -> bool:
        """Whether the object has only one prediction, which is marginally in distribution."""
        if self.state is not TrackState.TENTATIVE or self.counts.total != 1 or self.is_duplicate:
            return False
        assert self.mean_prediction is not None
        is_confident = (
            self.mean_prediction.probabilities[0] >= self.config.min_frame_label_confidence
        )
        return self.is_distinct and (is_confident or not self.is_mean_degraded)

    @property
    def may_have_left(self) -> bool:
        """Whether the track may cover only what the object left behind."""
        is_other_region = self.track.is_discontinuous and self.state.is_latest_ood
        return self.has_left_anchor or self.has_faded or is_other_region

    @property
    def is_in_doubt(self) -> bool:
        """Whether the box may no longer contain the object that was recognised."""
        return self.state.is_confirmed and (
            self.state.is_latest_ood or self.has_left_anchor or self.track.is_discontinuous
        )

    def is_persistent(self, is_salient: bool) -> bool:
        """Return whether the track alone shows a real object, and not rain, snow or an insect."""
        track, config = self.track, self.config
        if not self.is_distinct:
            return False
        is_crossing = (
            is_salient
            and track.region.pixel_count >= config.min_crossing_pixels
            and track.path_length > config.crossing_path_ratio * track.box_length
            and track.frame_count > config.min_steady_match_count
        )
        if is_crossing and track.coherent_seconds >= config.min_crossing_ood_seconds:
            return True
        factor = 1 if is_salient else config.clutter_persistence_factor
        return (
            track.steady_seconds + TIME_TOLERANCE_SECONDS >= factor * config.min_ood_seconds
            and track.steady_count >= factor * config.min_steady_match_count
        )

    def has_same_appearance(self, image: Floats) -> bool:
        """Return whether the box looks in `image` as it did when the track was last matched."""
        descriptor = compute_descriptor(image, self.track.box, self.config.appearance_side_pixels)
        return float(descriptor @ self.track.descriptor) >= self.config.min_anchored_similarity

    def has_label_expired(self, time: float) -> bool:
        """Return whether neither a prediction nor its appearance has verified it for too long."""
        is_overdue = time - self.last_verified_at > self.config.lost_timeout_seconds
        return is_overdue and self.state is TrackState.LOST

    def get_unverified_seconds(self) -> float:
        """Return for how long the observations may have been of what the object left behind."""
        if not (self.state.is_confirmed and self.state.is_latest_ood):
            return 0
        return max(0, self.last_observed_at - max(self.last_verified_at, self.track.last_moved_at))

    def record_observation(self, time: float) -> None:
        """Note that the object is visible at `time`, and whether it is verifiably itself."""
        self.last_observed_at = time
        if self.track.anchor:
            is_verified = not self.has_left_anchor
        else:
            similarity = float(self.track.descriptor @ self.recognized_descriptor)
            is_verified = similarity >= self.config.min_appearance_similarity
        if is_verified:
            self.last_verified_at = time

    def check_anchor(self, has_anchor_changed: bool, time: float) -> None:
        """Set `has_left_anchor`, unless a recent prediction recognised the current appearance."""
        similarity = float(self.track.descriptor @ self.recognized_descriptor)
        is_recent = time - self.last_inference_at < self.backoff_seconds
        is_verified = (
            similarity >= UNCHANGED_SIMILARITY and is_recent and not self.state.is_latest_ood
        )
        self.has_left_anchor = has_anchor_changed and not is_verified

    def record_new_illumination(self) -> None:
        """Take the current appearance as the reference: a global change has invalidated it."""
        self.recognized_descriptor = self.track.descriptor
        self.reference_energy = min(self.reference_energy, self.track.region.energy)
        self.track.is_discontinuous = False
        if self.is_mean_degraded or not self.state.is_confirmed:
            self.last_inference_at = -math.inf  # the new light may give a better label

    def needs_inference(
        self, time: float, frame_interval_seconds: float, is_salient: bool, is_at_border: bool
    ) -> bool:
        """Return whether to classify the object in the current frame.

        An unsettled object is classified at a fixed interval. A settled one is reclassified with
        exponential backoff when it grows or changes, and otherwise at a long interval.

        Args:
            time: The frame's timestamp.
            frame_interval_seconds: Time since the previous frame.
            is_salient: Whether the object is clearly larger than the source's clutter.
            is_at_border: Whether it may be partly outside the frame.
        """
        track, config, state = self.track, self.config, self.state
        is_steady = track.steady_count >= config.min_steady_match_count and (
            track.steady_seconds + TIME_TOLERANCE_SECONDS >= config.inference_interval_seconds
        )
        if not (is_salient or is_steady or self.counts.averaged or self.is_reported):
            return False
        if not self.counts.total:
            # This frame may be the object's only one, as in a time-lapse.
            is_slow_source = frame_interval_seconds >= config.slow_source_interval_seconds
            return (
                track.is_stationary
                or track.frame_count >= config.first_inference_frame_count
                or (not self.has_low_energy and (is_slow_source or not is_at_border))
            )
        elapsed_seconds = time - self.last_inference_at + TIME_TOLERANCE_SECONDS
        if track.is_discontinuous and self.is_reported and not track.anchor:
            return True
        if not state.is_settled:
            return elapsed_seconds >= config.inference_interval_seconds
        is_fading = state is TrackState.CLASSIFIED and self.has_faded and track.is_stationary
        if is_fading or self.has_left_anchor:
            return elapsed_seconds >= config.inference_interval_seconds
        similarity = float(track.descriptor @ self.reference_descriptor)
        has_grown = track.region.pixel_count > config.area_growth_ratio * self.reference_pixel_count
        has_changed = similarity < config.min_appearance_similarity
        if has_grown or (has_changed and (track.is_stationary or state is TrackState.OOD)):
            return elapsed_seconds >= self.backoff_seconds
        return elapsed_seconds >= config.reclassification_interval_seconds

    def add_prediction(
        self, prediction: Prediction, time: float, is_degraded: bool = False
    ) -> None:
        """Record a `prediction` at `time`, and update the state.

        `is_degraded` marks a frame without reliable colour. Its predictions verify the object,
        but do not change a label that comes from other frames.
        """
        track = self.track
        if self.state.is_settled:
            self.backoff_seconds = min(2 * self.backoff_seconds, self.config.max_backoff_seconds)
        self.last_inference_at = time
        self.reference_pixel_count = track.region.pixel_count
        self.reference_descriptor = track.descriptor
        self.counts.total += 1
        if prediction.in_distribution:
            self.last_verified_at = self.last_recognized_at = time
            self.recognized_descriptor = track.descriptor
            self.reference_energy = 0 if track.anchor else track.region.energy
            track.is_discontinuous = self.has_left_anchor = False
            self._average_prediction(prediction, is_degraded)
        else:
            self.counts.consecutive_ood += 1
            if not self.state.is_confirmed:
                self.mean_prediction = prediction
                self.counts.averaged = 0
                self.reference_energy = 0
        assert self.mean_prediction is not None
        self.state = compute_next_state(
            self.state, prediction, self.counts, self.mean_prediction.probabilities[0], self.config
        )

    def _average_prediction(self, prediction: Prediction, is_degraded: bool) -> None:
        counts = self.counts
        counts.consecutive_ood = 0
        if self.is_mean_degraded and not is_degraded and self.state.is_confirmed:
            counts.averaged = 0
        if self.mean_prediction is None or not counts.averaged:
            self.mean_prediction = prediction
            self.is_mean_degraded = is_degraded
        elif self.is_mean_degraded or not is_degraded:
            weight = min(counts.averaged, self.config.prediction_window_count)
            self.mean_prediction = average_predictions(
                self.mean_prediction, prediction, weight / (weight + 1)
            )
        counts.averaged += 1
