"""Frame processors select the regions to classify, and convert predictions to results."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from dualview.formats.spec import ModelSpec
from dualview.inference.prediction import Postprocessor, Prediction, RoiRequest, SearchMode
from dualview.results import Result, Visit
from dualview.streaming.motion.config import MotionConfig
from dualview.streaming.smoothing import Smoother
from dualview.streaming.sources.source_frame import SourceFrame
from dualview.streaming.tracking.config import TrackingConfig
from dualview.streaming.tracking.task import Task


@dataclass(frozen=True)
class ProcessorConfig:
    """Settings shared by all frame processors of a stream.

    Attributes:
        spec: The model's specification.
        postprocessor: Converts predictions to results.
        closed_set: Whether out-of-distribution (OOD) detection is disabled or unavailable.
        every_frame: Whether to classify every full frame instead of tracking objects.
        smooth: Time constant of full-frame smoothing, in seconds. 0 disables it.
        max_escalation: Maximum fraction of frames that get a local view, or None for no limit.
        task: Whether visits are objects or whole-frame states. "auto" infers it per source.
        motion: Parameters of motion detection.
        tracking: Parameters of object tracking.
    """

    spec: ModelSpec
    postprocessor: Postprocessor
    closed_set: bool
    every_frame: bool
    smooth: float
    max_escalation: float | None
    task: Task = "auto"
    motion: MotionConfig = field(default_factory=MotionConfig)
    tracking: TrackingConfig = field(default_factory=TrackingConfig)


class FrameProcessor(Protocol):
    """The processor of one source. Each frame goes to `select_rois`, then `process_predictions`."""

    def select_rois(self, frame: SourceFrame) -> list[RoiRequest]:
        """Return the regions of `frame` to classify, which may be none."""

    def process_predictions(
        self, frame: SourceFrame, predictions: Sequence[Prediction]
    ) -> tuple[Result, list[Visit]]:
        """Return the frame's result, and the visits that gained a new label or ended in it.

        Args:
            frame: The frame that was passed to `select_rois`.
            predictions: One prediction per requested region, in the same order.
        """

    def finish(self) -> list[Visit]:
        """End and return the open visits, when the source ends or goes offline."""


class FullFrameProcessor:
    """Classify the full ROI of every frame. Each still image is also reported as a visit.

    `select_rois` does not depend on earlier predictions, so consecutive frames can share a batch.
    """

    def __init__(self, config: ProcessorConfig, visit_ids: Iterator[int]) -> None:
        self.config = config
        self.visit_ids = visit_ids
        self.smoother = Smoother(config.smooth)

    def select_rois(self, frame: SourceFrame) -> list[RoiRequest]:
        search_mode = SearchMode.TILED if frame.time is None else SearchMode.ZOOM
        return [RoiRequest(self.config.spec.compute_framed_roi(frame.roi), search_mode)]

    def process_predictions(
        self, frame: SourceFrame, predictions: Sequence[Prediction]
    ) -> tuple[Result, list[Visit]]:
        (prediction,) = predictions
        if frame.time is not None:
            smoothed = self.smoother(prediction, frame.monotonic_time)
            return self.config.postprocessor.build_result(smoothed), []
        result = self.config.postprocessor.build_result(prediction)
        visit = Visit(
            source=frame.source,
            id=next(self.visit_ids),
            label=result.label,
            class_id=result.class_id,
            confidence=result.confidence,
            top=result.top,
            start=None,
            end=None,
            box=result.box or frame.roi,
            picture=frame.lazy_image,
        )
        return result, [visit]

    def finish(self) -> list[Visit]:
        return []
