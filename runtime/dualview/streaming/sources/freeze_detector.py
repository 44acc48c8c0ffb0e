"""Detection of a live source that repeats one frame.

Sensor noise makes consecutive frames of a working camera differ, even in a static scene.
"""

import numpy as np

from dualview.streaming.sources.source_frame import SourceFrame

FROZEN_SECONDS = 5.0
MIN_REPEAT_COUNT = 3
SAMPLE_ROW_STRIDE = 97


class FreezeDetector:
    """Tracks the current run of identical frames from one source."""

    def __init__(self) -> None:
        self.first_frame: SourceFrame | None = None
        self.repeat_count = 0

    @property
    def start_time(self) -> float | None:
        """The timestamp of the first frame in the current run of identical frames."""
        return self.first_frame.time if self.first_frame else None

    def is_frozen(self, frame: SourceFrame) -> bool:
        """Record `frame`, and return whether the source is frozen. Call it once per frame.

        A source is frozen after `MIN_REPEAT_COUNT` repeats that span `FROZEN_SECONDS`.
        """
        if self.first_frame is None or not has_equal_pixels(self.first_frame, frame):
            self.first_frame = frame
            self.repeat_count = 0
            return False
        self.repeat_count += 1
        return (
            self.repeat_count >= MIN_REPEAT_COUNT
            and frame.received_at - self.first_frame.received_at >= FROZEN_SECONDS
        )


def has_equal_pixels(a: SourceFrame, b: SourceFrame) -> bool:
    plane_pairs = list(zip(a.lazy_image.get_planes(), b.lazy_image.get_planes(), strict=False))
    # A sample of rows is compared first, because it distinguishes almost every pair.
    return all(
        np.array_equal(x[::stride], y[::stride])
        for stride in (SAMPLE_ROW_STRIDE, 1)
        for x, y in plane_pairs
    )
