"""The inference loop, which batches the frames of several sources through one model."""

import logging
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from dualview.errors import SourceError
from dualview.formats.spec import ModelSpec
from dualview.imaging.frames import wrap_lazy_image
from dualview.inference.batching import ClassifyFunction
from dualview.inference.decision import EscalationRateLimiter
from dualview.inference.prediction import FrameRequest
from dualview.results import Result, Visit
from dualview.streaming.analysis import AnalyzedFrame, FrameAnalyzer
from dualview.streaming.backpressure import Backpressure
from dualview.streaming.events import Event, SourceEnded, SourceStatus
from dualview.streaming.processors import ProcessorConfig
from dualview.streaming.sources import Source, SourceFrame, SourceOptions
from dualview.streaming.sources.multiplexer import ReaderItem, SourceMultiplexer, exclude_stills
from dualview.streaming.sources.scheduling.scheduler import DecodeScheduler
from dualview.streaming.state import SourceRegistry
from dualview.streaming.statistics import StreamStats
from dualview.system.hardware import count_usable_cores

log = logging.getLogger(__name__)


class StreamModel(NamedTuple):
    """The parts of a `Classifier` that a stream uses."""

    model_id: str
    classify: ClassifyFunction  # returns one prediction for each ROI of each request, in order
    spec: ModelSpec
    closed_set: bool


class Stream:
    """An iterator of one `Result` per frame. Create it with `Classifier.stream`.

    Inference runs on the thread that iterates, on the newest frame of each live source. A slow
    consumer therefore receives fewer live results, not older ones.

    Args:
        model: The model to run.
        batch_size: The maximum number of frames from files in one call of `model.classify`.
        sources: The parsed sources, with an error for each input that could not be parsed.
        source_options: The options for reading the sources.
        processor_config: The options for converting predictions to results.
        on_error: Receives each failed input. If None, failures are logged, and the first one is
            raised after the other inputs have ended.
        min_confidences: Overrides the minimum confidence of `processor_config`, by source name.

    Attributes:
        stats: Counters over all sources.
        source_registry: The state of each source.
        backpressure: Lets a congested sink pause the file readers.
    """

    def __init__(
        self,
        model: StreamModel,
        batch_size: int,
        sources: Sequence[Source | SourceError],
        source_options: SourceOptions,
        processor_config: ProcessorConfig,
        on_error: Callable[[SourceError], None] | None,
        min_confidences: Mapping[str | None, float],
    ) -> None:
        source_names = [source.name for source in exclude_stills(sources)]
        self.source_registry = SourceRegistry(
            source_names, source_options.fps, source_options.timeout
        )
        self.stats = StreamStats(self.source_registry.count_dropped_frames)
        self.backpressure = Backpressure()
        self._model = model
        self._model_lock = threading.RLock()  # held while the model is in use
        self._batch_size = batch_size
        self._on_error = on_error
        max_rate = processor_config.max_escalation
        self._rate_limiter = None if max_rate is None else EscalationRateLimiter(max_rate)
        core_count = count_usable_cores()
        scheduler = DecodeScheduler(core_count, self.source_registry)
        self._analyzer = FrameAnalyzer(processor_config, min_confidences, scheduler)
        self._motion_pool = ThreadPoolExecutor(core_count, "dualview-motion")
        self._input_queue: deque[ReaderItem] = deque()
        self._output_queue: deque[Event | Exception] = deque()
        self._deferred_error: SourceError | None = None
        self._multiplexer = SourceMultiplexer(
            sources,
            replace(source_options, scheduler=scheduler),
            self.source_registry,
            self.backpressure,
            capacity=2 * batch_size,
            analyzer=self._analyzer,
        )
        # Breaking out of a for loop drops the last reference, which must release the cameras.
        self._close_multiplexer = weakref.finalize(self, self._multiplexer.close)

    @property
    def visit_ids(self) -> Iterator[int]:
        """The generator of visit IDs. It may be replaced before the iteration starts."""
        return self._analyzer.visit_ids

    @visit_ids.setter
    def visit_ids(self, visit_ids: Iterator[int]) -> None:
        self._analyzer.visit_ids = visit_ids

    def __iter__(self) -> "Stream":
        return self

    def __next__(self) -> Result:
        for event in self._iterate_non_error_events():
            if isinstance(event, Result):
                return event
        raise StopIteration

    def visits(self, *, early: bool = False) -> Iterator[Visit]:
        """Return an iterator that yields each visit when it ends.

        Args:
            early: Also yield a visit, with `finished=False`, when it gains or changes its label.

        Raises:
            ValueError: If the stream has `every_frame=True`, which disables object tracking.
        """
        if self._analyzer.config.every_frame:
            raise ValueError("a stream with every_frame=True has no visits")
        return (
            event
            for event in self._iterate_non_error_events()
            if isinstance(event, Visit) and (early or event.finished)
        )

    def events(self) -> Iterator[Event]:
        """Yield every event in order. A failed input is yielded as a `SourceError`, not raised."""
        while True:
            with self._close_on_exception():
                event = self._get_next_event()
            if event is None:
                self.close()
                return
            yield event

    def replace_model(self, model: StreamModel) -> None:
        """Finish the open visits, and classify further frames with `model`. Thread-safe."""
        with self._model_lock:
            config = self._analyzer.config
            new_config = replace(
                config,
                spec=model.spec,
                postprocessor=replace(config.postprocessor, labels=model.spec.labels),
                closed_set=model.closed_set,
            )
            self._queue_visits(self._analyzer.replace_config(new_config))
            self._model = model

    def stop(self) -> None:
        """Request the end of the iteration. Safe to call from any thread or a signal handler."""
        self._multiplexer.stop_event.set()

    def close(self) -> None:
        """Stop the stream, and wait until the sources are released."""
        self._close_multiplexer()
        self._motion_pool.shutdown()

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def _close_on_exception(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.close()
            raise

    def _iterate_non_error_events(self) -> Iterator[Event]:
        for event in self.events():
            if isinstance(event, SourceError):
                with self._close_on_exception():
                    self._handle_source_error(event)
            else:
                yield event
        error, self._deferred_error = self._deferred_error, None
        if error:
            raise error

    def _handle_source_error(self, error: SourceError) -> None:
        if self._on_error:
            self._on_error(error)
        else:
            log.warning("%s", error)
            self._deferred_error = self._deferred_error or error

    def _get_next_event(self) -> Event | None:
        """Return the next event after recording it, or None at the end of the stream."""
        has_input = True
        while has_input and not self._output_queue:
            has_input = self._fill_output_queue()
        if not self._output_queue:
            return None
        event = self._output_queue.popleft()
        if isinstance(event, Result):
            self.stats.record_result(event)
            self.source_registry.record_result(event)
        elif isinstance(event, Visit):
            self.stats.record_visit(event)
            self.source_registry.record_visit(event)
        elif isinstance(event, SourceEnded):
            self.source_registry.record_end(event.source)
        elif isinstance(event, SourceError):
            self.stats.record_failure()
        elif isinstance(event, Exception):
            raise event  # an unexpected exception in a reader thread
        return event

    def _fill_output_queue(self) -> bool:
        """Process the next input, and return False if there is none."""
        if not self._input_queue:
            self.stats.record_batch_start()
            # A full batch of frames from files would add to the latency of the live frames.
            batch_size = 1 if self.source_registry.has_live_sources() else self._batch_size
            self._input_queue += self._multiplexer.get_batch(batch_size)
        if not self._input_queue:  # the stream has ended
            for snapshot in self.source_registry.get_snapshots():
                self._finish_visits(snapshot.key)
            return False
        if frames := self._pop_independent_frames():
            with self._model_lock:
                self._process_frames(frames)
        else:
            item = self._input_queue.popleft()
            assert not isinstance(item, SourceFrame | AnalyzedFrame)
            if isinstance(item, SourceEnded) or (
                isinstance(item, SourceStatus) and item.status == "offline"
            ):
                self._finish_visits(item.source)
            self._output_queue.append(item)
        return True

    def _pop_independent_frames(self) -> list[SourceFrame | AnalyzedFrame]:
        """Pop the leading frames that can share a batch.

        A tracker selects its ROIs from its previous result, so a batch holds at most one frame of
        each tracked source.
        """
        frames: list[SourceFrame | AnalyzedFrame] = []
        tracked_sources: set[str] = set()
        while self._input_queue and isinstance(
            frame := self._input_queue[0], SourceFrame | AnalyzedFrame
        ):
            if isinstance(frame, SourceFrame) and self._analyzer.is_tracked(frame):
                if frame.source in tracked_sources:
                    break
                tracked_sources.add(frame.source)
            frames.append(frame)
            self._input_queue.popleft()
        return frames

    def _analyze_frames(self, frames: Sequence[SourceFrame | AnalyzedFrame]) -> list[AnalyzedFrame]:
        """Detect motion in the `frames` that their readers have not analysed, in parallel."""
        analyzer = self._analyzer

        def analyze_frame(frame: SourceFrame | AnalyzedFrame) -> AnalyzedFrame | None:
            return analyzer.analyze_frame(frame) if isinstance(frame, SourceFrame) else frame

        tracked_count = sum(
            isinstance(frame, SourceFrame) and analyzer.is_tracked(frame) for frame in frames
        )
        analyses: Iterable[AnalyzedFrame | None] = map(analyze_frame, frames)
        if tracked_count > 1:
            with suppress(RuntimeError):  # another thread has closed the stream, and the pool
                analyses = self._motion_pool.map(analyze_frame, frames)
        # A processor is finished if its source went offline or the model was replaced meanwhile.
        return [each for each in analyses if each and not each.processor.is_finished]

    def _process_frames(self, frames: Sequence[SourceFrame | AnalyzedFrame]) -> None:
        """Classify `frames` as one batch, and queue their results and visits."""
        batch_started_at = time.perf_counter()
        analyses = self._analyze_frames(frames)
        requests = [
            FrameRequest(wrap_lazy_image(each.frame.apply_mask()), each.rois)
            for each in analyses
            if each.rois
        ]
        if self._rate_limiter:
            self._rate_limiter.add_tokens(len(frames))
        predictions = iter(self._model.classify(requests, self._rate_limiter) if requests else ())
        for frame, processor, rois, result in analyses:
            latency_start = frame.received_at if frame.is_live else batch_started_at
            self._output_queue.append(
                replace(
                    result
                    or processor.process_predictions(frame, list(islice(predictions, len(rois)))),
                    latency_ms=(time.perf_counter() - latency_start) * 1000,
                    source=frame.source,
                    frame=frame.frame_index,
                    time=frame.time,
                    picture=frame.lazy_image,
                )
            )
            self._queue_visits(processor.pop_visits())

    def _queue_visits(self, visits: Sequence[Visit]) -> None:
        self._output_queue.extend([replace(visit, model=self._model.model_id) for visit in visits])

    def _finish_visits(self, key: str) -> None:
        """Queue a source's open visits as finished, and discard its processor."""
        with self._model_lock:
            self._queue_visits(self._analyzer.finish_source(key))
