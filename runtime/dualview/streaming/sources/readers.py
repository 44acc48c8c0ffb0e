"""Frame iterators for any video source: file, camera, pipeline or URL."""

import re
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import takewhile
from typing import TYPE_CHECKING

from dualview.errors import SourceError
from dualview.imaging.images import MAX_PIXELS
from dualview.imaging.lazy_image import LazyImage
from dualview.streaming.sources.clock import repair_timestamps
from dualview.streaming.sources.mask import get_source_mask
from dualview.streaming.sources.names import redact_source_message
from dualview.streaming.sources.pacing import limit_frame_rate
from dualview.streaming.sources.parse import Source, SourceKind, SourceLike, parse_sources
from dualview.streaming.sources.roi import resolve_roi
from dualview.streaming.sources.source_frame import (
    AuthenticationError,
    DecodedFrame,
    SourceFrame,
    SourceOptions,
)
from dualview.system.urls import Url

if TYPE_CHECKING:
    from dualview.streaming.sources.network.receiver import Receiver


def decode_frames(source: Source, options: SourceOptions) -> Iterator[DecodedFrame]:
    """Open a local source with the reader for its kind."""
    # Lazy import: FFmpeg's libraries dominate start-up time, and still images do not need them.
    from dualview.streaming.sources import camera, gstreamer, video

    if source.kind is SourceKind.CAMERA:
        return camera.read_camera(source, options)
    if source.kind is SourceKind.CSI:
        pipeline = gstreamer.build_csi_pipeline(source.location, options)
        return gstreamer.read_pipeline(source, pipeline, options)
    if source.kind is SourceKind.PIPELINE:
        return gstreamer.read_pipeline(source, source.location, options)
    return video.read_video(source, options)


def read_local_frames(
    source: Source, options: SourceOptions, stop_event: threading.Event
) -> Generator[DecodedFrame, None, None]:
    try:
        yield from limit_frame_rate(
            takewhile(lambda _: not stop_event.is_set(), decode_frames(source, options)),
            options.fps if source.is_live else None,
        )
    except SourceError as error:
        if source.kind is not SourceKind.PIPELINE:
            raise
        is_unauthorized = re.search("Unauthorized|Forbidden", error.reason)
        error_type = AuthenticationError if is_unauthorized else type(error)
        # GStreamer's messages may quote any part of the pipeline.
        reason = redact_source_message(source.location, error.reason)
        raise error_type(source.name, reason) from None


def create_receiver(
    source: Source, url: Url, options: SourceOptions, stop_event: threading.Event
) -> "Receiver":
    # Lazy imports: only URLs need FFmpeg's protocols, and only HTTP needs requests.
    if url.scheme.startswith("http"):
        from dualview.streaming.sources.network.http_receiver import HttpReceiver

        return HttpReceiver(source, url, options, stop_event)
    from dualview.streaming.sources.network.ffmpeg_receiver import FfmpegReceiver

    return FfmpegReceiver(source, url, options, stop_event)


def read_frames(
    source: Source,
    options: SourceOptions,
    first_index: int = 0,
    stop_event: threading.Event | None = None,
) -> Generator[SourceFrame, None, None]:
    """Open `source` once, and yield its frames until it ends. It is not reconnected.

    Args:
        source: Any source except a local still image.
        options: Capture, timeout and ROI settings.
        first_index: The `frame_index` of the first frame.
        stop_event: When set, interrupts the waits between frames.

    Raises:
        SourceError: The source cannot be opened or read.
    """
    stop_event = stop_event or threading.Event()
    receiver = create_receiver(source, source.url, options, stop_event) if source.url else None
    frames = receiver.read_frames() if receiver else read_local_frames(source, options, stop_event)

    def is_live() -> bool:  # for a URL, it is unknown before the first frame
        return receiver.is_live if receiver else source.is_live

    mask = get_source_mask(options.masks, source.name)
    with closing(frames):  # a traceback would otherwise keep the connection, and its decoding slot
        for index, (decoded, timestamp) in enumerate(
            repair_timestamps(frames, source.name, is_live), first_index
        ):
            image = decoded if isinstance(decoded, LazyImage) else LazyImage(decoded)
            if image.width * image.height > MAX_PIXELS:
                size = f"{image.width}x{image.height}"
                reason = f"frame size {size} is over the limit of {MAX_PIXELS:,} pixels"
                raise SourceError(source.name, reason)
            if not options.defer_conversion:
                image = LazyImage(image.get_pixels())  # on this thread, in parallel with inference
            roi = resolve_roi(options.rois, source.name, image)
            frame_time = time.time() if is_live() else timestamp
            frame = SourceFrame(source.name, index, frame_time, image, roi, is_live(), mask=mask)
            if options.scheduler and receiver and receiver.is_scheduled:
                assert frame_time is not None and timestamp is not None
                frame = replace(
                    frame,
                    time=frame_time - (frame.received_at - timestamp),
                    received_at=timestamp,
                    is_scheduled=True,
                    is_shedding=options.scheduler.is_shedding,
                )
            yield frame


def open_frames(spec: SourceLike, options: SourceOptions) -> Generator[SourceFrame, None, None]:
    """Parse `spec` as one video or camera, and return its frames, read on the calling thread.

    Raises:
        SourceError: `spec` is invalid. Read errors are raised during iteration.
    """
    source = parse_sources([spec])[0]
    if isinstance(source, SourceError):
        raise source
    return read_frames(source, options)
