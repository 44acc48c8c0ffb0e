"""Decoding on the CPU, with FFmpeg's own codecs."""

from collections.abc import Iterable
from fractions import Fraction
from typing import Any

import av

from dualview.decoding.converter import FrameConverter, compute_display_size
from dualview.decoding.interface import DecodedImage
from dualview.decoding.planes import wrap_video_frame
from dualview.errors import SourceError
from dualview.imaging.images import MAX_PIXELS


class SoftwareDecoder:
    """A `FrameDecoder` that uses the codec context of `stream`.

    Args:
        stream: A PyAV video stream.
        source_name: The name to use in errors.
        is_live: Whether to minimise latency instead of maximising throughput.

    Raises:
        SourceError: FFmpeg lacks the codec, or the frames exceed `MAX_PIXELS`.
    """

    is_asynchronous = False

    def __init__(self, stream: Any, source_name: str, *, is_live: bool) -> None:
        self.source_name = source_name
        self.codec = stream.codec_context
        if self.codec is None:
            raise SourceError(source_name, "FFmpeg has no decoder for the video stream")
        validate_frame_size(source_name, self.codec.width, self.codec.height)
        self.codec.options = {"max_pixels": str(MAX_PIXELS)}
        # Frame threading adds one frame of latency per thread.
        self.codec.thread_type = "SLICE" if is_live else "AUTO"
        aspect = stream.sample_aspect_ratio
        self.container_aspect = aspect if aspect != self.codec.sample_aspect_ratio else None
        self.converter = FrameConverter()

    def decode(self, packet: Any) -> Iterable[DecodedImage]:
        # Converted lazily, so that a conversion error is not mistaken for a corrupt packet.
        return map(self.wrap_frame, self.codec.decode(packet))

    def reset(self) -> None:
        self.codec.flush_buffers()

    def close(self) -> None:
        """Do nothing: the container owns the codec context."""

    def wrap_frame(self, frame: av.VideoFrame) -> DecodedImage:
        # The container overrides the codec's value, which may change mid-stream.
        pixel_aspect = Fraction(self.container_aspect or self.codec.sample_aspect_ratio or 1)
        validate_frame_size(self.source_name, *compute_display_size(frame, pixel_aspect))
        image = wrap_video_frame(frame, pixel_aspect, self.converter)
        return DecodedImage(image, frame.pts, frame.is_corrupt)


def validate_frame_size(source_name: str, width: int, height: int) -> None:
    """Raise `SourceError` if a frame has more than `MAX_PIXELS` pixels."""
    if width * height > MAX_PIXELS:
        reason = f"frame size {width}x{height} is over the limit of {MAX_PIXELS:,} pixels"
        raise SourceError(source_name, reason)
