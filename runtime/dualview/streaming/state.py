"""Per-source state: the registry that owns it, and the immutable snapshots that sinks read."""

import math
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from threading import Lock

from dualview.results import Result, Visit
from dualview.streaming.events import SourceStatus, Status

STILLS_KEY = ""  # cannot collide with a source, whose name is never empty
STILLS_NAME = "images"
FROZEN_REASON = "it is repeating one frame"
STALL_TIMEOUT_SECONDS = 30
# A source counts as shedding load for this long after a skip, plus its keyframe interval.
SHEDDING_HOLD_SECONDS = 10
MAX_KEYFRAME_INTERVAL_SECONDS = 60
FPS_WINDOW_SIZE = 30  # the number of recent samples from which a frame rate is computed


def get_state_key(result: Result) -> str:
    """Return the registry key of `result`: its source name, or `STILLS_KEY` for a still image.

    Still images share one key, so that memory use does not grow with their number.
    """
    return STILLS_KEY if result.time is None else str(result.source)


@dataclass(frozen=True, slots=True)
class SourceSnapshot:
    """The state of one source at one instant.

    Only a live source has a meaningful status, outage and frame counts.

    Attributes:
        key: The registry key; see `get_state_key`.
        name: The name to show in outputs.
        is_live: Whether the source is a camera or a live stream, as opposed to a file.
        status: The connection status.
        reason: Why the source is not online.
        outage_start: The Unix time at which the current outage started, or None while online.
        is_stalled: Whether the source is online, but inference on its frames is overdue.
        received_count: Frames received.
        dropped_count: Frames replaced by a newer frame before inference.
        skipped_count: Frames that load shedding left undecoded.
        is_shedding: Whether it has skipped frames recently.
        reconnect_count: Recoveries from the offline status.
        visit_count: Finished visits.
        latest_result: The last result that the consumer received.
        result_age_seconds: Time since `latest_result`, or infinity if there is none.
        fps: Recent results per second.
    """

    key: str
    name: str
    is_live: bool
    status: Status
    reason: str
    outage_start: float | None
    is_stalled: bool
    received_count: int
    dropped_count: int
    skipped_count: int
    is_shedding: bool
    reconnect_count: int
    visit_count: int
    latest_result: Result | None
    result_age_seconds: float
    fps: float

    @property
    def is_stills(self) -> bool:
        return self.key == STILLS_KEY

    @property
    def is_online(self) -> bool:
        return self.status == "online"

    @property
    def is_healthy(self) -> bool:
        return self.is_online and not self.is_stalled

    def describe_outage(self) -> str:
        """Return the reason and the outage's start in local time, or "" while online."""
        if self.outage_start is None:
            return ""
        return f"{self.reason}, since {datetime.fromtimestamp(self.outage_start):%Y-%m-%d %H:%M:%S}"


def describe_shedding(snapshots: Sequence[SourceSnapshot]) -> str:
    """Return a line that names the live sources that shed load, or "" if there are none."""
    if not (names := [snapshot.name for snapshot in snapshots if snapshot.is_shedding]):
        return ""
    return (
        f"shedding load on {len(names)} of {len(snapshots)} cameras, which may miss a visit "
        f"between two keyframes: {', '.join(names)}"
    )


@dataclass(slots=True)
class _SourceState:
    """The mutable record behind a `SourceSnapshot`. It never leaves the registry."""

    status: Status = "offline"
    reason: str = "connecting"
    # Unix time:
    outage_start: float | None = field(default_factory=time.time)
    last_frame_time: float | None = None
    # Monotonic time:
    online_since: float = field(default_factory=time.monotonic)
    shedding_until: float = -math.inf
    result_times: deque[float] = field(default_factory=lambda: deque(maxlen=FPS_WINDOW_SIZE))

    received_count: int = 0
    dropped_count: int = 0
    skipped_count: int = 0
    reconnect_count: int = 0
    visit_count: int = 0
    latest_result: Result | None = None

    def compute_fps(self) -> float:
        times = self.result_times
        return (len(times) - 1) / max(times[-1] - times[0], 1e-9) if times else 0.0


class SourceRegistry:
    """Owns the state of every live source and open video. Thread-safe.

    Readers and the stream report events through the `record_*` methods, and sinks read snapshots.
    An event is applied at once, on the thread that reports it. Queueing it behind the frames
    would freeze the health of every source whenever the consumer stalls.

    Args:
        source_names: The videos and live sources, in the order that snapshots are listed.
        fps: The requested frame rate of live sources, if any.
        timeout_seconds: How late a frame may be before its source is reopened.
    """

    def __init__(
        self,
        source_names: Sequence[str] = (),
        fps: float | None = None,
        timeout_seconds: float = 0.0,
    ) -> None:
        self.frame_interval_seconds = 1 / fps if fps else 0.0
        self._stall_seconds = self.frame_interval_seconds + timeout_seconds + STALL_TIMEOUT_SECONDS
        self._source_indices = {name: index for index, name in enumerate(source_names)}
        self._lock = Lock()
        self._states: dict[str, _SourceState] = {}
        self._live_names: set[str] = set()
        self._external_names: set[str] = set()

    # Events from the reader threads

    def record_opened(self, name: str) -> None:
        """Register a source that is about to be read. A known source keeps its state."""
        with self._lock:
            self._ensure_state(name)

    def record_liveness(self, name: str, is_live: bool) -> None:
        """Record whether a source is live, and register it if it is new."""
        with self._lock:
            self._ensure_state(name)
            if is_live:
                self._live_names.add(name)
            else:
                self._live_names.discard(name)

    def record_external_camera(self, name: str) -> None:
        """Register a camera that another program reads. It is live, but has no state here."""
        self._external_names.add(name)

    def record_frame(
        self,
        name: str,
        frame_time: float | None,
        frozen_since: float | None = None,
        is_frame_dropped: bool = False,
    ) -> SourceStatus | None:
        """Record a frame from a live source.

        Args:
            name: The name of the source.
            frame_time: The Unix time of the frame.
            frozen_since: If the source is frozen, the Unix time of the first repeated frame.
            is_frame_dropped: Whether this frame, or the unread one before it, gets no result.

        Returns:
            The status event to publish, or None if the status is unchanged.
        """
        with self._lock:
            state = self._states[name]
            if state.received_count and state.status == "offline":
                state.reconnect_count += 1
            state.received_count += 1
            state.dropped_count += is_frame_dropped
            state.last_frame_time = frame_time
            if frozen_since is None:
                return self._set_status(name, "online", "", None)
            return self._set_status(name, "frozen", FROZEN_REASON, frozen_since)

    def record_skipped_frames(
        self, name: str, frame_count: int, keyframe_interval_seconds: float
    ) -> None:
        """Record that load shedding left `frame_count` frames of a live source undecoded."""
        interval_seconds = min(keyframe_interval_seconds, MAX_KEYFRAME_INTERVAL_SECONDS)
        with self._lock:
            state = self._states[name]
            state.skipped_count += frame_count
            state.shedding_until = time.monotonic() + SHEDDING_HOLD_SECONDS + interval_seconds

    def record_disconnection(self, name: str, reason: str) -> SourceStatus | None:
        """Mark a live source offline. Return the status event, or None if nothing changed."""
        with self._lock:
            last_frame_time = self._states[name].last_frame_time
            # The outage started when the first missing frame was due.
            due_time = (last_frame_time or math.inf) + self.frame_interval_seconds
            return self._set_status(name, "offline", reason, min(due_time, time.time()))

    # Events from the thread that iterates over the stream

    def record_result(self, result: Result) -> None:
        with self._lock:
            state = self._ensure_state(get_state_key(result))
            state.latest_result = result
            state.result_times.append(time.monotonic())

    def record_visit(self, visit: Visit) -> None:
        """Count a finished visit. A still image has no state of its own, so it is not counted."""
        if visit.finished and visit.start is not None:
            with self._lock:
                self._ensure_state(visit.source).visit_count += 1

    def record_end(self, name: str) -> None:
        """Discard a video's state, as a run may have thousands. A live source keeps its state."""
        with self._lock:
            if name not in self._live_names:
                del self._states[name]

    # Queries. Those that return one value are cheap enough to call for every frame.

    def is_live(self, key: str) -> bool:
        return key in self._live_names or key in self._external_names

    def has_live_sources(self) -> bool:
        return bool(self._live_names)

    def is_frozen(self, key: str) -> bool:
        state = self._states.get(key)
        return state is not None and state.status == "frozen"

    def get_fps(self, key: str) -> float:
        """Return a source's recent results per second, or 0 for an unknown `key`."""
        with self._lock:
            state = self._states.get(key)
            return state.compute_fps() if state else 0.0

    def get_display_name(self, key: str) -> str:
        """Return the name to show for `key`, which is unique among the sources."""
        if key != STILLS_KEY:
            return key
        # Neither a user-defined name nor a video's path can end with a slash.
        return f"{STILLS_NAME}/" if STILLS_NAME in self._source_indices else STILLS_NAME

    def count_dropped_frames(self) -> int:
        with self._lock:
            return sum(state.dropped_count for state in self._states.values())

    def get_snapshot(self, key: str) -> SourceSnapshot:
        """Return the current state of one source.

        Raises:
            KeyError: If the source has not been opened, or is a video that has ended.
        """
        with self._lock:
            return self._build_snapshot(key)

    def get_snapshots(self) -> list[SourceSnapshot]:
        """Return the current state of every source, in input order, with the still images last."""
        with self._lock:
            keys = sorted(self._states, key=lambda key: self._source_indices.get(key, math.inf))
            return [self._build_snapshot(key) for key in keys]

    def get_live_snapshots(self) -> list[SourceSnapshot]:
        return [snapshot for snapshot in self.get_snapshots() if snapshot.is_live]

    # The caller of each method below holds the lock.

    def _ensure_state(self, key: str) -> _SourceState:
        if key not in self._states:
            self._states[key] = _SourceState()
        return self._states[key]

    def _set_status(
        self, name: str, status: Status, reason: str, outage_start: float | None
    ) -> SourceStatus | None:
        state = self._states[name]
        if state.status == status and state.reason == reason:
            return None
        if status == "online":
            state.online_since = time.monotonic()
            state.outage_start = None
        elif state.outage_start is None:  # an ongoing outage keeps its start time
            state.outage_start = outage_start
        state.status = status
        state.reason = reason
        return SourceStatus(name, status, reason, state.outage_start)

    def _build_snapshot(self, key: str) -> SourceSnapshot:
        state = self._states[key]
        now = time.monotonic()
        result_age_seconds = now - state.result_times[-1] if state.result_times else math.inf
        idle_seconds = min(result_age_seconds, now - state.online_since)
        return SourceSnapshot(
            key=key,
            name=self.get_display_name(key),
            is_live=key in self._live_names,
            status=state.status,
            reason=state.reason,
            outage_start=state.outage_start,
            is_stalled=state.status == "online" and idle_seconds > self._stall_seconds,
            received_count=state.received_count,
            dropped_count=state.dropped_count,
            skipped_count=state.skipped_count,
            is_shedding=now < state.shedding_until,
            reconnect_count=state.reconnect_count,
            visit_count=state.visit_count,
            latest_result=state.latest_result,
            result_age_seconds=result_age_seconds,
            fps=state.compute_fps(),
        )
