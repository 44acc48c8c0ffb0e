"""Flow control from the sinks to the file readers."""

import threading
from collections.abc import Callable

POLL_SECONDS = 0.02


class Backpressure:
    """Pauses file readers while a sink's queue is full.

    Blocking in the sink instead would stall the inference thread, which live sources share.
    """

    def __init__(self) -> None:
        self.congestion_checks: list[Callable[[], bool]] = []

    def register_check(self, is_congested: Callable[[], bool]) -> None:
        """Add a predicate that pauses the readers while it is true. Reader threads call it."""
        self.congestion_checks.append(is_congested)

    def wait_for_capacity(self, stop_event: threading.Event) -> None:
        """Block until no sink is congested, or `stop_event` is set."""
        while any(is_congested() for is_congested in self.congestion_checks):
            if stop_event.wait(POLL_SECONDS):
                return
