"""The base class of URL readers: live decoding, timeouts and error translation."""

import ssl
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from typing import Any

import av

from dualview.decoding.container import decode_container
from dualview.decoding.decoder import VideoDecoder, select_video_stream
from dualview.errors import SourceError, get_first_line
from dualview.streaming.sources.names import redact_source_message
from dualview.streaming.sources.pacing import limit_frame_rate, pace_by_timestamp
from dualview.streaming.sources.parse import Source
from dualview.streaming.sources.scheduling.scheduled_decoder import ScheduledDecoder
from dualview.streaming.sources.source_frame import AuthenticationError, DecodedFrame, SourceOptions
from dualview.system.urls import Url

# By default, FFmpeg probes a stream for 5 s before it returns the first frame.
FAST_PROBE_OPTIONS = {"analyzeduration": "500000", "fpsprobesize": "0"}
FFMPEG_AUTHENTICATION_ERRORS = (av.error.HTTPUnauthorizedError, av.error.HTTPForbiddenError)
AUTHENTICATION_FAILED = "the server refused the login: check the user and password"


@contextmanager
def detect_timeout(timeout_seconds: float) -> Iterator[None]:
    """Raise TimeoutError if an FFmpeg call fails after `timeout_seconds` or more.

    The RTSP demuxer reports an interrupted read as invalid data.
    """
    start_time = time.monotonic()
    try:
        yield
    except av.error.FFmpegError as error:
        has_timed_out = time.monotonic() - start_time >= timeout_seconds
        if has_timed_out and not isinstance(error, FFMPEG_AUTHENTICATION_ERRORS):
            raise TimeoutError from None
        raise


def read_packets(container: Any, timeout_seconds: float) -> Iterator[Any]:
    """Demux a live stream, and raise TimeoutError if one read takes `timeout_seconds`.

    When a read times out, FFmpeg returns the packet that its parser has buffered, which would be
    mistaken for a new frame.
    """
    packets = container.demux()
    while True:
        start_time = time.monotonic()
        with detect_timeout(timeout_seconds):
            packet = next(packets, None)
        if time.monotonic() - start_time >= timeout_seconds:
            raise TimeoutError
        if packet is None:
            return
        yield packet


class Receiver(ABC):
    """Reads the frames of one connection to a URL.

    Args:
        source: The source, for its name and location.
        url: The parsed location.
        options: The timeout and the frame rate limit.
        stop_event: When set, ends a live stream.

    Attributes:
        is_live: Whether the server sends a live stream. Valid after the first frame.
        is_scheduled: Whether `options.scheduler` selects the frames, whose timestamps are then the
            `time.perf_counter()` of their arrival. Valid after the first frame.
    """

    def __init__(
        self, source: Source, url: Url, options: SourceOptions, stop_event: threading.Event
    ) -> None:
        self.source = source
        self.url = url
        self.options = options
        self.stop_event = stop_event
        self.is_live = False
        self.is_scheduled = False

    @abstractmethod
    def receive_frames(self) -> Iterator[DecodedFrame]:
        """Connect and yield frames. Library errors propagate to `read_frames`."""

    def read_frames(self) -> Generator[DecodedFrame, None, None]:
        """Connect and yield frames.

        Raises:
            SourceError: The connection or decoding failed. The message contains no secrets.
        """
        try:
            yield from self.receive_frames()
        except (av.error.FFmpegError, OSError, ValueError) as error:
            # Not chained, because the library's error contains the URL with its password.
            raise self.translate_error(error) from None

    def translate_error(self, error: BaseException) -> SourceError:
        """Convert a library error to a `SourceError` that contains no secrets."""
        name = self.source.name
        if isinstance(error, FFMPEG_AUTHENTICATION_ERRORS):
            return AuthenticationError(name, AUTHENTICATION_FAILED)
        if isinstance(error, ssl.SSLCertVerificationError):
            return SourceError(
                name,
                f"the server's certificate is not trusted ({error.verify_message.rstrip('.')}). "
                "If it is the camera's own, save it in a file and set SSL_CERT_FILE to that path",
            )
        if isinstance(error, av.error.ExitError | TimeoutError):
            return SourceError(name, f"not answering (timeout {self.options.timeout:g} s)")
        if isinstance(error, av.error.InvalidDataError):
            return SourceError(name, "not an image or a video, or damaged")
        if isinstance(error, OSError | av.error.FFmpegError):
            return SourceError(name, get_first_line(error))
        return SourceError(name, redact_source_message(self.source.location, get_first_line(error)))

    def decode_live_stream(
        self, container: Any, timeout_seconds: float, is_paced: bool = False
    ) -> Generator[DecodedFrame, None, None]:
        """Mark the source as live, and yield at most `options.fps` frames per second.

        Close the iterator before `container`, which another thread may be reading.

        Args:
            container: The open stream.
            timeout_seconds: The maximum time without a video packet.
            is_paced: Whether packets arrive in bursts, and are delayed to their timestamps.
        """
        name, options = self.source.name, self.options
        self.is_live = True
        self.is_scheduled = options.scheduler is not None
        packets = self.read_video_packets(container, timeout_seconds)
        if is_paced:
            packets = pace_by_timestamp(packets, self.stop_event)
        if options.scheduler is None:
            frames = decode_container(
                container, name, is_live=True, packets=packets, hardware=options.hardware
            )
            yield from limit_frame_rate(frames, options.fps)
            return
        decoder = VideoDecoder(container, name, is_live=True, hardware=options.hardware)
        scheduled_decoder = ScheduledDecoder(decoder, options.scheduler, self.stop_event)
        with closing(decoder), closing(scheduled_decoder.decode_packets(packets)) as stamped_frames:
            yield from limit_frame_rate(stamped_frames, options.fps, has_arrival_times=True)

    def read_video_packets(self, container: Any, timeout_seconds: float) -> Iterator[Any]:
        """Yield video packets, and raise `SourceError` after `timeout_seconds` without one.

        FFmpeg's own timeout does not expire while audio packets continue to arrive.
        """
        stream_index = select_video_stream(container, self.source.name).index
        deadline = time.monotonic() + timeout_seconds
        for packet in read_packets(container, timeout_seconds):
            if packet.stream.index == stream_index:
                yield packet
                deadline = time.monotonic() + timeout_seconds
            elif time.monotonic() > deadline:
                raise SourceError(self.source.name, f"no video for {timeout_seconds:g} s")
            if self.stop_event.is_set():
                return
