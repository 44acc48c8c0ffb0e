"""Graceful shutdown of `dv-run`: the signals that request it, and the work that it interrupted."""

import signal
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from dualview.cli.common import SIGNAL_EXIT_OFFSET
from dualview.errors import SourceError
from dualview.results import Result
from dualview.streaming.events import Event, SourceEnded
from dualview.streaming.sources import Source, SourceKind

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Shutdown:
    """The shutdown request of a run. Lock-free, so a signal handler or any thread may use it."""

    def __init__(self) -> None:
        self.is_requested = False
        self.signal_number = 0
        self.on_stop: Callable[[], None] = lambda: None

    def request_stop(self) -> None:
        self.is_requested = True
        self.on_stop()

    def is_signaled(self) -> bool:
        return self.signal_number != 0

    def get_exit_status(self) -> int:
        return SIGNAL_EXIT_OFFSET + self.signal_number

    @contextmanager
    def handle_signals(self, on_stop: Callable[[], None]) -> Iterator[None]:
        """Call `on_stop` on SIGINT or SIGTERM. Restore the previous handlers on exit."""

        def handle_signal(signal_number: int, _frame: object) -> None:
            for number in STOP_SIGNALS:  # a second signal ends the process immediately
                signal.signal(number, signal.SIG_DFL)
            self.signal_number = signal_number
            self.request_stop()

        self.on_stop = on_stop
        previous_handlers = [signal.signal(number, handle_signal) for number in STOP_SIGNALS]
        try:
            yield
        finally:
            for number, handler in zip(STOP_SIGNALS, previous_handlers, strict=True):
                signal.signal(number, handler)


class PendingInputs:
    """A sink that tracks which sources have not been read to their end."""

    def __init__(self, sources: Sequence[Source], is_live: Callable[[str], bool]) -> None:
        self.is_live = is_live
        self.still_counts = Counter(each.name for each in sources if each.kind is SourceKind.IMAGE)
        self.stream_names = {each.name for each in sources if each.kind is not SourceKind.IMAGE}

    def send(self, event: Event) -> None:
        if isinstance(event, SourceEnded):
            self.stream_names.discard(event.source)
        elif isinstance(event, SourceError) or (isinstance(event, Result) and event.time is None):
            self.still_counts[str(event.source)] -= 1

    def close(self) -> None:
        """Do nothing: this sink holds no resources."""

    def has_files(self) -> bool:
        """Return whether any still image or video file is unfinished."""
        has_stills = any(count > 0 for count in self.still_counts.values())
        return has_stills or not all(map(self.is_live, self.stream_names))
