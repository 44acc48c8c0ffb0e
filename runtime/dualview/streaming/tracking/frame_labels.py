"""Visits of the full frame: one for each interval in which it keeps the same label."""

from collections.abc import Iterator

from dualview.inference.prediction import Postprocessor, Prediction
from dualview.results import Sighting, Visit
from dualview.streaming.sources import SourceFrame
from dualview.streaming.tracking.config import TrackingConfig
from dualview.streaming.tracking.visits import SnapshotQuality, VisitBuilder


class FrameLabelTracker:
    """Debounce the full frame's label, and report each stable interval as a visit."""

    def __init__(
        self, visit_ids: Iterator[int], postprocessor: Postprocessor, config: TrackingConfig
    ) -> None:
        self.visit_ids = visit_ids
        self.postprocessor = postprocessor
        self.config = config
        self.class_id: int | None = None  # of the latest frame, before debouncing
        self.class_changed_at = 0.0
        self.visit_builder: VisitBuilder | None = None
        self.visit_class_id: int | None = None
        self.sighting: Sighting | None = None  # in the latest frame

    @property
    def is_settled(self) -> bool:
        """Whether no change of the label is being debounced."""
        return self.class_id == self.visit_class_id

    def update_label(self, frame: SourceFrame, prediction: Prediction) -> list[Visit]:
        """Take a frame's prediction, and return the visits that ended or gained a label in it."""
        time = frame.monotonic_time
        class_id = self.select_class_id(prediction)
        if class_id != self.class_id:
            self.class_id = class_id
            self.class_changed_at = time
        updates = []
        is_stable = time - self.class_changed_at >= self.config.min_frame_label_seconds
        if class_id != self.visit_class_id and is_stable:
            updates = self.finish()
            self.visit_class_id = class_id
            if class_id is not None:
                self.visit_builder = VisitBuilder(
                    self.visit_ids, self.class_changed_at, self.postprocessor, self.config
                )
        self.sighting = None
        if self.visit_builder and class_id == self.visit_class_id:
            quality = SnapshotQuality(True, prediction.probabilities[0])
            self.sighting = self.visit_builder.add_observation(
                frame, prediction, frame.roi, quality
            )
            updates += self.visit_builder.pop_updates()
        return updates

    def select_class_id(self, prediction: Prediction) -> int | None:
        """Return the top class if it is accepted, and is confident or already the current class."""
        class_id = prediction.class_ids[0]
        is_confident = prediction.probabilities[0] >= self.config.min_frame_label_confidence
        is_eligible = is_confident or class_id == self.class_id
        return class_id if is_eligible and self.postprocessor.is_accepted(prediction) else None

    def finish(self) -> list[Visit]:
        """End and return the open visit, if there is one."""
        visit_builder, self.visit_builder = self.visit_builder, None
        return visit_builder.finish() if visit_builder else []
