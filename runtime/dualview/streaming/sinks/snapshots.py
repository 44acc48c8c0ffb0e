"""A sink that saves each visit's best image, and a copy of each still image, by label."""

import errno
import math
import os
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import cv2

from dualview.arrays import Pixels
from dualview.errors import DualViewError, get_first_line
from dualview.formats.snapshot_directory import encode_label
from dualview.results import Visit
from dualview.streaming.events import Event
from dualview.streaming.sinks.context import SinkContext
from dualview.streaming.sinks.disk import (
    find_unused_path,
    prepare_output,
    sanitize_stem,
    write_file,
)
from dualview.streaming.sinks.writer import SkippedError, Writer

MAX_QUEUE_BYTES = 64 * 2**20
# Raw pixels take about ten times the space of a JPEG. Beyond this backlog, images are encoded
# before they are queued, so that the queue still holds hundreds of them during a disk outage.
MAX_RAW_BACKLOG_BYTES = 16 * 2**20
JPEG_QUALITY = 95
RESCAN_INTERVAL_SECONDS = 60  # at the size limit, since the user may have deleted files
# In a writable directory, these concern one label or file name, and a retry would block the rest.
PATH_ERRNOS = (errno.ENAMETOOLONG, errno.EINVAL, errno.EILSEQ, errno.EEXIST, errno.EACCES)
SaveCallback = Callable[[int, Path, bytes], None]  # takes the visit ID, the path and the content


class PendingFile(NamedTuple):
    stem: str
    suffix: str
    get_content: Callable[[], bytes]
    queued_bytes: int  # the memory that it holds while queued


class SnapshotSink:
    """Saves images in one subdirectory per label. It never overwrites or deletes a file.

    Args:
        output_directory: The parent of the label directories.
        max_bytes: The size of `output_directory` beyond which images of live sources are skipped.
        context: The stream's shared state.
        on_saved: Called on the writer's thread for each saved image.
    """

    def __init__(
        self,
        output_directory: Path,
        max_bytes: float,
        context: SinkContext,
        on_saved: SaveCallback | None = None,
    ) -> None:
        self.on_saved = on_saved
        self.last_saved_path: dict[int, Future[Path]] = {}  # by visit ID; at most one entry
        self.output_directory = output_directory
        self.max_bytes = max_bytes
        self.registry = context.source_registry
        self.health = context.register_sink("keep")
        self.used_bytes = math.inf  # unknown until the first scan
        self.scanned_at = -math.inf
        self.last_names: dict[Path, tuple[str, int]] = {}  # directory: (stem, sequence number)
        self.writer = Writer(output_directory, self.health, MAX_QUEUE_BYTES, "images")
        context.backpressure.register_check(self.writer.is_congested)
        prepare_output(self.writer, self.create_directory)

    def send(self, event: Event) -> None:
        if isinstance(event, Visit) and event.finished:
            is_live = self.registry.is_live(event.source)
            defer_encoding = self.writer.pending_size[is_live] < MAX_RAW_BACKLOG_BYTES
            file = build_pending_file(event, is_live, defer_encoding)
            saved_path: Future[Path] = Future()
            task = partial(self.save_file, event.id, event.label, file, is_live, saved_path)
            is_queued = self.writer.submit(task, file.queued_bytes, is_live)
            self.last_saved_path = {event.id: saved_path} if is_queued else {}

    def find_saved_path(self, visit_id: int) -> Future[Path] | None:
        """Return the future path of the last visit sent. It stays pending while writes fail."""
        return self.last_saved_path.get(visit_id)

    def close(self) -> None:
        self.writer.close()

    def create_directory(self) -> None:
        if not self.output_directory.is_dir():
            self.output_directory.mkdir(parents=True, exist_ok=True)
            self.used_bytes = 0

    def save_file(
        self,
        visit_id: int,
        label: str | None,
        file: PendingFile,
        is_live: bool,
        saved_path: Future[Path],
    ) -> None:
        self.create_directory()
        content = file.get_content()
        if is_live and not self.has_capacity(len(content)):
            saved_path.cancel()
            limit_gb = self.max_bytes / 1e9
            raise SkippedError(f"{self.output_directory} has reached --keep-gb {limit_gb:g}")
        directory = self.output_directory / encode_label(label)
        last_stem, last_number = self.last_names.get(directory, ("", 1))
        first_number = last_number if file.stem == last_stem else 1
        path, number = find_unused_path(directory, file.stem, file.suffix, first_number)
        try:
            write_file(path, content)
        except OSError as error:
            if error.errno in PATH_ERRNOS and os.access(self.output_directory, os.W_OK):
                raise DualViewError(f"{directory.name}: {get_first_line(error)}") from error
            raise
        self.last_names[directory] = file.stem, number
        self.used_bytes += len(content)
        saved_path.set_result(path)
        if self.on_saved:
            self.on_saved(visit_id, path, content)

    def has_capacity(self, byte_count: int) -> bool:
        is_stale = time.monotonic() - self.scanned_at >= RESCAN_INTERVAL_SECONDS
        if self.used_bytes + byte_count > self.max_bytes and is_stale:
            files = (path for path in self.output_directory.rglob("*") if path.is_file())
            self.used_bytes = sum(path.stat().st_size for path in files)
            self.scanned_at = time.monotonic()
        return self.used_bytes + byte_count <= self.max_bytes


def build_pending_file(visit: Visit, is_live: bool, defer_encoding: bool) -> PendingFile:
    """Return the file to save for `visit`: a copy of a still image's file, or else a JPEG.

    With `defer_encoding`, the JPEG is encoded by the first call of `get_content`.
    """
    source_path = Path(visit.source)
    with suppress(OSError):  # the still image was deleted after it was decoded
        if visit.start is None and source_path.is_file():
            content = source_path.read_bytes()
            stem = source_path.stem[:60]
            return PendingFile(stem, source_path.suffix, lambda: content, len(content))
    stem = build_stem(visit.source, visit.start, is_live)
    image = visit.image
    if defer_encoding:  # cached, so that a retried write does not encode again
        return PendingFile(stem, ".jpg", cache(partial(encode_jpeg, image)), image.nbytes)
    jpeg = encode_jpeg(image)
    return PendingFile(stem, ".jpg", lambda: jpeg, len(jpeg))


def build_stem(source: str, start: float | None, is_live: bool) -> str:
    """Return the file name stem for a visit of `source` that began at `start`."""
    if is_live:
        return f"{sanitize_stem(source)}-{time.strftime('%Y%m%d-%H%M%S', time.localtime(start))}"
    offset = "" if start is None else f"-{start:07.1f}s"
    return sanitize_stem(Path(source).stem) + offset


def encode_jpeg(image: Pixels, quality: int = JPEG_QUALITY) -> bytes:
    return cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()
