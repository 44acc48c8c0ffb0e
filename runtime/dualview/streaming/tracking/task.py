"""The decision whether a source's visits are objects, or states of the whole frame."""

from collections.abc import Sequence
from typing import Literal, get_args

from dualview.inference.decision import OOD_ESCALATION_THRESHOLD
from dualview.inference.prediction import Prediction
from dualview.inference.search import WELL_FRAMED_DISTANCE
from dualview.streaming.tracking.config import TrackingConfig

Task = Literal["auto", "objects", "scene"]
TASKS: tuple[Task, ...] = get_args(Task)


class TaskSelector:
    """Infers the task from evidence. It can only move from "auto" to "scene" to "objects".

    "auto" reports objects. A frame that the model recognises as a whole makes the task "scene".
    One crop that it recognises better than the frame makes it "objects" permanently.

    Args:
        task: The configured task. Anything but "auto" is final.
        closed_set: Whether predictions have no out-of-distribution (OOD) distance.
        class_count: The number of classes of the model.
        config: Tuning parameters.
    """

    def __init__(
        self, task: Task, closed_set: bool, class_count: int, config: TrackingConfig
    ) -> None:
        # A closed-set model recognises any scenery, so only its class count is evidence.
        if task == "auto" and closed_set and class_count > config.max_scene_class_count:
            task = "objects"
        self.task = task
        self.is_final = task != "auto"
        self.config = config

    def needs_crops(self, frame: Prediction | None) -> bool:
        """Return whether to classify objects, given the latest prediction for the `frame`.

        In a scene, they serve only as evidence against that task.
        """
        if self.task != "scene":
            return True
        return (
            not self.is_final and frame is not None and frame.global_distance > WELL_FRAMED_DISTANCE
        )

    def add_crop_evidence(self, frame: Prediction, crops: Sequence[Prediction]) -> None:
        """Compare the predictions for a frame and for some of its regions."""
        if self.is_final or frame.global_distance <= WELL_FRAMED_DISTANCE:
            return
        max_distance = min(
            frame.global_distance - self.config.full_frame_distance_margin, OOD_ESCALATION_THRESHOLD
        )
        if any(crop.in_distribution and crop.global_distance < max_distance for crop in crops):
            self.task = "objects"
            self.is_final = True

    def add_frame_evidence(self, frame: Prediction) -> None:
        """Take the prediction for a frame in which no object accounts for the label."""
        config = self.config
        # Scenery that resembles a class is marginal and has a low confidence.
        is_marginal = frame.distance > OOD_ESCALATION_THRESHOLD
        min_confidence = (
            config.mean_prediction_confidence if is_marginal else config.min_frame_label_confidence
        )
        if not self.is_final and frame.in_distribution and frame.probabilities[0] >= min_confidence:
            self.task = "scene"
