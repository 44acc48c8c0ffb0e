"""When to search the frame for objects that are part of the background model."""

import math

from dualview.streaming.tracking.config import TrackingConfig


class SearchSchedule:
    """Schedules a search in the first frame, and after each global change. Times are in seconds.

    Attributes:
        changing_since: The start of the latest run of changes. An object that the next search
            finds is assumed to have been present since then.
    """

    def __init__(self, time: float, config: TrackingConfig) -> None:
        self.config = config
        self.changing_since = self.last_changed_at = self.due_at = time
        self.last_search_at = -math.inf
        self.backoff_seconds = 0.0

    def record_change(self, time: float) -> None:
        """Schedule a search for when the illumination has settled."""
        delay_seconds = self.config.search_delay_seconds
        if time - self.last_changed_at > 2 * delay_seconds:
            self.changing_since = time
        self.last_changed_at = time
        self.due_at = max(time + delay_seconds, self.last_search_at + self.backoff_seconds)

    def record_search(self, time: float) -> None:
        """Double the minimum interval if searches are frequent, as under a flashing light."""
        config = self.config
        is_frequent = time - self.last_search_at <= 2 * config.max_backoff_seconds
        backoff_seconds = max(
            2 * self.backoff_seconds * is_frequent, config.initial_backoff_seconds
        )
        self.backoff_seconds = min(backoff_seconds, config.max_backoff_seconds)
        self.last_search_at = time
        self.due_at = math.inf
