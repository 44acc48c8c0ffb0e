"""Local video files, read with PyAV."""

from collections.abc import Iterator
from typing import Any

import av

from dualview.decoding.container import LENIENT_METADATA, decode_container
from dualview.decoding.decoder import select_video_stream
from dualview.errors import SourceError, get_first_line
from dualview.streaming.sources.parse import Source
from dualview.streaming.sources.source_frame import DecodedFrame, SourceOptions


def open_video_file(source: Source) -> Any:
    # Without the prefix, FFmpeg would interpret a name such as concat:a|b as a protocol.
    return av.open(f"file:{source.location}", **LENIENT_METADATA)


def read_video(source: Source, options: SourceOptions) -> Iterator[DecodedFrame]:
    """Yield every frame of a video file. Raise `SourceError` if it cannot be read."""
    try:
        with open_video_file(source) as container:
            yield from decode_container(
                container, source.name, is_live=False, hardware=options.hardware
            )
    except av.error.InvalidDataError:
        raise SourceError(source.name, "not an image or a video, or damaged") from None
    except (av.error.FFmpegError, OSError) as error:
        raise SourceError(source.name, get_first_line(error)) from error


def count_frames(source: Source) -> int | None:
    """Return the frame count in a video file's header, or None if it is absent or unreadable."""
    try:
        with open_video_file(source) as container:
            return int(select_video_stream(container, source.name).frames) or None
    except (av.error.FFmpegError, OSError, SourceError):
        return None
