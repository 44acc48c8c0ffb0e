"""A sink that saves annotated images and videos."""

import io
import math
import os
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from PIL import Image

from dualview.arrays import Pixels
from dualview.errors import DualViewError, get_first_line
from dualview.imaging.overlay import draw_result
from dualview.results import Result
from dualview.streaming.events import Event, SourceEnded
from dualview.streaming.sinks.context import SinkContext
from dualview.streaming.sinks.disk import (
    find_unused_path,
    prepare_output,
    sanitize_stem,
    write_file,
)
from dualview.streaming.sinks.segments import SegmentArchive, SegmentedRecording
from dualview.streaming.sinks.video_file import VideoFile
from dualview.streaming.sinks.writer import Writer
from dualview.streaming.sources import Source, SourceKind
from dualview.streaming.state import get_state_key

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp")
VIDEO_SUFFIXES = (".mp4", ".mkv", ".mov")
MAX_QUEUED_FRAMES = 8


def validate_save_path(path: Path, sources: Sequence[Source], overwrite: bool) -> bool:
    """Validate the value of `--save`, and return whether it is a file instead of a directory.

    Raises:
        ValueError: If `path` is a URL or an input, does not suit the number or kind of `sources`,
            or is an existing file while `overwrite` is false.
    """
    suffix = path.suffix.lower()
    if re.match(r"\w\w+:/", str(path)):
        raise ValueError("the value must be a path, not a URL")  # unquoted: it may hold a password
    if path.is_dir() or not (suffix or path.exists()):
        return False
    if path.exists() and any(is_read_by_source(path, source) for source in sources):
        raise ValueError(f"{path} is an input")
    if len(sources) > 1:
        raise ValueError(f"{path} must be a directory, because there are {len(sources)} inputs")
    if sources:
        suffixes = IMAGE_SUFFIXES if sources[0].kind is SourceKind.IMAGE else VIDEO_SUFFIXES
        if suffix not in suffixes:
            raise ValueError(
                f"for this input, {path} must be a directory or end in {', '.join(suffixes)}"
            )
    if path.exists() and not overwrite:  # in `--save *.jpg`, the first input becomes the output
        raise ValueError(f"{path} exists; pass --overwrite to replace it")
    return True


def is_read_by_source(path: Path, source: Source) -> bool:
    if source.kind is SourceKind.PIPELINE:
        return path.name in source.location
    return os.path.exists(source.location) and path.samefile(source.location)


class FileRecording:
    """The annotated copy of a video file.

    A write error ends the recording, because a copy with a gap would appear to be complete.
    """

    def __init__(self, get_path: Callable[[], Path]) -> None:
        self.get_path = get_path
        self.video: VideoFile | None = None
        self.error = ""

    def write(self, image: Pixels, timestamp: float) -> None:
        if self.error:
            raise DualViewError(self.error)
        try:
            if self.video and self.video.is_detached():
                self.close()
            self.video = self.video or VideoFile(self.get_path(), image, timestamp)
            self.video.write(image, timestamp)
        except OSError as error:
            self.error = get_first_line(error)
            video, self.video = self.video, None
            if video:
                video.abort()
            raise DualViewError(self.error) from error

    def close(self) -> None:
        video, self.video = self.video, None
        if video:
            video.close()


class RecordingSink:
    """Draws and encodes results on a background thread.

    While the encoder is busy, files are paused and the frames of live sources are dropped.

    Args:
        output_path: The output file or directory.
        is_single_file: Whether `output_path` is a file.
        context: The stream's shared state.
        max_bytes: The total size of live recordings beyond which the oldest are deleted.
    """

    def __init__(
        self,
        output_path: Path,
        is_single_file: bool,
        context: SinkContext,
        max_bytes: float = math.inf,
    ) -> None:
        self.output_path = output_path
        self.is_single_file = is_single_file
        self.registry = context.source_registry
        self.health = context.register_sink("save")
        self.video_sources: set[str] = set()  # those that have not ended
        self.truncated_sources: set[str] = set()  # video files of which a frame was dropped
        self.sequence_numbers: dict[str, int] = {}  # the last one used, by file name stem
        self.recordings: dict[str, FileRecording | SegmentedRecording] = {}
        directory = output_path.parent if is_single_file else output_path
        self.archive = SegmentArchive(
            directory, output_path.stem if is_single_file else None, max_bytes
        )
        self.writer = Writer(output_path, self.health, MAX_QUEUED_FRAMES, "frames", is_lossy=True)
        context.backpressure.register_check(self.writer.is_congested)
        prepare_output(self.writer, partial(directory.mkdir, parents=True, exist_ok=True))

    def send(self, event: Event) -> None:
        if isinstance(event, SourceEnded):
            self.video_sources.discard(event.source)
            self.truncated_sources.discard(event.source)
            self.writer.submit(partial(self.close_recording, event.source))
        elif isinstance(event, Result):
            key = get_state_key(event)
            is_live = self.registry.is_live(key)
            task = partial(self.save_result, event, is_live, self.registry.get_fps(key))
            is_queued = self.writer.submit(task, 1, is_live)
            if event.time is not None:
                self.video_sources.add(key)
                if not (is_queued or is_live or key in self.truncated_sources):
                    self.truncated_sources.add(key)
                    self.writer.submit(partial(self.truncate_recording, key))

    def close(self) -> None:
        for source in list(self.video_sources):
            self.writer.submit(partial(self.close_recording, source))
        self.writer.close()

    def save_result(self, result: Result, is_live: bool, fps: float) -> None:
        image = draw_result(result, fps)
        source = str(result.source)
        if result.time is None:
            path, encoded = self.allocate_path(source, ".jpg"), io.BytesIO()
            image_format = Image.registered_extensions()[path.suffix.lower()]
            Image.fromarray(image[..., ::-1]).save(encoded, image_format, quality=92)
            write_file(path, encoded.getvalue(), overwrite=self.is_single_file)
            return
        if source not in self.recordings:
            if not is_live:
                self.recordings[source] = FileRecording(partial(self.allocate_path, source, ".mp4"))
            elif self.is_single_file:
                path = self.output_path
                self.recordings[source] = SegmentedRecording(
                    self.archive, path.stem, path.suffix, path
                )
            else:
                self.recordings[source] = SegmentedRecording(
                    self.archive, sanitize_stem(source), ".mp4", None
                )
        self.recordings[source].write(image, result.time)

    def truncate_recording(self, source: str) -> None:
        """End the copy of a video file at its first dropped frame, so that it has no gap."""
        recording = FileRecording(partial(self.allocate_path, source, ".mp4"))
        recording.error = f"frames of {source} were dropped during a write error"
        try:
            self.close_recording(source)
        finally:
            self.recordings[source] = recording

    def close_recording(self, source: str) -> None:
        try:
            if video := self.recordings.pop(source, None):
                video.close()
        except OSError as error:  # the last fragment is lost, so a retry cannot succeed
            raise DualViewError(get_first_line(error)) from error

    def allocate_path(self, source: str, suffix: str) -> Path:
        """Return the output path for `source`. In a directory, it is never an existing file."""
        if self.is_single_file:
            return self.output_path
        stem = sanitize_stem(Path(source).stem)
        first_number = self.sequence_numbers.get(stem, 1)
        path, self.sequence_numbers[stem] = find_unused_path(
            self.output_path, stem, suffix, first_number
        )
        return path
