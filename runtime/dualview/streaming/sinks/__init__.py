"""Sinks: the outputs to which `dv-run` sends a stream's events."""

from typing import Protocol

from dualview.streaming.events import Event


class Sink(Protocol):
    """A consumer of stream events."""

    def send(self, event: Event) -> None:
        """Handle an event, and ignore the types that do not apply.

        It runs on the inference thread, so it must not block.
        """

    def close(self) -> None:
        """Flush pending output and release resources.

        Raises:
            DualViewError: If an error caused output to be lost.
        """
