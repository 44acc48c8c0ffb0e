"""Concurrent reading of several sources, merged into batches for the inference thread."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, TypeAlias

from dualview.errors import SourceError, UnusableSourceError
from dualview.streaming.backpressure import Backpressure
from dualview.streaming.events import SourceEnded, SourceStatus
from dualview.streaming.sources.backoff import ReconnectBackoff
from dualview.streaming.sources.freeze_detector import FreezeDetector
from dualview.streaming.sources.parse import Source, SourceKind
from dualview.streaming.sources.readers import read_frames
from dualview.streaming.sources.source_frame import BadRecordingError, SourceFrame, SourceOptions
from dualview.streaming.sources.stills import read_stills
from dualview.streaming.state import FROZEN_REASON, SourceRegistry, SourceSnapshot

if TYPE_CHECKING:
    from dualview.streaming.analysis import AnalyzedFrame, FrameAnalyzer

log = logging.getLogger(__name__)
ReaderItem: TypeAlias = "SourceFrame | AnalyzedFrame | SourceStatus | SourceEnded | Exception"
MAX_QUEUE_BYTES = 2**28
MAX_OPEN_VIDEOS = 8
MAX_QUEUED_STATUSES = 1024
STOP_POLL_SECONDS = 0.2


class SourceMultiplexer:
    """Reads sources on background threads, which start on construction.

    A live source has its own thread, and only its newest frame is kept. Files share one bounded
    queue, and their readers block while it is full. The thread of a scheduled source also detects
    motion, so only its frames with an ROI depend on the inference thread.

    Args:
        sources: The sources to read. An error is passed on in order with the still images.
        options: The options for every reader.
        registry: Receives the readers' events.
        backpressure: Pauses the file readers while a sink is congested.
        capacity: The maximum number of items in the file queue.
        analyzer: Detects motion in the frames of scheduled sources.
    """

    def __init__(
        self,
        sources: Sequence[Source | SourceError],
        options: SourceOptions,
        registry: SourceRegistry,
        backpressure: Backpressure,
        capacity: int,
        analyzer: "FrameAnalyzer",
    ) -> None:
        self.options = options
        self.registry = registry
        self.backpressure = backpressure
        self.capacity = capacity
        self.analyzer = analyzer
        self.stop_event = threading.Event()
        self.condition = threading.Condition()  # protects the attributes below
        self.latest_frames: dict[str, SourceFrame | AnalyzedFrame] = {}
        self.statuses: deque[SourceStatus] = deque(maxlen=MAX_QUEUED_STATUSES)
        self.queue: deque[ReaderItem] = deque()
        self.queued_bytes = 0
        self.threads: list[threading.Thread] = []
        self.active_reader_count = 0
        self.has_warned_about_fps = False
        self.pending_videos: deque[Source] = deque()

        jobs: list[Callable[[], None]] = []
        for source in exclude_stills(sources):
            if source.is_live or (options.fps and source.is_image_url):
                registry.record_liveness(source.name, is_live=True)
                jobs.append(partial(self.read_source, source))
            else:
                self.pending_videos.append(source)
        jobs += [self.read_videos] * min(len(self.pending_videos), MAX_OPEN_VIDEOS)
        stills = [
            source.location if isinstance(source, Source) else source
            for source in sources
            if isinstance(source, SourceError) or source.kind is SourceKind.IMAGE
        ]
        if stills:
            jobs.append(partial(self.read_images, stills))
        for job in jobs:
            self.start_reader(job)

    def get_batch(self, batch_size: int) -> list[ReaderItem]:
        """Block until an item is available, and return a batch.

        Returns:
            The newest frame of every live source, all status changes, and then queued items up to
            a total of `batch_size`. Empty once every reader has ended or `stop_event` is set.
        """
        with self.condition:
            while self.active_reader_count and not (
                self.latest_frames or self.statuses or self.queue or self.stop_event.is_set()
            ):
                # A signal handler may set `stop_event`, but cannot notify the condition.
                self.condition.wait(STOP_POLL_SECONDS)
            if self.stop_event.is_set():
                return []
            items: list[ReaderItem] = [*self.latest_frames.values(), *self.statuses]
            self.latest_frames.clear()
            self.statuses.clear()
            # Take at least one queued item, so that busy live sources cannot starve the files.
            for _ in range(min(len(self.queue), max(1, batch_size - len(items)))):
                items.append(self.queue.popleft())
                self.queued_bytes -= count_pixel_bytes(items[-1])
            self.condition.notify_all()
            return items

    def close(self) -> None:
        """Stop the readers, and wait for them for at most twice `options.timeout` plus 1 s."""
        self.stop_event.set()
        with self.condition:
            self.condition.notify_all()
        deadline = time.monotonic() + 2 * self.options.timeout + 1
        for thread in self.threads:
            if thread is not threading.current_thread():
                thread.join(max(0, deadline - time.monotonic()))

    def start_reader(self, job: Callable[[], None]) -> None:
        thread = threading.Thread(
            target=self.run_reader, args=(job,), name="dualview-source", daemon=True
        )
        with self.condition:
            self.active_reader_count += 1
            thread.start()
            self.threads.append(thread)

    def run_reader(self, job: Callable[[], None]) -> None:
        try:
            job()
        except Exception as error:  # the stream re-raises it on the consumer's thread
            self.enqueue_item(error)
        finally:
            with self.condition:
                self.active_reader_count -= 1
                self.condition.notify_all()

    def read_videos(self) -> None:
        while not self.stop_event.is_set():
            with self.condition:
                if not self.pending_videos:
                    return
                source = self.pending_videos.popleft()
            self.read_source(source)

    def read_images(self, paths: Sequence[str | SourceError]) -> None:
        with closing(read_stills(paths, self.options)) as items:
            for item in items:
                if self.stop_event.is_set():
                    return
                self.enqueue_item(item)

    def read_source(self, source: Source) -> None:
        """Read a file once, or a live source with reconnection until it ends permanently."""
        self.registry.record_opened(source.name)
        backoff = ReconnectBackoff(source.name)
        while not self.stop_event.is_set():
            first_frame_index = self.registry.get_snapshot(source.name).received_count
            error = None
            try:
                self.read_connection(source, first_frame_index)
            except SourceError as caught:
                error = caught
            if self.registry.is_live(source.name) and not self.stop_event.is_set():
                reason = error.reason if error else "the stream ended"
                with self.condition:
                    if status := self.registry.record_disconnection(source.name, reason):
                        self.statuses.append(status)
                        self.condition.notify_all()
            snapshot = self.registry.get_snapshot(source.name)
            if not should_reconnect(source, snapshot, error, self.options.wait_for_cameras):
                if error:
                    self.enqueue_item(error)
                self.enqueue_item(SourceEnded(source.name))
                return
            if snapshot.received_count > first_frame_index:
                backoff = ReconnectBackoff(source.name)
            if not self.stop_event.is_set():
                self.stop_event.wait(backoff.record_failure(error, snapshot.describe_outage()))

    def read_connection(self, source: Source, first_frame_index: int) -> None:
        """Open `source` once, and forward its frames until it ends or raises `SourceError`."""
        freeze_detector = FreezeDetector()
        frames = read_frames(source, self.options, first_frame_index, self.stop_event)
        with closing(frames):
            for frame in frames:
                if self.stop_event.is_set():
                    return
                if frame.frame_index == 0:
                    self.detect_liveness(frame)
                if frame.is_live:
                    is_frozen = freeze_detector.is_frozen(frame)
                    if first_frame_index and frame.frame_index == first_frame_index:
                        log.info("%s: reconnected", source.name)
                    self.put_live_frame(frame, freeze_detector.start_time if is_frozen else None)
                elif first_frame_index:
                    return  # the live stream has ended, and its URL now serves the recording
                else:
                    self.enqueue_item(frame)

    def detect_liveness(self, first_frame: SourceFrame) -> None:
        """Record whether a source is live. For a URL, that is unknown before its first frame."""
        with self.condition:
            if first_frame.is_live and not self.registry.is_live(first_frame.source):
                self.start_reader(self.read_videos)  # this thread leaves the pool of video readers
            self.registry.record_liveness(first_frame.source, first_frame.is_live)
            is_fps_unused = self.options.fps and not self.registry.has_live_sources()
            if is_fps_unused and not self.has_warned_about_fps:
                self.has_warned_about_fps = True
                log.warning("--fps is for live sources: every frame of a recording is processed")

    def put_live_frame(self, frame: SourceFrame, frozen_since: float | None) -> None:
        """Replace the unread frame of a live source, if any, with `frame`."""
        name = frame.source
        if frozen_since is not None and not self.registry.is_frozen(name):
            log.warning("%s: frozen; %s", name, FROZEN_REASON)
        item: SourceFrame | AnalyzedFrame | None = frame
        if frame.is_scheduled and self.analyzer.is_tracked(frame):
            item = self.analyzer.analyze_frame(frame)
        with self.condition:
            is_frame_dropped = item is None or name in self.latest_frames
            if status := self.registry.record_frame(
                name, frame.time, frozen_since, is_frame_dropped
            ):
                self.statuses.append(status)
            if item is not None:
                self.latest_frames[name] = item
            self.condition.notify_all()

    def enqueue_item(self, item: ReaderItem) -> None:
        """Append `item` to the file queue, blocking while it is full or a sink is congested."""

        def can_enqueue() -> bool:
            has_capacity = len(self.queue) < self.capacity and self.queued_bytes < MAX_QUEUE_BYTES
            return has_capacity or self.stop_event.is_set()

        self.backpressure.wait_for_capacity(self.stop_event)
        with self.condition:
            self.condition.wait_for(can_enqueue)
            self.queue.append(item)
            self.queued_bytes += count_pixel_bytes(item)
            self.condition.notify_all()


def exclude_stills(sources: Sequence[Source | SourceError]) -> list[Source]:
    """Return the videos and live sources among `sources`, in order."""
    return [
        source
        for source in sources
        if isinstance(source, Source) and source.kind is not SourceKind.IMAGE
    ]


def should_reconnect(
    source: Source, snapshot: SourceSnapshot, error: SourceError | None, wait_for_cameras: bool
) -> bool:
    """Return whether to reopen a source whose connection ended, with `error` or normally."""
    if not snapshot.is_live or isinstance(error, UnusableSourceError):
        return False
    if error is None:  # the end-of-stream message of a local pipeline is final
        return source.kind is not SourceKind.PIPELINE or source.is_remote
    # A server may still be starting, but a local device that never worked is misconfigured.
    may_be_starting = (
        not isinstance(error, BadRecordingError) if source.is_remote else wait_for_cameras
    )
    return may_be_starting or snapshot.received_count > 0


def count_pixel_bytes(item: ReaderItem) -> int:
    return item.lazy_image.nbytes if isinstance(item, SourceFrame) else 0
