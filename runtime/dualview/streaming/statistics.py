"""A stream's aggregate counters, in constant memory."""

import time
from collections import deque
from collections.abc import Callable

from dualview.inference.profiling import compute_percentiles
from dualview.results import Result, Visit
from dualview.streaming.state import FPS_WINDOW_SIZE

LATENCY_WINDOW_SIZE = 10_000  # frames


class StreamStats:
    """Totals over all sources. The thread that iterates updates them; any thread may read them.

    Args:
        count_dropped_frames: Returns the value of `dropped`. The reader threads drop frames, so
            that count advances even while the stream is not iterated.

    Attributes:
        frames: Results delivered.
        looks: Forward passes of a network.
        visits: Finished visits.
        escalated_count: Frames that were escalated to the local view.
        failure_count: Inputs that failed.
    """

    def __init__(self, count_dropped_frames: Callable[[], int] = lambda: 0) -> None:
        self.frames = 0
        self.looks = 0
        self.visits = 0
        self.escalated_count = 0
        self.failure_count = 0
        self._count_dropped_frames = count_dropped_frames
        self._started_at = time.monotonic()
        self._latencies_ms: deque[float] = deque(maxlen=LATENCY_WINDOW_SIZE)
        # (monotonic time, value of `frames`) at the start of each recent batch
        self._batch_starts: deque[tuple[float, int]] = deque(maxlen=FPS_WINDOW_SIZE)

    def record_result(self, result: Result) -> None:
        self.frames += 1
        self.looks += result.looks
        if result.views == 2 and result.looks > 1:
            self.escalated_count += 1
        self._latencies_ms.append(result.latency_ms)

    def record_visit(self, visit: Visit) -> None:
        if visit.finished:
            self.visits += 1

    def record_failure(self) -> None:
        self.failure_count += 1

    def record_batch_start(self) -> None:
        self._batch_starts.append((time.monotonic(), self.frames))

    @property
    def dropped(self) -> int:
        """Live frames that a newer frame replaced before inference."""
        return self._count_dropped_frames()

    @property
    def escalation_rate(self) -> float:
        """The fraction of frames that were escalated to the local view."""
        return self.escalated_count / max(self.frames, 1)

    @property
    def fps(self) -> float:
        """Results per second over the most recent batches."""
        if len(self._batch_starts) < 2:
            return 0.0
        start_time, start_frame_count = self._batch_starts[0]
        end_time, end_frame_count = self._batch_starts[-1]
        return (end_frame_count - start_frame_count) / max(end_time - start_time, 1e-9)

    def latency_percentiles(self) -> dict[int, float]:
        """Return the latency in milliseconds by percentile, over the last 10,000 frames."""
        return compute_percentiles(self._latencies_ms.copy())

    def format_summary(self) -> str:
        """Return the totals as one line of text."""
        mean_fps = self.frames / max(time.monotonic() - self._started_at, 1e-9)
        parts = [
            f"{self.frames} frames ({mean_fps:.1f}/s)",
            f"{self.dropped} dropped",
            f"{self.failure_count} failed",
            f"{self.escalation_rate:.0%} escalated",
            f"{self.looks / max(self.frames, 1):.2f} forward passes per frame",
        ]
        if self.visits:
            parts.append(f"{self.visits} visits")
        for percentile, latency_ms in self.latency_percentiles().items():
            parts.append(f"p{percentile} {latency_ms:.1f} ms")
        return ", ".join(parts)
