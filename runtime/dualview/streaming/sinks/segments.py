"""Segmented recording of live sources, with a size limit that deletes the oldest segments."""

import errno
import logging
import math
import re
import shutil
import time
from pathlib import Path

from dualview.arrays import Pixels
from dualview.streaming.sinks.disk import find_unused_path
from dualview.streaming.sinks.video_file import VideoFile

log = logging.getLogger(__name__)
SEGMENT_SECONDS = 600
MIN_SEGMENT_COUNT = 10  # per source within the size limit, so that one deletion loses little
RESERVE_FRACTION = 0.1  # of the file system, left free for the other outputs
MAX_RESERVE_BYTES = 500e6
SPACE_CHECK_SECONDS = 5  # some file systems need this long to report space as freed
TIMESTAMP_PATTERN = r"\.dv-\d{8}T\d{6}Z(-\d+)?\.\w+"


class SegmentArchive:
    """Enforces the size limit on the segments in one directory, including those of earlier runs.

    It deletes no other file.

    Args:
        directory: The directory that holds the segments.
        stem: Manage only the segments with this file name stem, or all of them if None.
        max_bytes: The limit on the total size of the segments.
    """

    def __init__(self, directory: Path, stem: str | None, max_bytes: float) -> None:
        self.directory = directory
        self.max_bytes = max_bytes
        self.pattern = re.compile((".+" if stem is None else re.escape(stem)) + TIMESTAMP_PATTERN)
        self.open_paths: set[Path] = set()
        self.user_named_paths: list[Path] = []  # first segments, which the user named
        self.has_deleted = False
        self.budget_bytes = max_bytes  # lower if the file system is smaller
        self.checked_at = -math.inf

    @property
    def max_segment_bytes(self) -> float:
        return self.budget_bytes / (MIN_SEGMENT_COUNT * max(1, len(self.open_paths)))

    def measure_free_space(self) -> tuple[float, float]:
        """Return the free bytes and the bytes that must stay free."""
        usage = shutil.disk_usage(self.directory)
        if not usage.total:  # some network file systems report no size
            return math.inf, 0
        return usage.free, min(MAX_RESERVE_BYTES, RESERVE_FRACTION * usage.total)

    def enforce_reserve(self) -> None:
        """Restore the reserve if other files have used it."""
        if time.monotonic() - self.checked_at >= SPACE_CHECK_SECONDS:
            free_bytes, reserve_bytes = self.measure_free_space()
            if free_bytes < reserve_bytes:
                self.delete_oldest_segments()
            self.checked_at = time.monotonic()

    def delete_oldest_segments(self) -> None:
        """Delete the oldest closed segments, so that the open ones can grow to their full size.

        Raises:
            OSError: If deleting every segment would not free enough space. Nothing is deleted.
        """
        self.directory.mkdir(parents=True, exist_ok=True)
        timestamped_paths = [
            path for path in self.directory.iterdir() if self.pattern.fullmatch(path.name)
        ]
        statuses = {
            path: path.stat()
            for path in self.user_named_paths + timestamped_paths
            if path.is_file()
        }
        free_bytes, reserve_bytes = self.measure_free_space()
        archive_bytes = sum(status.st_size for status in statuses.values())
        usable_bytes = archive_bytes + free_bytes - reserve_bytes
        if usable_bytes < reserve_bytes / MIN_SEGMENT_COUNT:
            message = f"recording must leave {reserve_bytes / 1e6:.1f} MB of the disk free"
            raise OSError(errno.ENOSPC, message)
        self.budget_bytes = min(self.max_bytes, usable_bytes)
        self.checked_at = time.monotonic()
        closed_files = {
            path: status for path, status in statuses.items() if path not in self.open_paths
        }
        allowed_bytes = self.budget_bytes * (1 - 1 / MIN_SEGMENT_COUNT)
        excess_bytes = sum(status.st_size for status in closed_files.values()) - allowed_bytes
        for path in sorted(closed_files, key=lambda path: closed_files[path].st_mtime_ns):
            if excess_bytes <= 0:
                return
            if not self.has_deleted:
                limit = "--save-gb" if self.max_bytes <= usable_bytes else "the disk's reserve"
                message = "saved video has reached %s; deleting the oldest, starting with %s"
                log.warning(message, limit, path)
                self.has_deleted = True
            path.unlink(missing_ok=True)
            excess_bytes -= closed_files[path].st_size


class SegmentedRecording:
    """The recording of one live source, split into files by duration and size.

    Args:
        archive: The archive that the segments belong to.
        stem: The start of each file name, to which a UTC timestamp is appended.
        suffix: The file extension, which selects the container format.
        first_path: The path of the first segment, if it is not to have a timestamp.
    """

    def __init__(
        self, archive: SegmentArchive, stem: str, suffix: str, first_path: Path | None
    ) -> None:
        self.archive = archive
        self.stem = stem
        self.suffix = suffix
        self.next_path = first_path
        self.video: VideoFile | None = None
        if first_path:
            archive.user_named_paths.append(first_path)

    def write(self, image: Pixels, timestamp: float) -> None:
        """Write a frame at Unix time `timestamp`. After an `OSError`, a new segment starts."""
        try:
            if self.video and (self.is_full(self.video, timestamp) or self.video.is_detached()):
                self.close()
            self.video = self.video or self.open_segment(image, timestamp)
            self.archive.enforce_reserve()
            self.video.write(image, timestamp)
            self.next_path = None
        except OSError:
            if video := self.release_segment():
                video.abort()
            raise

    def open_segment(self, image: Pixels, timestamp: float) -> VideoFile:
        self.archive.delete_oldest_segments()
        utc_time = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(timestamp))
        timestamped_path, _ = find_unused_path(
            self.archive.directory, f"{self.stem}.dv-{utc_time}", self.suffix
        )
        video = VideoFile(self.next_path or timestamped_path, image, timestamp)
        self.archive.open_paths.add(video.path)
        return video

    def is_full(self, video: VideoFile, timestamp: float) -> bool:
        # The clock can jump backwards on a board without an RTC battery; that ends a segment too.
        has_expired = not 0 <= timestamp - video.start_time < SEGMENT_SECONDS
        return has_expired or video.bytes_written >= self.archive.max_segment_bytes

    def release_segment(self) -> VideoFile | None:
        video, self.video = self.video, None
        if video:
            self.archive.open_paths.discard(video.path)
        return video

    def close(self) -> None:
        if video := self.release_segment():
            video.close()
