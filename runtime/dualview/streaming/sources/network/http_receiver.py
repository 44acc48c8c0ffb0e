"""HTTP sources: images, snapshot cameras, video files, live streams and HLS.

The body is fetched here and passed to FFmpeg as a file object. FFmpeg's own HTTP client verifies
only the first certificate, and does not expose the response headers.
"""

import io
import logging
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

import av
from requests import Response

from dualview.arrays import Pixels
from dualview.decoding.container import LENIENT_METADATA, decode_container
from dualview.errors import SourceError
from dualview.imaging.images import decode_image
from dualview.streaming.sources.files import JPEG_VIDEO_SUFFIXES
from dualview.streaming.sources.network.chunk_readers import (
    ChunkReader,
    RangeReader,
    SpooledReader,
)
from dualview.streaming.sources.network.content import ContentSniffer
from dualview.streaming.sources.network.http_client import (
    HttpClient,
    HttpStatusError,
    get_file_size,
    iter_chunks,
)
from dualview.streaming.sources.network.receiver import (
    AUTHENTICATION_FAILED,
    FAST_PROBE_OPTIONS,
    Receiver,
)
from dualview.streaming.sources.source_frame import (
    AuthenticationError,
    BadRecordingError,
    DecodedFrame,
)

log = logging.getLogger(__name__)


class HttpReceiver(Receiver):
    """Reads an HTTP URL. The response determines the format, and whether the source is live."""

    def receive_frames(self) -> Iterator[DecodedFrame]:
        request_time = time.monotonic()
        with (
            HttpClient(self.url, self.options.timeout) as client,
            client.fetch_response(self.url.strip_userinfo()) as response,
        ):
            yield from self.read_response(client, response, request_time)

    def translate_error(self, error: BaseException) -> SourceError:
        if isinstance(error, HttpStatusError) and error.status_code in (401, 403):
            return AuthenticationError(self.source.name, AUTHENTICATION_FAILED)
        return super().translate_error(error)

    def read_response(
        self, client: HttpClient, response: Response, request_time: float
    ) -> Iterator[DecodedFrame]:
        """Detect the format of `response`, and yield its frames."""
        size = get_file_size(response)
        content = ContentSniffer(iter_chunks(response))
        is_mjpeg_file = self.url.path.lower().endswith(JPEG_VIDEO_SUFFIXES) and size is not None
        media_type = response.headers.get("Content-Type", "").partition(";")[0].strip().lower()
        if content.is_playlist():
            yield from self.read_hls(client, response.url, content.iter_chunks())
        elif not is_mjpeg_file and (image_data := content.read_image()):
            if self.options.fps:
                period_seconds = 1 / self.options.fps
                yield from self.poll_snapshots(client, image_data, request_time, period_seconds)
                return
            if "Last-Modified" not in response.headers and "ETag" not in response.headers:
                log.info("%s: a single image; to poll a camera, pass --fps", self.source.name)
            with self.translate_recording_errors():
                yield self.decode_image_data(image_data), None
        elif media_type == "text/html" and b"<" in content.peek(16):
            raise SourceError(self.source.name, "the URL is a web page, not an image or a video")
        elif size is None and not content.is_complete_video():
            yield from self.decode_body(ChunkReader(content.iter_chunks()), self.options.timeout)
        else:
            reader: RangeReader | SpooledReader
            if size and response.headers.get("Accept-Ranges") == "bytes":
                reader = RangeReader(content.iter_chunks(), size, client, response.url)
            else:
                reader = SpooledReader(content.iter_chunks(), size)
            with closing(reader):
                yield from self.decode_recording(reader)

    def read_hls(
        self, client: HttpClient, url: str, playlist_chunks: Iterator[bytes]
    ) -> Iterator[DecodedFrame]:
        # Lazy import: only HLS needs m3u8 and cryptography.
        from dualview.streaming.sources.network.hls import HlsReader

        hls_reader = HlsReader(client, url, playlist_chunks, self.stop_event)
        reader = ChunkReader(hls_reader.iter_chunks())
        if hls_reader.is_live:
            yield from self.decode_body(reader, hls_reader.timeout_seconds, is_paced=True)
        else:
            yield from self.decode_recording(reader)

    def poll_snapshots(
        self, client: HttpClient, image_data: bytes, request_time: float, period_seconds: float
    ) -> Iterator[DecodedFrame]:
        """Yield `image_data`, requested at `request_time`, and then a new image every period."""
        self.is_live = True
        while True:
            yield self.decode_image_data(image_data), None
            request_time = max(request_time + period_seconds, time.monotonic())
            if self.stop_event.wait(request_time - time.monotonic()):
                return
            with client.fetch_response(self.url.strip_userinfo()) as response:
                image_data = ContentSniffer(iter_chunks(response)).read_image() or b""

    def decode_image_data(self, data: bytes) -> Pixels:
        return decode_image(io.BytesIO(data), "BGR", name=self.source.name)

    def decode_recording(self, reader: ChunkReader) -> Iterator[DecodedFrame]:
        with self.translate_recording_errors():
            yield from self.decode_body(reader, None)

    @contextmanager
    def translate_recording_errors(self) -> Iterator[None]:
        """Raise decoding errors as `BadRecordingError`: unlike network errors, they recur."""
        try:
            yield
        except SourceError as error:
            raise BadRecordingError(self.source.name, error.reason) from None
        except av.error.FFmpegError as error:
            raise BadRecordingError(self.source.name, self.translate_error(error).reason) from None

    def decode_body(
        self, reader: ChunkReader, timeout_seconds: float | None, is_paced: bool = False
    ) -> Iterator[DecodedFrame]:
        """Decode a live stream with a video timeout, or a recording if the timeout is None."""
        options = {"protocol_whitelist": "none", **(FAST_PROBE_OPTIONS if timeout_seconds else {})}
        try:
            with av.open(reader, "r", container_options=options, **LENIENT_METADATA) as container:
                if timeout_seconds:
                    frames = self.decode_live_stream(container, timeout_seconds, is_paced)
                    with closing(frames):
                        for frame in frames:
                            reader.raise_if_failed()  # frames flushed after a failure are stale
                            yield frame
                else:
                    yield from decode_container(
                        container, self.source.name, is_live=False, hardware=self.options.hardware
                    )
        except (av.error.FFmpegError, SourceError):
            reader.raise_if_failed()  # a network error is the cause of the decoding error
            raise
        reader.raise_if_failed()
