"""Visits of tracked objects: when one starts, what it records, and when it ends."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from dualview.arrays import Box
from dualview.inference.prediction import Postprocessor, Prediction
from dualview.results import Sighting, Visit
from dualview.streaming.sources import SourceFrame
from dualview.streaming.tracking.config import TrackingConfig
from dualview.streaming.tracking.tracked_object import TrackedObject
from dualview.streaming.tracking.tracker import ObjectTracker
from dualview.streaming.tracking.visits import SnapshotQuality, VisitBuilder


class Observation(NamedTuple):
    """The arguments of `VisitBuilder.add_observation`."""

    frame: SourceFrame
    prediction: Prediction
    box: Box
    quality: SnapshotQuality


class ObjectVisits:
    """The open visits of one source's objects."""

    def __init__(
        self, visit_ids: Iterator[int], postprocessor: Postprocessor, config: TrackingConfig
    ) -> None:
        self.visit_ids = visit_ids
        self.postprocessor = postprocessor
        self.config = config
        self.builders: dict[TrackedObject, VisitBuilder] = {}
        # Of objects with one marginal prediction, in case they leave before a second one.
        self.tentative_observations: dict[TrackedObject, Observation] = {}

    def observe_objects(
        self, tracker: ObjectTracker, frame: SourceFrame
    ) -> list[tuple[Sighting, Prediction]]:
        """Start or extend the visit of each reportable object, largest first.

        Returns:
            The sighting of each such object, with the prediction that labelled it.
        """
        sightings = []
        objects = tracker.get_visible_objects()
        for obj in sorted(objects, key=lambda obj: -obj.track.region.pixel_count):
            if obj.mean_prediction is None or (obj.has_left_anchor and obj.state.is_latest_ood):
                continue
            obj.record_observation(tracker.time)
            observation = self._build_observation(tracker, frame, obj)
            if obj.is_reported or self._is_reportable(tracker, obj):
                sighting = self._ensure_builder(obj).add_observation(*observation)
                sightings.append((sighting, replace(observation.prediction, crop=observation.box)))
            elif obj.is_plausible and not tracker.closed_set:
                self.tentative_observations[obj] = observation._replace(
                    prediction=obj.mean_prediction
                )
        return sightings

    def adopt_visit(self, obj: TrackedObject, builder: VisitBuilder) -> None:
        """Continue the visit of `builder`, which the whole frame started, as that of `obj`."""
        obj.is_reported = True
        builder.discard_snapshot()
        self.builders[obj] = builder

    def pop_updates(self, tracker: ObjectTracker) -> list[Visit]:
        """Return the visits whose objects `tracker` has removed, then those with a new label."""
        remaining = {*tracker.objects, *tracker.detached_objects}
        updates = self._finish_visits(remaining)
        return updates + [
            visit for builder in self.builders.values() for visit in builder.pop_updates()
        ]

    def finish(self) -> list[Visit]:
        """End and return all open visits."""
        return self._finish_visits(set())

    def _finish_visits(self, remaining: set[TrackedObject]) -> list[Visit]:
        for obj, observation in list(self.tentative_observations.items()):
            if obj.is_plausible and not obj.is_reported and obj not in remaining:
                self._ensure_builder(obj).add_observation(*observation)
            if obj.is_reported or not obj.is_plausible:
                del self.tentative_observations[obj]
        visits = []
        for obj in [obj for obj in self.builders if obj not in remaining]:
            obj.is_reported = False
            visits += self.builders.pop(obj).finish(obj.get_unverified_seconds())
        return visits

    def _ensure_builder(self, obj: TrackedObject) -> VisitBuilder:
        if obj not in self.builders:
            obj.is_reported = True
            self.builders[obj] = VisitBuilder(
                self.visit_ids, obj.track.first_seen_at, self.postprocessor, self.config
            )
        return self.builders[obj]

    def _is_reportable(self, tracker: ObjectTracker, obj: TrackedObject) -> bool:
        if tracker.closed_set:  # every crop is in distribution, so its label is no evidence
            is_slow_source = (
                tracker.frame_interval_seconds >= self.config.slow_source_interval_seconds
            )
            is_only_chance = is_slow_source and tracker.is_salient(obj) and obj.is_distinct
            is_ghost = tracker.motion.detector.is_ghost(obj.track.box)
            return not is_ghost and (is_only_chance or obj.is_persistent(tracker.is_salient(obj)))
        if not obj.state.is_confirmed:
            is_examined = obj.counts.total >= self.config.ood_confirmation_count
            return is_examined and obj.is_persistent(tracker.is_salient(obj))
        # A moving camera is searched in every frame, so some search will succeed by chance.
        age_seconds = tracker.time - obj.track.first_seen_at
        is_lasting = obj.counts.averaged > 1 and age_seconds >= self.config.min_frame_label_seconds
        return is_lasting or not tracker.motion.is_camera_moving

    def _build_observation(
        self, tracker: ObjectTracker, frame: SourceFrame, obj: TrackedObject
    ) -> Observation:
        prediction, track = obj.mean_prediction, obj.track
        assert prediction is not None
        if not obj.state.is_confirmed:
            prediction = replace(prediction, distance=self.config.suppressed_distance)
        is_clear = track.is_stationary and not tracker.motion.downscaler.is_at_border(track.box)
        quality = SnapshotQuality(is_clear, track.region.pixel_count)
        if obj.is_in_doubt:  # the crop would be filed under a label that it may not show
            quality = SnapshotQuality(False, 0)
        return Observation(frame, prediction, tracker.get_source_box(obj), quality)
