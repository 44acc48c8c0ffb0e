"""The frame processor that classifies tracked objects and reports them as visits."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from dualview.imaging.boxes import compute_area, expand_box
from dualview.inference.decision import OOD_ESCALATION_THRESHOLD, OOD_THRESHOLD
from dualview.inference.prediction import Prediction, RoiRequest, SearchMode
from dualview.inference.search import MAX_TILE_ESCALATION_DISTANCE
from dualview.results import Result, Visit
from dualview.streaming.motion.change_detector import ReferenceFrame
from dualview.streaming.sources import SourceFrame
from dualview.streaming.tracking.frame_labels import FrameLabelTracker
from dualview.streaming.tracking.full_frame_cache import FullFrameCache
from dualview.streaming.tracking.object_visits import ObjectVisits
from dualview.streaming.tracking.search_limiter import SearchLimiter
from dualview.streaming.tracking.task import TaskSelector
from dualview.streaming.tracking.tracked_object import TrackedObject
from dualview.streaming.tracking.tracker import ObjectTracker

if TYPE_CHECKING:  # `processors` imports this package, for `TrackingConfig`
    from dualview.streaming.processors import ProcessorConfig


class TrackingProcessor:
    """A `FrameProcessor` that runs inference only where and when the frame has changed.

    Visits come either from tracked objects or, for a model that labels a scene (door open, door
    closed), from the full frame. `TaskSelector` decides which.

    Args:
        config: The stream's settings.
        visit_ids: Generator of visit IDs, shared by all sources of the stream.
        search_limiter: Postpones searches. None for a file, whose results must be deterministic.
    """

    tracker: ObjectTracker  # created from the first frame

    def __init__(
        self,
        config: "ProcessorConfig",
        visit_ids: Iterator[int],
        search_limiter: SearchLimiter | None = None,
    ) -> None:
        self.config = config
        self.search_limiter = search_limiter
        self.selector = TaskSelector(
            config.task, config.closed_set, len(config.spec.labels), config.tracking
        )
        self.full_frame = FullFrameCache(config.smooth, config.tracking)
        self.frame_labels = FrameLabelTracker(visit_ids, config.postprocessor, config.tracking)
        self.object_visits = ObjectVisits(visit_ids, config.postprocessor, config.tracking)
        self.due_objects: list[TrackedObject] = []
        self.frame_request: RoiRequest | None = None

    @property
    def is_scene_task(self) -> bool:
        return self.selector.task == "scene"

    def select_rois(self, frame: SourceFrame) -> list[RoiRequest]:
        """Update the tracks with `frame`, which needs a timestamp, and return the ROIs due."""
        config = self.config
        if self.full_frame.prediction is None:
            self.tracker = ObjectTracker(frame, config.closed_set, config.motion, config.tracking)
        else:
            self.tracker.update_tracks(frame)
        ignores_objects = not self.selector.needs_crops(self.full_frame.prediction)
        self.due_objects = [] if ignores_objects else self.tracker.select_objects_to_classify()
        self.frame_request = self._build_frame_request(frame, ignores_objects)
        requests = [self._build_object_request(frame, obj) for obj in self.due_objects]
        return [*requests, self.frame_request] if self.frame_request else requests

    def process_predictions(
        self, frame: SourceFrame, predictions: Sequence[Prediction]
    ) -> tuple[Result, list[Visit]]:
        """Return the frame's result, and the visits that gained a new label or ended in it."""
        tracker = self.tracker
        self._release_search()
        tracker.add_predictions(dict(zip(self.due_objects, predictions, strict=False)))
        if self.frame_request:
            self._process_frame_prediction(predictions[-1], predictions[:-1])
        tracker.remove_expired_objects()
        frame_prediction = self.full_frame.get_smoothed_prediction(tracker.time)
        if self.is_scene_task:
            self._merge_scene_changes()
            updates = self.object_visits.finish()
            updates += self.frame_labels.update_label(frame, frame_prediction)
            sightings = [self.frame_labels.sighting] if self.frame_labels.sighting else []
            primary = frame_prediction
        else:
            updates = self._end_scene_visit()
            observations = self.object_visits.observe_objects(tracker, frame)
            updates += self.object_visits.pop_updates(tracker)
            sightings = [sighting for sighting, _ in observations]
            primary = self._select_primary_prediction(
                frame_prediction, [prediction for _, prediction in observations]
            )
        if not primary.in_distribution and primary is frame_prediction:
            primary = replace(primary, crop=None)
        pass_count = sum(prediction.forward_pass_count for prediction in predictions)
        result = self.config.postprocessor.build_result(
            replace(primary, forward_pass_count=pass_count)
        )
        return replace(result, subjects=tuple(sightings)), updates

    def finish(self) -> list[Visit]:
        """End and return the open visits, when the source ends or goes offline."""
        self._release_search()
        return self.object_visits.finish() + self.frame_labels.finish()

    def get_idle_reference(self, frame: SourceFrame) -> ReferenceFrame | None:
        """Return the latest `frame` as a reference, or None if the next frames are needed."""
        motion = self.tracker.motion
        if not self.tracker.is_idle() or not self.frame_labels.is_settled:
            return None
        size = frame.lazy_image.width, frame.lazy_image.height
        threshold = motion.detector.threshold
        return ReferenceFrame(motion.config, size, frame.roi, motion.raw_image, threshold)

    def _try_acquire_search(self, frame: SourceFrame) -> bool:
        limiter = self.search_limiter
        # After a change of illumination, new edges are evidence of an object that may soon leave.
        is_speculative = self.tracker.motion.previous_background is None
        return limiter is None or limiter.try_acquire(self, frame.is_shedding and is_speculative)

    def _release_search(self) -> None:
        if self.search_limiter:
            self.search_limiter.release(self)

    def _build_object_request(self, frame: SourceFrame, obj: TrackedObject) -> RoiRequest:
        roi = expand_box(self.tracker.get_source_box(obj), frame.roi, obj.context_scale)
        if obj.state.is_confirmed:
            return RoiRequest(roi)
        return RoiRequest(roi, max_escalation_distance=MAX_TILE_ESCALATION_DISTANCE)

    def _build_frame_request(self, frame: SourceFrame, ignores_objects: bool) -> RoiRequest | None:
        tracker, config = self.tracker, self.config
        roi = config.spec.compute_framed_roi(frame.roi)
        if tracker.motion.is_camera_moving:
            return RoiRequest(roi, SearchMode.NONE if ignores_objects else SearchMode.ZOOM)
        is_one_pass = ignores_objects or config.closed_set or config.max_escalation == 0
        if tracker.claim_search(lambda: is_one_pass or self._try_acquire_search(frame)):
            if is_one_pass:
                return RoiRequest(roi)
            return RoiRequest(roi, SearchMode.ALL_OBJECTS, needs_crop=True)
        # A region may be recognisable only in the full frame, such as a part in its fixture.
        needs_evidence = not self.selector.is_final and any(
            not obj.state.is_confirmed and (obj.track.steady_count or not obj.counts.total)
            for obj in self.due_objects
        )
        is_stale = self.full_frame.needs_inference(
            tracker.motion.raw_image,
            tracker.motion.downscaler.ignored,
            tracker.time,
            self.selector.task,
            frame.is_shedding,
        )
        if not (is_stale or needs_evidence):
            return None
        max_distance = math.inf if self.full_frame.in_distribution else OOD_THRESHOLD
        return RoiRequest(roi, max_escalation_distance=max_distance)

    def _process_frame_prediction(
        self, prediction: Prediction, crops: Sequence[Prediction]
    ) -> None:
        """Update the task, anchor the objects that a search found, and cache `prediction`."""
        tracker, request = self.tracker, self.frame_request
        assert request is not None
        is_search = request.search_mode is not SearchMode.NONE and not self.config.closed_set
        is_subregion = prediction.roi != request.roi  # a zoom has replaced the frame's prediction
        has_object = any(
            not obj.state.is_latest_ood and (obj.is_reported or tracker.is_visible(obj))
            for obj in (*tracker.objects, *tracker.detached_objects)
        )
        if not is_subregion:
            self.selector.add_crop_evidence(prediction, [*crops, *prediction.objects])
            if not has_object:
                self.selector.add_frame_evidence(prediction)
        if is_search and not self.is_scene_task:
            # A zoom returns the object's prediction, and so does a frame that the object fills.
            is_zoom = request.search_mode is SearchMode.ZOOM
            max_distance = OOD_THRESHOLD if is_zoom else OOD_ESCALATION_THRESHOLD
            whole = [prediction] if prediction.distance <= max_distance else []
            tracker.add_found_objects(prediction.objects or whole)
        if not (self.is_scene_task or self.config.closed_set or tracker.motion.is_camera_moving):
            distance = self.config.tracking.suppressed_distance
            prediction = replace(prediction, distance=distance, global_distance=distance)
        self.full_frame.store_prediction(prediction, tracker.motion.raw_image, tracker.time)

    def _merge_scene_changes(self) -> None:
        """Merge the regions that have been examined into the background of a scene."""
        for obj in self.tracker.get_visible_objects():
            if obj.track.is_stationary and (obj.state.is_settled or not self.due_objects):
                self.tracker.merge_into_background(obj)

    def _end_scene_visit(self) -> list[Visit]:
        """If the task has just become "objects", hand over or end the full frame's visit."""
        builder = self.frame_labels.visit_builder
        if builder is None:
            return []
        for obj in self.tracker.get_visible_objects():
            prediction = obj.mean_prediction
            is_recognized = prediction is not None and prediction.in_distribution
            if (
                prediction
                and is_recognized
                and prediction.class_ids[0] == self.frame_labels.visit_class_id
            ):
                self.frame_labels.visit_builder = None
                self.object_visits.adopt_visit(obj, builder)
                return []
        return self.frame_labels.finish()

    def _select_primary_prediction(
        self, frame_prediction: Prediction, object_predictions: Sequence[Prediction]
    ) -> Prediction:
        """Return the prediction for the `Result`: usually the largest in-distribution object's."""
        largest = max(
            (prediction for prediction in object_predictions if prediction.in_distribution),
            key=lambda prediction: compute_area(prediction.crop or prediction.roi),
            default=None,
        )
        if largest is None:
            if object_predictions and not frame_prediction.in_distribution:
                return object_predictions[0]
            return frame_prediction
        if not self.config.closed_set:
            return largest
        # Without distances, only low confidence shows that the full frame is the wrong crop.
        min_confidence = min(self.config.spec.threshold, largest.probabilities[0])
        return largest if frame_prediction.probabilities[0] < min_confidence else frame_prediction
