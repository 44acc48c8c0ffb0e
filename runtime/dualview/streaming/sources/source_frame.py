"""The frame, option and error types that all source readers share."""

import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from dualview.arrays import Box, Pixels
from dualview.errors import SourceError
from dualview.imaging.lazy_image import LazyImage
from dualview.streaming.sources.mask import Mask, Masks
from dualview.streaming.sources.roi import Rois

if TYPE_CHECKING:
    from dualview.decoding.hardware import HardwareDecoding
    from dualview.streaming.sources.scheduling.scheduler import DecodeScheduler

# A BGR image, and its presentation time in seconds if the container has one.
DecodedFrame = tuple[Pixels | LazyImage, float | None]


class AuthenticationError(SourceError):
    """The server rejected the credentials. Frequent retries would lock the account."""


class BadRecordingError(SourceError):
    """The server sent a complete file that cannot be decoded, so a retry cannot succeed."""


@dataclass(frozen=True)
class SourceOptions:
    """Settings for opening and reading sources.

    Attributes:
        resolution: The (width, height) to request from local cameras.
        fps: The maximum frame rate of a live source. It is also requested from local cameras.
        timeout: Seconds without data after which a live source fails and is reopened.
        rois: The region of interest of each source.
        defer_conversion: Whether decoded frames stay in YUV until their pixels are read.
        view_size: The model's input size in pixels. If set, a large JPEG is decoded at a
            reduced scale.
        masks: The mask of each source.
        wait_for_cameras: Whether to retry a local camera that fails before its first frame.
        hardware: The hardware decoder to try for compressed video, if any.
        scheduler: Selects the packets of live network streams to decode. Without one, all are
            decoded as they are read.
    """

    resolution: tuple[int, int] | None = None
    fps: float | None = None
    timeout: float = 5.0
    rois: Rois = field(default_factory=dict)
    defer_conversion: bool = False
    view_size: int | None = None
    masks: Masks = field(default_factory=dict)
    wait_for_cameras: bool = False
    hardware: "HardwareDecoding | None" = None
    scheduler: "DecodeScheduler | None" = None


@dataclass(frozen=True, slots=True)
class SourceFrame:
    """One frame of a source.

    Attributes:
        source: The source's name.
        frame_index: The zero-based index, which continues across reconnections.
        time: Unix time for a live source, seconds from the start for a recording, and None for
            a still image.
        lazy_image: The image, possibly not yet converted to BGR.
        roi: The region to classify, in pixels.
        is_live: Whether the source is live.
        received_at: The value of `time.perf_counter()` when the frame arrived.
        mask: The pixels to ignore, if any.
        is_scheduled: Whether the scheduler selected the frame from a buffer of packets.
        is_shedding: Whether the stream is shedding load, so that optional inference should wait.
    """

    source: str
    frame_index: int
    time: float | None
    lazy_image: LazyImage
    roi: Box
    is_live: bool = False
    received_at: float = field(default_factory=lambda: time.perf_counter())
    mask: Mask | None = None
    is_scheduled: bool = False
    is_shedding: bool = False

    @property
    def image(self) -> Pixels:
        """The BGR pixels, converted on first access."""
        return self.lazy_image.get_pixels()

    @property
    def monotonic_time(self) -> float:
        """Seconds on a clock that never steps, unlike the Unix time of a live source."""
        return self.received_at if self.is_live or self.time is None else self.time

    def apply_mask(self) -> LazyImage:
        """Return the image to classify, in which any masked pixels are grey."""
        return self.mask.fill_ignored_pixels(self.lazy_image) if self.mask else self.lazy_image
