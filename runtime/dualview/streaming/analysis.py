"""The frame processors of a stream, which the camera threads and the inference thread share."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import NamedTuple

from dualview.inference.prediction import Prediction, RoiRequest
from dualview.results import Result, Visit
from dualview.streaming.processors import FrameProcessor, FullFrameProcessor, ProcessorConfig
from dualview.streaming.sources import SourceFrame
from dualview.streaming.sources.scheduling.scheduler import DecodeScheduler
from dualview.streaming.state import STILLS_KEY
from dualview.streaming.tracking.processor import TrackingProcessor
from dualview.streaming.tracking.search_limiter import SearchLimiter


class AnalyzedFrame(NamedTuple):
    """A frame after motion detection. It has either ROIs to classify, or its result."""

    frame: SourceFrame
    processor: "SharedProcessor"
    rois: Sequence[RoiRequest]
    result: Result | None = None


class SharedProcessor:
    """A thread-safe `FrameProcessor`, which reports its state to the scheduler.

    Visits are held until `pop_visits`, so that none is lost when a result is dropped.
    """

    def __init__(self, key: str, processor: FrameProcessor, scheduler: DecodeScheduler) -> None:
        self.key = key
        self.processor = processor
        self.scheduler = scheduler
        self.lock = threading.RLock()
        self.visits: list[Visit] = []
        self.awaits_inference = False
        self.is_finished = False

    def analyze_frame(self, frame: SourceFrame) -> AnalyzedFrame | None:
        """Select the ROIs of `frame`. Return None if it is dropped: a tracker is sequential."""
        with self.lock:
            if self.awaits_inference or self.is_finished:
                return None
            rois = self.processor.select_rois(frame)
            if not rois:
                return AnalyzedFrame(frame, self, (), self.process_predictions(frame, ()))
            if isinstance(self.processor, TrackingProcessor):
                self.awaits_inference = True
                self.scheduler.record_analysis(self.key, None, awaits_inference=True)
            return AnalyzedFrame(frame, self, rois)

    def process_predictions(self, frame: SourceFrame, predictions: Sequence[Prediction]) -> Result:
        with self.lock:
            result, visits = self.processor.process_predictions(frame, predictions)
            self.visits += visits
            self.awaits_inference = False
            if isinstance(self.processor, TrackingProcessor) and frame.is_live:
                reference = self.processor.get_idle_reference(frame)
                self.scheduler.record_analysis(
                    self.key, reference.has_changed if reference else None
                )
            return result

    def pop_visits(self) -> list[Visit]:
        with self.lock:
            visits, self.visits = self.visits, []
            return visits

    def finish(self) -> list[Visit]:
        """Return the held visits and end the open ones. Further frames are dropped."""
        with self.lock:
            self.is_finished = True
            self.scheduler.record_analysis(self.key, None)
            return self.pop_visits() + self.processor.finish()


class FrameAnalyzer:
    """Creates a processor for each source, and passes frames to it. Thread-safe.

    Args:
        config: The settings of the processors.
        min_confidences: Overrides the minimum confidence of `config`, by source name.
        scheduler: Receives the state of each tracker.

    Attributes:
        visit_ids: Generates the visit IDs. It may be replaced until the first inference.
    """

    def __init__(
        self,
        config: ProcessorConfig,
        min_confidences: Mapping[str | None, float],
        scheduler: DecodeScheduler,
    ) -> None:
        self.config = config
        self.min_confidences = min_confidences
        self.scheduler = scheduler
        self.visit_ids: Iterator[int] = count(1)
        self.search_limiter = SearchLimiter()
        self.lock = threading.Lock()
        self.id_lock = threading.Lock()
        self.processors: dict[str, SharedProcessor] = {}  # by registry key

    def is_tracked(self, frame: SourceFrame) -> bool:
        return frame.time is not None and not self.config.every_frame

    def analyze_frame(self, frame: SourceFrame) -> AnalyzedFrame | None:
        """Detect motion in `frame`. Return None if its source's tracker cannot take it."""
        return self._ensure_processor(frame).analyze_frame(frame)

    def finish_source(self, key: str) -> list[Visit]:
        """Discard a source's processor, and return its remaining visits."""
        with self.lock:
            processor = self.processors.pop(key, None)
            return processor.finish() if processor else []

    def replace_config(self, config: ProcessorConfig) -> list[Visit]:
        """Discard every processor, and return their remaining visits."""
        with self.lock:
            self.config = config
            processors, self.processors = self.processors, {}
            return [visit for processor in processors.values() for visit in processor.finish()]

    def _ensure_processor(self, frame: SourceFrame) -> SharedProcessor:
        key = frame.source
        if frame.time is None and key not in self.min_confidences:
            key = STILLS_KEY
        with self.lock:
            if key not in self.processors:
                processor = self._create_processor(key, frame)
                self.processors[key] = SharedProcessor(key, processor, self.scheduler)
            return self.processors[key]

    def _create_processor(self, key: str, frame: SourceFrame) -> FrameProcessor:
        config = self.config
        if (min_confidence := self.min_confidences.get(key)) is not None:
            postprocessor = replace(config.postprocessor, min_confidence=min_confidence)
            config = replace(config, postprocessor=postprocessor)
        visit_ids = iter(self._generate_visit_id, None)
        if not self.is_tracked(frame):
            return FullFrameProcessor(config, visit_ids)
        return TrackingProcessor(config, visit_ids, self.search_limiter if frame.is_live else None)

    def _generate_visit_id(self) -> int:
        with self.id_lock:
            return next(self.visit_ids)
