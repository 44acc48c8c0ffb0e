"""A sink that prints results to stdout, as text or JSON lines."""

import json
import logging
import time
from collections.abc import Callable

from dualview.errors import SourceError
from dualview.results import Result, Visit
from dualview.streaming.events import Event
from dualview.streaming.sinks.console import Console
from dualview.system.redaction import escape_control_characters

log = logging.getLogger(__name__)


class StdoutSink:
    """Prints one line per frame or per visit.

    Args:
        as_json: Whether to print JSON instead of text.
        top_k: The number of candidates in a line of text.
        visits: Whether to print visits instead of frames. Text output of a tracked live source
            consists of visits in any case.
        every_frame: Whether object tracking is disabled.
        is_live: Returns whether the source with the given name is live.
        console: The output. Closing the sink closes it.
    """

    def __init__(
        self,
        as_json: bool,
        top_k: int,
        visits: bool,
        every_frame: bool,
        is_live: Callable[[str], bool],
        console: Console,
    ) -> None:
        self.as_json = as_json
        self.top_k = top_k
        self.visits = visits
        self.every_frame = every_frame
        self.is_live = is_live
        self.console = console

    def send(self, event: Event) -> None:
        if isinstance(event, SourceError):
            log.error("%s", event)
        if line := self.format_event(event):
            self.console.write_line(line, self.is_live(str(event.source)))

    def format_event(self, event: Event) -> str | None:
        if isinstance(event, SourceError) and self.as_json:
            return json.dumps({"source": event.source, "error": event.reason})
        if isinstance(event, Result) and not self.should_print_visits(str(event.source)):
            return json.dumps(event.to_json()) if self.as_json else self.format_result(event)
        if isinstance(event, Visit) and self.should_print_visits(event.source):
            if self.as_json and event.finished:
                return json.dumps(event.to_json())
            if not self.as_json and (event.finished or self.is_live(event.source)):
                return self.format_visit(event)
        return None

    def should_print_visits(self, source: str) -> bool:
        return self.visits or (self.is_live(source) and not (self.as_json or self.every_frame))

    def format_result(self, result: Result) -> str:
        location = result.source if result.time is None else f"{result.source} #{result.frame}"
        notes = [f"2 views, box {list(result.box)}" if result.box else "1 view"]
        if result.looks != result.views:
            notes.append(f"{result.looks} passes")
        notes.append(f"{result.latency_ms:.1f} ms")
        return escape_control_characters(
            f"{location}: {self.format_candidates(result)}  ({', '.join(notes)})"
        )

    def format_visit(self, visit: Visit) -> str:
        timing = ""
        if visit.start is not None and visit.end is not None:
            start = f"{visit.start:.1f} s"
            if self.is_live(visit.source):
                start = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(visit.start))
            duration = f"stayed {visit.end - visit.start:.1f} s" if visit.finished else "is here"
            timing = f"came at {start}, {duration}, "
        details = f"{self.format_candidates(visit)}  ({timing}box {list(visit.box)})"
        return escape_control_characters(f"{visit.source} visit {visit.id}: {details}")

    def format_candidates(self, record: Result | Visit) -> str:
        candidates = ", ".join(
            f"{each.label} {each.confidence:.1%}" for each in record.top[: self.top_k]
        )
        return f"unknown ({candidates})" if record.label is None else candidates

    def close(self) -> None:
        self.console.close()
