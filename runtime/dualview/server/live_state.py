"""The sources' live state, as the page and /healthz show it."""

import math
import threading
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from dualview.errors import SourceError
from dualview.formats.labels import format_label
from dualview.imaging.overlay import draw_result
from dualview.results import Result
from dualview.streaming.events import Event, SourceEnded
from dualview.streaming.sinks.context import SinkContext
from dualview.streaming.sinks.snapshots import encode_jpeg
from dualview.streaming.state import STALL_TIMEOUT_SECONDS, SourceSnapshot, describe_shedding

# The longer side of each image, in pixels:
LARGE_PANE_SIDE = 1280
SMALL_PANE_SIDE = 640

JPEG_QUALITY = 80
MAX_LISTED_ERRORS = 10
SHUTDOWN_GRACE_SECONDS = 0.6  # lets an open page poll once more and see that the run has ended
CLIENT_IDLE_SECONDS = 2  # a page counts as open for this long after it polls
MIN_RENDER_INTERVAL_SECONDS = 0.1  # per source, regardless of the number of clients
# A source is stale when its latest result is older than both of these:
STALE_SECONDS = 2.0
STALE_FRAME_INTERVALS = 2.5


class RenderedFrame(NamedTuple):
    result: Result
    jpeg: bytes
    rendered_at: float  # monotonic time


class LiveState:
    """A sink that holds the live part of the page, and renders frames on request. Thread-safe.

    Args:
        context: The stream's shared state.
        invalid_sources: The sources that failed to parse.
        is_persistent: Whether the process stays up without frames, as `dv-serve` does.
    """

    def __init__(
        self,
        context: SinkContext,
        invalid_sources: Sequence[SourceError] = (),
        is_persistent: bool = False,
    ) -> None:
        self.context = context
        self.registry = context.source_registry
        self.invalid_sources = invalid_sources
        self.is_persistent = is_persistent
        self.read_errors: deque[SourceError] = deque(maxlen=MAX_LISTED_ERRORS)
        self.has_ended = False
        self.last_result_at = time.monotonic()
        self.last_polled_at = -math.inf
        self.render_lock = threading.Lock()
        self.frame_cache: dict[tuple[str, bool], RenderedFrame] = {}  # by (name, is_large)

    def send(self, event: Event) -> None:
        if isinstance(event, Result):
            self.last_result_at = time.monotonic()
        elif isinstance(event, SourceEnded):
            for is_large in (False, True):
                self.frame_cache.pop((event.source, is_large), None)
        elif isinstance(event, SourceError) and not (
            event in self.invalid_sources or self.registry.is_live(event.source)  # has a pane
        ):
            self.read_errors.append(event)

    def close(self) -> None:
        self.has_ended = True
        if time.monotonic() - self.last_polled_at < CLIENT_IDLE_SECONDS:
            time.sleep(SHUTDOWN_GRACE_SECONDS)

    def poll_state(self) -> dict[str, Any]:
        """Return the state for the page, and record that a page is open."""
        self.last_polled_at = time.monotonic()
        return {
            "ended": self.has_ended,
            "summary": self.context.stats.format_summary(),
            "problems": [
                *map(str, [*self.invalid_sources, *self.read_errors.copy()]),
                *filter(None, [describe_shedding(self.registry.get_live_snapshots())]),
                *(
                    f"--{name}: {health.error}"
                    for name, health in self.context.sink_health.items()
                    if health.error
                ),
            ],
            "panes": [
                describe_pane(snapshot, self.registry.frame_interval_seconds)
                for snapshot in self.registry.get_snapshots()
                if snapshot.is_live or snapshot.latest_result
            ],
        }

    def describe_health(self) -> dict[str, Any]:
        """Return the body of /healthz."""
        snapshots = self.registry.get_live_snapshots()
        source_health = {snapshot.name: snapshot.is_healthy for snapshot in snapshots}
        if self.is_persistent:  # there is no exit status to report them
            source_health |= {error.source: False for error in self.invalid_sources}
        sink_health = {name: not health.error for name, health in self.context.sink_health.items()}
        # A live source has its own stall timeout, which depends on its frame rate.
        is_idle = time.monotonic() - self.last_result_at >= STALL_TIMEOUT_SECONDS
        is_stalled = is_idle and not (snapshots or self.is_persistent)
        return {
            "ok": not is_stalled and all(source_health.values()) and all(sink_health.values()),
            "sources": source_health,
            "sinks": sink_health,
            "visits": self.context.stats.visits,
            "shedding": [snapshot.name for snapshot in snapshots if snapshot.is_shedding],
            "outages": {
                snapshot.name: {"reason": snapshot.reason, "since": snapshot.outage_start}
                for snapshot in snapshots
                if not snapshot.is_online
            },
        }

    def render_frame(self, name: str, is_large: bool) -> RenderedFrame | None:
        """Return the annotated latest frame of the source `name`, or None if it has none."""
        results = {each.name: each.latest_result for each in self.registry.get_snapshots()}
        if (result := results.get(name)) is None:
            return None
        with self.render_lock:
            frame = self.frame_cache.get((name, is_large))
            if frame is None or (
                frame.result is not result
                and time.monotonic() - frame.rendered_at > MIN_RENDER_INTERVAL_SECONDS
            ):
                side = LARGE_PANE_SIDE if is_large else SMALL_PANE_SIDE
                jpeg = encode_jpeg(draw_result(format_result_labels(result), 0, side), JPEG_QUALITY)
                frame = RenderedFrame(result, jpeg, time.monotonic())
                self.frame_cache[name, is_large] = frame
            return frame


def format_result_labels(result: Result) -> Result:
    """Return `result` with display names as the labels that are drawn."""
    subjects = tuple(
        each._replace(label=each.label and format_label(each.label)) for each in result.subjects
    )
    return replace(result, label=result.label and format_label(result.label), subjects=subjects)


def get_frame_version(result: Result) -> str:
    """Return an identifier that differs for each frame of a pane."""
    return f"{result.source}#{result.frame}"


def describe_pane(snapshot: SourceSnapshot, requested_interval_seconds: float) -> dict[str, Any]:
    status: str = snapshot.status if snapshot.is_live else "online"
    reason = snapshot.describe_outage()
    result = snapshot.latest_result
    interval_seconds = max(requested_interval_seconds, 1 / snapshot.fps if snapshot.fps else 0)
    timeout_seconds = max(STALE_SECONDS, STALE_FRAME_INTERVALS * interval_seconds)
    is_overdue = result is not None and snapshot.result_age_seconds > timeout_seconds
    # A source that sheds load has a result for each keyframe only.
    if status == "online" and is_overdue and not (snapshot.is_stills or snapshot.is_shedding):
        status = "stale"
        reason = f"no frame for {snapshot.result_age_seconds:.0f} s"
    return {
        "name": snapshot.name,
        "live": snapshot.is_live,
        "status": status,
        "reason": "" if status == "online" else reason,
        "fps": None if snapshot.is_stills else snapshot.fps,
        "version": get_frame_version(result) if result else None,
    }
