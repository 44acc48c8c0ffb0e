"""Decoding of an open PyAV container into timestamped images."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

import av
from packaging.version import Version

from dualview.decoding.decoder import VideoDecoder
from dualview.decoding.hardware import HardwareDecoding
from dualview.imaging.lazy_image import LazyImage

# Arguments for av.open. Before version 19, PyAV rejects a file whose metadata is not UTF-8.
# Version 17 is the last for Python 3.10.
LENIENT_METADATA: dict[str, Any] = (
    {"metadata_errors": "replace"} if Version(av.__version__).major < 19 else {}
)
DEFAULT_FPS = 25


def decode_container(
    container: Any,
    source_name: str,
    *,
    is_live: bool,
    packets: Iterator[Any] | None = None,
    hardware: HardwareDecoding | None = None,
) -> Iterator[tuple[LazyImage, float]]:
    """Yield each frame of the main video stream, with its time in seconds from the start.

    Args:
        container: An open PyAV input container.
        source_name: The name to use in errors and warnings.
        is_live: Whether the source is live; see `VideoDecoder`.
        packets: The packets to decode instead of `container.demux()`.
        hardware: The hardware decoder to try, if any.

    Raises:
        SourceError: The video is missing, undecodable, truncated or too large.
    """
    decoder = VideoDecoder(container, source_name, is_live=is_live, hardware=hardware)
    stream = decoder.stream
    fps = float(stream.guessed_rate or DEFAULT_FPS)
    start_pts = stream.start_time or 0
    with closing(decoder):
        images = decoder.decode_packets(packets or container.demux())
        for index, (image, pts, _) in enumerate(images):
            yield image, index / fps if pts is None else float((pts - start_pts) * stream.time_base)
