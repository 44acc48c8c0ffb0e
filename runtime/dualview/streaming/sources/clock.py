"""A strictly increasing clock for a recording, derived from its unreliable timestamps."""

import logging
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from statistics import median_low

from dualview.errors import SourceError
from dualview.streaming.sources.source_frame import DecodedFrame

log = logging.getLogger(__name__)
LOOKAHEAD_FRAME_COUNT = 5  # the longest run of outliers that is recognised as such
INTERVAL_WINDOW_SIZE = 15
DEFAULT_INTERVAL_SECONDS = 0.04
MAX_REGULAR_INTERVALS = 2.5  # a longer step, in frame intervals, is checked against later frames
# A step that exceeds both limits is a change of the camera's clock, not a gap in the recording.
MAX_GAP_SECONDS = 1800
MAX_GAP_INTERVALS = 1000


class MonotonicClock:
    """Maps timestamps to strictly increasing seconds since the first frame.

    A gap in the recording is preserved. An outlier, a backward step or an implausible forward
    step advances the clock by one frame interval.

    Args:
        first_timestamp: The timestamp that becomes time 0.
    """

    def __init__(self, first_timestamp: float) -> None:
        self.origin = first_timestamp
        self.time = 0.0
        self.intervals: deque[float] = deque(maxlen=INTERVAL_WINDOW_SIZE)
        self.repair_count = 0

    def is_regular(self, timestamp: float) -> bool:
        """Return whether `timestamp` follows the previous frame at about the usual interval."""
        step = timestamp - self.origin - self.time
        return bool(self.intervals) and 0 < step <= MAX_REGULAR_INTERVALS * median_low(
            self.intervals
        )

    def advance(self, timestamp: float, upcoming: Sequence[float] = ()) -> float:
        """Return the time of the next frame.

        Args:
            timestamp: The frame's timestamp, in seconds.
            upcoming: The timestamps of the following frames. Needed unless `is_regular`.
        """
        time = timestamp - self.origin
        if not self.is_regular(timestamp):
            time = self._resolve_irregular_time(timestamp, upcoming)
            self.repair_count += time != timestamp - self.origin
        self.intervals.append(time - self.time)
        self.time = time
        return time

    def _resolve_irregular_time(self, timestamp: float, upcoming: Sequence[float]) -> float:
        steps = [b - a for a, b in pairwise([timestamp, *upcoming]) if b > a]
        interval = median_low([*self.intervals, *steps] or [DEFAULT_INTERVAL_SECONDS])
        max_gap = max(MAX_GAP_SECONDS, MAX_GAP_INTERVALS * interval)
        step = timestamp - self.origin - self.time
        for frame_count, later_timestamp in enumerate(upcoming, 2):
            later_step = later_timestamp - self.origin - self.time
            is_in_order = 0 < step <= later_step
            if 0 < later_step <= max_gap and not is_in_order:  # the timeline resumes there
                return self.time + min(interval, later_step / frame_count)
        if 0 < step <= max_gap:
            return timestamp - self.origin
        self.origin = timestamp - self.time - interval
        self.repair_count += 1
        return self.time + interval


def repair_timestamps(
    frames: Iterator[DecodedFrame], source_name: str, is_live: Callable[[], bool]
) -> Iterator[DecodedFrame]:
    """Yield the `frames` of a recording with the times of a `MonotonicClock`.

    Frames are read ahead only at an irregular timestamp. If `is_live()`, they pass unchanged.
    """
    clock = None
    has_warned = False
    pending: deque[DecodedFrame] = deque()
    errors: list[SourceError] = []  # raised after the frames that precede it

    def read_ahead(frame_count: int) -> bool:
        try:
            while len(pending) < frame_count and (frame := next(frames, None)):
                pending.append(frame)
        except SourceError as error:
            errors.append(error)
        return bool(pending)

    while read_ahead(1):
        image, timestamp = pending.popleft()
        if timestamp is None or is_live():
            yield image, timestamp
        elif clock is None:
            clock = MonotonicClock(timestamp)
            yield image, clock.time
        else:
            if not clock.is_regular(timestamp):
                read_ahead(LOOKAHEAD_FRAME_COUNT)
            time = clock.advance(timestamp, [later for _, later in pending if later is not None])
            if clock.repair_count and not has_warned:
                has_warned = True
                message = "%s: invalid timestamp at %.1f s; using the frame rate where needed"
                log.warning(message, source_name, time)
            yield image, time
    if errors:
        raise errors[0]
