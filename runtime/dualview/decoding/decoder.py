"""Error-tolerant video decoding, which distinguishes corruption from truncation."""

import logging
from collections.abc import Iterator
from typing import Any

import av
from av.stream import Disposition

from dualview.decoding.hardware import FallbackDecoder, HardwareDecoding
from dualview.decoding.interface import DecodedImage, FrameDecoder
from dualview.decoding.software import SoftwareDecoder
from dualview.errors import SourceError

log = logging.getLogger(__name__)
TEXT_FORMATS = ("tty", "bin", "xbin", "adf", "idf")  # FFmpeg renders these text formats as video
# Consecutive undecodable packets after which a live stream fails. Exceeds any key frame interval.
MAX_BAD_PACKETS = 600
AVI_UNKNOWN_FRAME_COUNT = 2**30  # the placeholder that FFmpeg writes to a non-seekable output
THUMBNAIL_DISPOSITIONS = Disposition.attached_pic | Disposition.timed_thumbnails


def select_video_stream(container: Any, source_name: str) -> Any:
    """Return the decodable video stream with the largest frames, excluding thumbnails.

    FFmpeg's own selection ranks the default flag first, which a preview track may carry.

    Raises:
        SourceError: `container` has no video stream.
    """

    def rank_stream(stream: Any) -> tuple[bool, bool, int, bool]:
        codec = stream.codec_context
        pixel_count = codec.width * codec.height if codec else 0
        is_default = bool(stream.disposition & Disposition.default)
        return codec is not None, stream.frames != 1, pixel_count, is_default

    streams = [s for s in container.streams.video if not s.disposition & THUMBNAIL_DISPOSITIONS]
    if not streams or container.format.name in TEXT_FORMATS:
        raise SourceError(source_name, "not an image or a video")
    return max(streams, key=rank_stream)


class VideoDecoder:
    """Decodes the stream that `select_video_stream` selects, and skips corrupt packets.

    Args:
        container: An open PyAV input container.
        source_name: The name to use in errors and warnings.
        is_live: Whether the source is live. A live stream is decoded with minimal latency, may
            start between key frames and is not checked for truncation.
        hardware: The hardware decoder to try, if any.

    Raises:
        SourceError: There is no decodable video stream, or its frames exceed `MAX_PIXELS`.
    """

    def __init__(
        self,
        container: Any,
        source_name: str,
        *,
        is_live: bool,
        hardware: HardwareDecoding | None = None,
    ) -> None:
        self.container = container
        self.source_name = source_name
        self.is_live = is_live
        self.stream = select_video_stream(container, source_name)
        self.frame_decoder: FrameDecoder = SoftwareDecoder(
            self.stream, source_name, is_live=is_live
        )
        if hardware:
            self.frame_decoder = FallbackDecoder(
                self.frame_decoder, hardware, self.stream, source_name
            )
        self.frame_count = 0
        self.bad_packet_count = 0  # since the last decoded frame
        self.demuxed_seconds = 0.0
        self.is_truncated = False
        self.is_corrupt = False
        self.has_warned = False

    def decode_packets(self, packets: Iterator[Any]) -> Iterator[DecodedImage]:
        """Yield the frames in `packets`, which may include packets of other streams.

        Raises:
            SourceError: No frame decodes, a file is truncated, or a live stream has more than
                `MAX_BAD_PACKETS` consecutive undecodable packets.
        """
        for packet in self.filter_video_packets(packets):
            yield from self.decode_packet(packet)
        yield from self.decode_packet(None)  # flush
        self.finish()

    def close(self) -> None:
        self.frame_decoder.close()

    def finish(self) -> None:
        """Report truncation and corruption, after the last packet."""
        self.validate_end_of_stream()
        self.warn_once_if_corrupt()

    def filter_video_packets(self, packets: Iterator[Any]) -> Iterator[Any]:
        """Yield the packets of the selected stream, and record corruption and truncation.

        A packet flagged as corrupt indicates truncation if it is the last one of its stream.
        """
        corrupt_packets: dict[int, Any] = {}  # by stream index
        try:
            for packet in packets:
                if not packet.size:  # a repeated frame, or PyAV's flush packet
                    continue
                end_time = ((packet.pts or 0) + (packet.duration or 0)) * (packet.time_base or 0)
                self.demuxed_seconds = max(self.demuxed_seconds, float(end_time))
                stream_index = packet.stream.index
                deferred_packet = corrupt_packets.pop(stream_index, None)
                if deferred_packet is not None and stream_index == self.stream.index:
                    self.is_corrupt = True
                    yield deferred_packet
                if packet.is_corrupt:
                    corrupt_packets[stream_index] = packet
                elif stream_index == self.stream.index:
                    yield packet
        except av.error.InvalidDataError:
            self.is_truncated = True
        except IndexError:
            pass  # PyAV raises it at the end of a file that gained a stream, as after corruption
        if corrupt_packets:
            self.is_truncated = True

    def decode_packet(self, packet: Any) -> Iterator[DecodedImage]:
        try:
            frames = self.frame_decoder.decode(packet)
        except av.error.FFmpegError:
            self.bad_packet_count += 1
            if self.is_live and self.bad_packet_count > MAX_BAD_PACKETS:
                reason = f"{self.bad_packet_count} consecutive video packets cannot be decoded"
                raise SourceError(self.source_name, reason) from None
            if self.frame_count or not self.is_live:  # a live stream starts between key frames
                self.is_corrupt = True
            return
        for frame in frames:
            self.bad_packet_count = 0
            self.is_corrupt = self.is_corrupt or frame.is_corrupt
            self.warn_once_if_corrupt()
            yield frame
            self.frame_count += 1

    def warn_once_if_corrupt(self) -> None:
        if self.is_corrupt and not self.has_warned:
            self.has_warned = True
            message = "%s: damaged near frame %d; skipping data that cannot be decoded"
            log.warning(message, self.source_name, self.frame_count)

    def validate_end_of_stream(self) -> None:
        """Raise `SourceError` if no frame was decoded, or if a file is truncated."""
        name = self.source_name
        if not self.frame_count:
            if self.is_corrupt or self.is_truncated:
                raise SourceError(name, "damaged: no frame can be decoded")
            raise SourceError(name, "the video has no frames")
        if self.is_live:
            return
        if self.is_truncated or self.has_missing_frames():
            raise SourceError(name, f"damaged or truncated after frame {self.frame_count}")
        # The Matroska demuxer reports no error on truncation, but the header has the duration.
        duration = (self.container.duration or 0) / av.time_base
        if "matroska" in self.container.format.name and self.demuxed_seconds < duration - 1:
            reason = f"truncated at {self.demuxed_seconds:.1f} s of {duration:.1f} s"
            raise SourceError(name, reason)

    def has_missing_frames(self) -> bool:
        """Return whether an MP4 index or an AVI header lists frames beyond the end of the file."""
        stream = self.stream
        format_name = self.container.format.name
        if "mp4" in format_name and len(stream.index_entries):
            return bool(0 < (self.container.size or 0) <= stream.index_entries[-1].pos)
        if format_name == "avi" and stream.duration and stream.frames != AVI_UNKNOWN_FRAME_COUNT:
            # FFmpeg scales the duration by the fraction of the declared bytes that is present.
            return bool(max(stream.duration, self.frame_count) < stream.frames - 1)
        return False
