"""Hardware decoding that is validated against the software decoder, and falls back to it."""

import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import av
import cv2
import numpy as np

from dualview.decoding.interface import DecodedImage, FrameDecoder, HardwareDecoderError
from dualview.errors import UnusableSourceError, get_first_line
from dualview.imaging.lazy_image import LazyImage
from dualview.imaging.yuv import YuvImage
from dualview_plugins.layout import PixelFormat

log = logging.getLogger(__name__)
MAX_RETAINED_PACKETS = 1000  # exceeds any keyframe interval
MAX_MEAN_ERROR_LEVELS = 3.0


@dataclass(frozen=True)
class HardwareDecoding:
    """The hardware decoder of a stream's sources.

    Attributes:
        create_decoder: Takes a PyAV video stream and its first image, decoded in software. It
            raises `HardwareDecoderError` to refuse the stream.
        is_required: Whether a refusal fails the source, instead of falling back to software.
    """

    create_decoder: Callable[[Any, YuvImage], FrameDecoder]
    is_required: bool = False
    reported_reasons: dict[str, object] = field(default_factory=dict, compare=False)

    def report_refusal(self, source_name: str, reason: str) -> None:
        """Log each `reason` once, or raise `UnusableSourceError` if the hardware is required."""
        if self.is_required:
            raise UnusableSourceError(source_name, f"{reason}; use --decoder auto or cpu")
        token = object()
        if self.reported_reasons.setdefault(reason, token) is token:  # atomic across threads
            log.warning("%s: decoding in software: %s", source_name, reason)


class FallbackDecoder:
    """A `FrameDecoder` that uses the hardware for as long as it works.

    The first image is decoded in software. It shows whether the stream needs a conversion that only
    the host has, and is the reference for the hardware's first image. The packets since the last
    delivered keyframe are retained, so that a change of decoder loses and repeats no image.
    """

    def __init__(
        self, software: FrameDecoder, hardware: HardwareDecoding, stream: Any, source_name: str
    ) -> None:
        self.software = self.active = software
        self.hardware = hardware
        self.stream = stream
        self.source_name = source_name
        self.has_first_image = False
        self.reference: LazyImage | None = None  # until the hardware has reproduced it
        self.retained_packets: list[Any] = []
        self.delivered_count = 0  # images of `retained_packets`

    @property
    def is_asynchronous(self) -> bool:
        return self.active.is_asynchronous

    def decode(self, packet: Any) -> Iterable[DecodedImage]:
        if self.has_first_image and self.active is self.software:
            return self.decode_in_software(packet)
        self.retain_packet(packet)
        try:
            if self.has_first_image:
                images = self.decode_on_hardware([packet])
            elif first := next(iter(self.software.decode(packet)), None):
                self.has_first_image = True
                self.start_hardware(first.image)
                images = self.decode_on_hardware(self.retained_packets)
            else:
                return []
        except HardwareDecoderError as error:
            return self.fall_back(str(error))
        self.delivered_count += len(images)
        return images

    def reset(self) -> None:
        self.active.reset()
        self.reference = None  # the next image is another one
        self.retained_packets = []
        self.delivered_count = 0

    def close(self) -> None:
        self.active.close()

    def retain_packet(self, packet: Any) -> None:
        packets = self.retained_packets
        packets.append(packet)
        if packet is not None and packet.is_keyframe:
            # Until the first image, the packets before the first keyframe are undecodable.
            keyframe_indices = [index for index, each in enumerate(packets) if each.is_keyframe]
            last_index = max(self.delivered_count, keyframe_indices[0] * (not self.has_first_image))
            start = max((index for index in keyframe_indices if index <= last_index), default=0)
        else:
            start = max(0, len(packets) - MAX_RETAINED_PACKETS)
        del packets[:start]
        self.delivered_count = max(0, self.delivered_count - start)

    def start_hardware(self, image: LazyImage) -> None:
        if not isinstance(image, YuvImage) or image.pixel_format is not PixelFormat.I420:
            raise HardwareDecoderError(
                "hardware decoding needs upright 8-bit 4:2:0 SDR video with square pixels"
            )
        self.active = self.hardware.create_decoder(self.stream, image)
        self.reference = image

    def decode_on_hardware(self, packets: Sequence[Any]) -> list[DecodedImage]:
        try:
            images = [image for packet in packets for image in self.active.decode(packet)]
        except av.error.FFmpegError as error:
            if self.reference is None:
                raise
            raise HardwareDecoderError(f"the hardware failed: {get_first_line(error)}") from None
        if self.reference and (images or packets[-1] is None):
            if not images or compute_error(images[0].image, self.reference) > MAX_MEAN_ERROR_LEVELS:
                raise HardwareDecoderError("the hardware's first frame differs from the CPU's")
            self.reference = None
        return images

    def decode_in_software(self, packet: Any) -> Iterable[DecodedImage]:
        """Decode `packet`, omitting the images that the hardware has already delivered."""
        images = iter(self.software.decode(packet))
        while self.delivered_count and next(images, None):
            self.delivered_count -= 1
        return images

    def fall_back(self, reason: str) -> list[DecodedImage]:
        """Change to the software decoder, and return the images that the hardware still owed."""
        self.active.close()
        self.active = self.software
        self.hardware.report_refusal(self.source_name, reason)
        self.software.reset()
        images: list[DecodedImage] = []
        for packet in self.retained_packets:
            with suppress(av.error.FFmpegError):
                images += self.decode_in_software(packet)
        self.retained_packets = []
        return images


def compute_error(image: LazyImage, reference: LazyImage) -> float:
    """Return the mean absolute difference in levels, or infinity if the sizes differ."""
    if (image.width, image.height) != (reference.width, reference.height):
        return np.inf
    return float(cv2.absdiff(image.get_pixels(), reference.get_pixels()).mean())
