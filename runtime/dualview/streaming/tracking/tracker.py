"""Object tracking for one source. Times are in seconds."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from dualview.arrays import Box
from dualview.imaging.boxes import compute_area
from dualview.inference.prediction import Prediction
from dualview.streaming.motion.config import MotionConfig
from dualview.streaming.motion.global_change import is_color_unreliable
from dualview.streaming.motion.monitor import MotionMonitor, ViewState
from dualview.streaming.motion.regions import MotionRegion
from dualview.streaming.sources import SourceFrame
from dualview.streaming.tracking import identity
from dualview.streaming.tracking.appearance import Anchor
from dualview.streaming.tracking.association import associate_regions
from dualview.streaming.tracking.clutter import ClutterModel
from dualview.streaming.tracking.config import TrackingConfig
from dualview.streaming.tracking.search_schedule import SearchSchedule
from dualview.streaming.tracking.track import Track
from dualview.streaming.tracking.track_state import TrackState
from dualview.streaming.tracking.tracked_object import TrackedObject


class ObjectTracker:
    """Maintain the tracked objects of a source, from its motion and from predictions.

    For each frame, call `update_tracks` (except for the first), then add the predictions, then
    call `remove_expired_objects`.

    A *ghost* is the foreground region that appears where something in the background model has
    left. An *anchored* object was found by a search: it is part of the background model, and is
    tracked at a fixed box. A *detached* object has lost its track, and awaits re-identification.

    Args:
        frame: The first frame, which initialises the background.
        closed_set: Whether out-of-distribution (OOD) detection is off, so that no prediction can
            show a region to be empty.
        motion_config: Parameters of motion detection.
        config: Parameters of tracking.
    """

    def __init__(
        self,
        frame: SourceFrame,
        closed_set: bool,
        motion_config: MotionConfig,
        config: TrackingConfig,
    ) -> None:
        self.closed_set = closed_set
        self.config = config
        self.motion = MotionMonitor(frame, motion_config)
        self.clutter = ClutterModel(config)
        self.search_schedule = SearchSchedule(self.time, config)
        self.view_state = ViewState.REPLACED
        self.frame_interval_seconds = 0.0
        self.objects: list[TrackedObject] = []
        self.detached_objects: list[TrackedObject] = []

    @property
    def time(self) -> float:
        return self.motion.time

    def update_tracks(self, frame: SourceFrame) -> None:
        """Detect motion in the next frame, and update and create tracks."""
        self.frame_interval_seconds = frame.monotonic_time - self.time
        verified_boxes = [
            obj.track.box
            for obj in self.objects
            if not obj.track.anchor and (obj.is_reported or obj.track.steady_count)
        ]
        self.view_state, regions = self.motion.detect_motion(
            frame, [obj.track.box for obj in self.objects], verified_boxes
        )
        if self.view_state is not ViewState.STABLE:
            self.search_schedule.record_change(self.time)
        if self.view_state is ViewState.REPLACED:
            for obj in list(self.objects):
                self._detach_object(obj)
        elif self.view_state is not ViewState.UNSTABLE:
            if self.view_state is ViewState.RELIT:
                self._relight_anchors()
            self._update_objects(regions)
            # Clutter would otherwise keep much of the background from being learnt.
            held_objects = [obj for obj in self.objects if obj.is_reported or self.is_visible(obj)]
            self.motion.update_background([obj.track.box for obj in held_objects])
            if self.view_state is ViewState.RELIT:
                for obj in self.get_visible_objects():
                    obj.record_new_illumination()

    def select_objects_to_classify(self) -> list[TrackedObject]:
        """Return the objects to classify in this frame: least recently classified, then largest."""
        due_objects = [
            obj
            for obj in self.get_visible_objects()
            if obj.needs_inference(
                self.time,
                self.frame_interval_seconds,
                self.is_salient(obj),
                self.motion.downscaler.is_at_border(obj.track.box),
            )
        ]
        due_objects.sort(key=lambda obj: (obj.last_inference_at, -obj.track.region.pixel_count))
        return due_objects[: self.config.max_objects_per_frame]

    def claim_search(self, try_acquire: Callable[[], bool]) -> bool:
        """Return whether to search the current frame, and if so consider the search done.

        If `try_acquire` returns False, the search stays due.
        """
        is_due = self.view_state is ViewState.STABLE and self.time >= self.search_schedule.due_at
        if not (is_due or self.view_state is ViewState.REPLACED):
            return False
        downscaler = self.motion.downscaler
        is_needed = self.motion.may_hide_object((0, 0, downscaler.width, downscaler.height))
        if is_needed and not try_acquire():
            return False
        self.search_schedule.record_search(self.time)
        return is_needed

    def is_idle(self) -> bool:
        """Return whether the view is stable, and every object is clutter or at rest."""
        return self.view_state is not ViewState.UNSTABLE and all(
            self._is_at_rest(obj)
            for obj in self.objects
            if obj.is_reported or obj.track.steady_count or self.is_salient(obj)
        )

    def add_predictions(self, predictions: dict[TrackedObject, Prediction]) -> None:
        """Record the current frame's predictions, and split or join tracks accordingly."""
        if not predictions:
            return
        is_degraded = is_color_unreliable(self.motion.image, self.motion.config)
        # Reported objects come first, because one that has left may be continued by a new track.
        for obj in sorted(predictions, key=lambda obj: not obj.is_reported):
            prediction = predictions[obj]
            if obj not in self.objects:
                continue
            if identity.is_replaced(obj, prediction, not (is_degraded or self.closed_set)):
                self._detach_object(obj)
                target = self._add_object(obj.track.region, obj.track.anchor)
            elif prediction.in_distribution and not obj.is_reported:
                target = self._resolve_identity(obj, prediction)
                if target is not obj:
                    obj.is_duplicate = True
            else:
                target = obj
            target.add_prediction(prediction, self.time, is_degraded)

    def add_found_objects(self, predictions: Sequence[Prediction]) -> None:
        """Anchor the objects that a search of the current frame found."""
        found = {}
        start_time = max(
            self.search_schedule.changing_since, self.time - self.config.max_recovery_seconds
        )
        for prediction in predictions:
            box = self.motion.downscaler.map_from_source(prediction.crop or prediction.roi)
            if not self.motion.may_hide_object(box):
                continue  # scenery that resembles a class in the new illumination
            # There is no difference from the background, so its colour and energy are zero.
            region = MotionRegion(box, compute_area(box), np.zeros(3, np.float32), 0)
            if not self._reserve_capacity(region):
                continue
            obj = self._add_object(region, Anchor(self.motion.image, box))
            if not self.motion.has_camera_shifted:
                obj.track.first_seen_at = start_time
            found[obj] = replace(prediction, objects=())
        self.add_predictions(found)

    def remove_expired_objects(self) -> None:
        """Remove the objects that have been missing for longer than their timeout."""
        config = self.config
        is_unstable = self.view_state is ViewState.UNSTABLE
        timeout_seconds = (
            config.max_recovery_seconds if is_unstable else config.track_timeout_seconds
        )
        self.detached_objects = [
            obj
            for obj in self.detached_objects
            if self.time - obj.last_observed_at <= timeout_seconds
        ]
        for obj in list(self.objects):
            is_established = obj.is_reported or obj.track.steady_count or obj.counts.averaged
            missing_seconds = self.time - obj.track.last_seen_at
            if missing_seconds > (timeout_seconds if is_established else config.max_jump_seconds):
                self.objects.remove(obj)
                if not obj.is_reported and not obj.counts.averaged:
                    self.clutter.add_sample(self.time, obj.track.peak_pixel_count)
        self.clutter.update_threshold(self.time)

    def merge_into_background(self, obj: TrackedObject) -> None:
        """Stop tracking `obj`, and copy its pixels into the background."""
        self.motion.merge_into_background(obj.track.box)
        self._detach_object(obj)

    def is_visible(self, obj: TrackedObject) -> bool:
        return obj.track.last_seen_at == self.time

    def is_salient(self, obj: TrackedObject) -> bool:
        return self.clutter.is_salient(obj.track.region)

    def get_visible_objects(self) -> list[TrackedObject]:
        """Return the objects that were matched in the current frame."""
        return list(filter(self.is_visible, self.objects))

    def get_source_box(self, obj: TrackedObject) -> Box:
        return self.motion.downscaler.map_to_source(obj.track.box)

    def _is_at_rest(self, obj: TrackedObject) -> bool:
        rest_seconds = self.time - obj.track.last_moved_at
        is_resting = obj.state.is_settled and rest_seconds >= self.config.min_rest_seconds
        return is_resting and self.is_visible(obj)

    def _add_object(self, region: MotionRegion, anchor: Anchor | None = None) -> TrackedObject:
        track = Track(region, self.motion.image, self.time, self.config, anchor)
        self.objects.append(TrackedObject(track, self.config))
        return self.objects[-1]

    def _detach_object(self, obj: TrackedObject) -> None:
        self.objects.remove(obj)
        if self._is_identifiable(obj):
            self.detached_objects.append(obj)

    def _is_identifiable(self, obj: TrackedObject) -> bool:
        is_recognized = obj.state.is_confirmed or obj.is_plausible
        return is_recognized and (obj.is_reported or not self.closed_set)

    def _resolve_identity(self, new: TrackedObject, prediction: Prediction) -> TrackedObject:
        """Return the object that `prediction` belongs to: `new`, or an earlier one.

        In the second case, `new` is removed.
        """
        others = [obj for obj in self.objects if obj is not new]
        present = [obj for obj in others if self.is_visible(obj) and not obj.may_have_left]
        for obj in present:
            is_established = obj.is_reported or obj.state.is_confirmed or obj.track.steady_count
            if is_established and identity.is_part_of(new, prediction, obj):
                self.objects.remove(new)
                if obj.track.anchor and not new.track.anchor:
                    obj.track.anchor.include_box(self.motion.image, new.track.box)
                return obj
        missing = [obj for obj in others if obj not in present and self._is_identifiable(obj)]
        earlier = identity.find_missing_object(
            missing + self.detached_objects, prediction, self.time, self.config
        )
        if earlier is None:
            return new
        if earlier in self.objects:
            if self.is_visible(earlier) and (earlier.track.anchor or earlier.state.is_latest_ood):
                self.motion.merge_into_background(earlier.track.box)
            self.objects.remove(earlier)
        else:
            self.detached_objects.remove(earlier)
        new.track.first_seen_at = earlier.track.first_seen_at
        earlier.track = new.track
        self.objects[self.objects.index(new)] = earlier
        return earlier

    def _relight_anchors(self) -> None:
        for obj in self.objects:
            if anchor := obj.track.anchor:
                anchor.match_template(self.motion.image, ignore_color=True)
                if anchor.similarity >= self.config.min_appearance_similarity:
                    anchor.update_template(self.motion.image)

    def _update_objects(self, regions: Sequence[MotionRegion]) -> None:
        image, detector = self.motion.image, self.motion.detector
        self.clutter.has_precipitation = detector.transients.is_active
        new_regions = associate_regions(
            [obj.track for obj in self.objects],
            regions,
            image,
            self.time,
            self.frame_interval_seconds,
            self.clutter,
            self.config,
        )
        for obj in list(self.objects):
            track = obj.track
            if not self.is_visible(obj) and obj.is_reported:
                # The region may have been discarded along with a beam of light that covers it.
                is_foreground = (
                    2 * detector.count_foreground_pixels(track.box) > track.region.pixel_count
                )
                if is_foreground and obj.has_same_appearance(image):
                    track.update_region(track.region, image, self.time)
            if not self.is_visible(obj):
                continue
            if track.anchor:
                obj.check_anchor(self._has_anchor_changed(track.anchor), self.time)
            elif not (obj.counts.averaged or obj.is_reported or self.clutter.is_distinct(track)):
                track.first_seen_at = self.time  # its earlier matches may have been raindrops
            if self._is_background(obj):
                self.merge_into_background(obj)
        for region in sorted(new_regions, key=lambda region: -region.pixel_count):
            if self._reserve_capacity(region):
                self._add_object(region)

    def _has_anchor_changed(self, anchor: Anchor) -> bool:
        config, detector = self.config, self.motion.detector
        # Scenery with more contrast than the object can dominate the template.
        foreground_fraction = detector.count_foreground_pixels(anchor.box) / compute_area(
            anchor.box
        )
        return (
            anchor.similarity < config.min_anchored_similarity
            or foreground_fraction > config.max_anchored_foreground_fraction
            or detector.is_ghost(anchor.box)
        )

    def _reserve_capacity(self, region: MotionRegion) -> bool:
        """Return whether `region` may be tracked, evicting a smaller unreported track if needed."""
        if len(self.objects) < self.config.max_object_count:
            return True

        def get_priority(obj: TrackedObject) -> int:
            return obj.track.region.pixel_count if self.is_visible(obj) else 0

        unreported = [obj for obj in self.objects if not obj.is_reported]
        smallest = min(unreported, key=get_priority, default=None)
        if smallest is None or get_priority(smallest) >= region.pixel_count:
            return False
        self.objects.remove(smallest)
        self.clutter.add_sample(self.time, smallest.track.peak_pixel_count)
        return True

    def _is_relit_scenery(self, obj: TrackedObject) -> bool:
        """Return whether `obj`, about to be reported, appeared in place and added no edges."""
        track = obj.track
        return (
            not (obj.is_reported or track.anchor)
            and track.path_length < track.box_length
            and obj.is_persistent(self.is_salient(obj))
            and not self.motion.has_new_structure(
                self.motion.detector.compensated_background, track.box
            )
        )

    def _is_background(self, obj: TrackedObject) -> bool:
        """Return whether the visible `obj` should be merged into the background.

        That is a ghost, the faint region that an object left behind, or a permanent change to the
        scene. Only a stationary object that the network does not recognise can be one.
        """
        track, config = obj.track, self.config
        if not ((obj.state.is_latest_ood or self.closed_set) and track.is_stationary):
            return False
        if track.anchor and (obj.has_left_anchor or not obj.state.is_confirmed):
            return obj.state.is_settled
        # Raindrops in front of an object may have made up half of its energy.
        has_faded = obj.has_faded and not (self.clutter.has_precipitation and obj.is_distinct)
        if (
            (not track.anchor and self.motion.detector.is_ghost(track.box))
            or (has_faded and obj.state.is_settled)
            or obj.has_label_expired(self.time)
            or self._is_relit_scenery(obj)
        ):
            return True
        timeout_seconds = config.idle_timeout_seconds
        if obj.has_low_energy and not track.anchor:
            timeout_seconds = config.low_energy_idle_timeout_seconds
        elif (
            compute_area(track.box) > config.large_object_fraction * self.motion.detector.mask.size
        ):
            timeout_seconds = config.large_idle_timeout_seconds
        recognized_at = -math.inf if self.closed_set else obj.last_recognized_at
        idle_seconds = self.time - max(track.last_moved_at, recognized_at)
        return idle_seconds > timeout_seconds and obj.state is not TrackState.SUSPECTED_LOST
