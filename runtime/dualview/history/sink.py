"""A sink that stores each visit in the history before any other sink announces it."""

import threading
from dataclasses import replace
from functools import partial
from pathlib import Path

from dualview.history.store import History
from dualview.imaging.lazy_image import LazyImage
from dualview.results import Visit
from dualview.streaming.events import Event
from dualview.streaming.sinks.context import SinkContext
from dualview.streaming.sinks.snapshots import encode_jpeg
from dualview.streaming.sinks.writer import Writer

MAX_QUEUE_BYTES = 64 * 2**20
MAX_IMAGE_SIDE = 960  # pixels
JPEG_QUALITY = 90
COMMIT_TIMEOUT_SECONDS = 2.0


class HistorySink:
    """Writes visits on a background thread, and enforces the history's size limit.

    Unlike other sinks, `send` waits for the commit, so it must be the first sink. After one
    timeout it stops waiting until a write succeeds, so that a failed disk does not stop inference.
    """

    def __init__(self, history: History, context: SinkContext) -> None:
        self.history = history
        self.registry = context.source_registry
        self.path = history.database.path
        self.health = context.register_sink("history")
        self.is_stalled = False
        self.is_cleanup_queued = False
        self.writer = Writer(self.path or "the history", self.health, MAX_QUEUE_BYTES, "visits")
        context.backpressure.register_check(self.writer.is_congested)
        self.queue_cleanup()

    def send(self, event: Event) -> None:
        if not isinstance(event, Visit):
            return
        is_live = self.registry.is_live(event.source)
        visit = replace(event, picture=LazyImage(event.picture.resize_to_fit(MAX_IMAGE_SIDE)))
        committed = threading.Event()
        task = partial(self.store_visit, visit, is_live, committed)
        is_queued = self.writer.submit(task, visit.image.nbytes, is_live)
        should_wait = is_queued and self.path and not self.is_stalled
        if should_wait and not committed.wait(COMMIT_TIMEOUT_SECONDS):
            self.is_stalled = True
            self.health.error = self.health.error or f"{self.path} is stalled or too slow"

    def link_kept_image(self, visit_id: int, path: Path, content: bytes) -> None:
        """Record that `--keep` saved `content` at `path`. It is queued behind the visit itself."""
        assert self.history.keep
        image = self.history.keep.describe_image(path, content)
        self.writer.submit(partial(self.history.link_kept_image, visit_id, image))

    def close(self) -> None:
        self.writer.close()

    def store_visit(self, visit: Visit, is_live: bool, committed: threading.Event) -> None:
        self.history.store_visit(visit, encode_jpeg(visit.image, JPEG_QUALITY), is_live)
        self.is_stalled = False
        committed.set()
        self.queue_cleanup()

    def queue_cleanup(self) -> None:
        if not (self.is_cleanup_queued or self.writer.is_closing):
            self.is_cleanup_queued = True
            self.writer.submit(self.run_cleanup)

    def run_cleanup(self) -> None:
        """Do one short step of retention, so that a new visit never waits long behind it."""
        self.is_cleanup_queued = False
        try:
            self.history.purge_deleted_visits()
            is_over_limit = self.history.is_over_limit()
            has_pruned = is_over_limit and self.history.prune_visits()
        except OSError as error:  # a retry would block the visits that are queued behind it
            self.health.error = f"cannot delete old visits: {error}"
            return
        if has_pruned:
            self.queue_cleanup()
        elif is_over_limit:
            self.health.error = (
                f"reviewed and recent visits fill --history-gb {self.history.max_bytes / 1e9:g}"
            )
