"""The state that the sinks of one stream share."""

from dataclasses import dataclass, field

from dualview.streaming.backpressure import Backpressure
from dualview.streaming.state import SourceRegistry
from dualview.streaming.statistics import StreamStats


@dataclass
class SinkHealth:
    """The health of one sink, as `/healthz` and `/metrics` report it.

    Attributes:
        error: The current failure. Empty while the sink works.
        dropped_count: The frames, images, rows or messages that the sink could not deliver.
    """

    error: str = ""
    dropped_count: int = 0


@dataclass
class SinkContext:
    """What a sink may access besides the events that it receives.

    Attributes:
        stats: The stream's counters. Sinks only read them.
        source_registry: The state of each source. Sinks only read it.
        backpressure: Lets a congested sink pause the file readers.
        sink_health: The health of each registered sink, by name.
    """

    stats: StreamStats = field(default_factory=StreamStats)
    source_registry: SourceRegistry = field(default_factory=SourceRegistry)
    backpressure: Backpressure = field(default_factory=Backpressure)
    sink_health: dict[str, SinkHealth] = field(default_factory=dict)

    def register_sink(self, name: str) -> SinkHealth:
        """Return a new health record, which is reported under `name`."""
        health = SinkHealth()
        # Copy on write, because the HTTP server's threads iterate over the dictionary.
        self.sink_health = {**self.sink_health, name: health}
        return health
