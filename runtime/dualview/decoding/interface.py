"""The interface that the software and hardware decoders implement."""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple, Protocol, get_args

from dualview.imaging.lazy_image import LazyImage

DecoderName = Literal["auto", "cpu", "nvdec"]
DECODER_NAMES: tuple[DecoderName, ...] = get_args(DecoderName)


class HardwareDecoderError(Exception):
    """The hardware decoder is absent, refuses the stream or has failed."""


class DecodedImage(NamedTuple):
    image: LazyImage
    pts: int | None  # in the stream's time base
    is_corrupt: bool = False


class FrameDecoder(Protocol):
    """Decodes the packets of one video stream. One thread uses it at a time."""

    @property
    def is_asynchronous(self) -> bool:
        """Whether it decodes in the background, which makes draining it expensive."""

    def decode(self, packet: Any) -> Iterable[DecodedImage]:
        """Return the images that are ready after `packet`, in presentation order.

        None drains the decoder, which then needs `reset`.

        Raises:
            av.error.FFmpegError: `packet` is corrupt.
            HardwareDecoderError: The hardware cannot continue.
        """

    def reset(self) -> None:
        """Discard the reference frames and any undelivered images."""

    def close(self) -> None: ...
