"""A limit on the searches of live sources, each of which takes about 15 forward passes."""

import threading
import time

# Throttled searches get at most this fraction of the inference thread's time.
SHEDDING_DUTY_CYCLE = 0.1


class SearchLimiter:
    """Allows one search at a time, so that many new cameras cannot stall inference. Thread-safe."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.owner: object | None = None
        self.acquired_at = self.released_at = 0.0

    def try_acquire(self, owner: object, is_throttled: bool) -> bool:
        """Return whether `owner` may search now. If so, it must call `release` afterwards."""
        with self.lock:
            now = time.monotonic()
            period_seconds = (self.released_at - self.acquired_at) / SHEDDING_DUTY_CYCLE
            if self.owner is not None or (is_throttled and now < self.acquired_at + period_seconds):
                return False
            self.owner = owner
            self.acquired_at = now
            return True

    def release(self, owner: object) -> None:
        """End the search of `owner`, if it has one."""
        with self.lock:
            if self.owner is owner:
                self.owner = None
                self.released_at = time.monotonic()
