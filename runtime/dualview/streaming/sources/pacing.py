"""Frame rate limiting and real-time pacing for live sources."""

import math
import threading
import time
from collections.abc import Iterator
from typing import Any

from dualview.streaming.sources.source_frame import DecodedFrame

# A timestamp further ahead of the clock or behind it than these limits is a discontinuity.
MAX_LEAD_SECONDS = 2.0
MAX_LAG_SECONDS = 30.0
DEFAULT_CAPTURE_FPS = 30
MIN_CAPTURE_FPS = 5  # sensors have a minimum frame rate, such as the IMX219's 2
MAX_JITTER_SECONDS = 0.05


def select_capture_fps(fps: float | None) -> int:
    """Return the frame rate to request of a local camera, whose output is then limited to `fps`."""
    return max(math.ceil(fps), MIN_CAPTURE_FPS) if fps else DEFAULT_CAPTURE_FPS


def limit_frame_rate(
    frames: Iterator[DecodedFrame], fps: float | None, has_arrival_times: bool = False
) -> Iterator[DecodedFrame]:
    """Drop frames so that at most `fps` per second remain. None disables the limit.

    Uses arrival times, because Motion JPEG has no timestamps. With `has_arrival_times`, those are
    the frames' timestamps.
    """
    period = 1 / fps if fps else 0.0
    # Without a tolerance, a source that already runs at `fps` would lose every early frame.
    tolerance = min(period / 2, MAX_JITTER_SECONDS)
    due_time = -math.inf
    for frame in frames:
        now = (frame[1] or 0) if has_arrival_times else time.monotonic()
        if now >= due_time - tolerance:
            # A frame that is late by less than one period does not shift the schedule.
            due_time = due_time + period if now - due_time < period else now + period
            yield frame


def pace_by_timestamp(packets: Iterator[Any], stop_event: threading.Event) -> Iterator[Any]:
    """Yield each PyAV packet at its decoding time, until `stop_event` is set.

    An HLS segment arrives in a burst, of which a live source would keep only the last frame.
    """
    offset = math.inf  # from decoding time to time.monotonic()
    for packet in packets:
        if packet.dts is not None:
            timestamp = float(packet.dts * packet.time_base)
            lead_seconds = offset + timestamp - time.monotonic()
            if not -MAX_LAG_SECONDS < lead_seconds < MAX_LEAD_SECONDS:
                offset = time.monotonic() - timestamp
            elif stop_event.wait(max(0, lead_seconds)):
                return
        yield packet
