"""Downscaling of frames to the resolution of motion detection."""

import math
from typing import cast

import cv2
import numpy as np

from dualview.arrays import Box, Floats, Pixels
from dualview.imaging.boxes import get_box_size
from dualview.imaging.lazy_image import LazyImage
from dualview.streaming.motion.alignment import NO_SHIFT
from dualview.streaming.motion.config import MotionConfig
from dualview.streaming.motion.image_ops import KERNEL_3X3
from dualview.streaming.sources import SourceFrame


class FrameDownscaler:
    """Downscale a source's region of interest (ROI), and convert boxes between the resolutions.

    The downscaled size is fixed, so tracks survive a change of the source's resolution.

    Args:
        frame: The first frame.
        config: Supplies the target area. A smaller ROI keeps its size.

    Attributes:
        ignored: Non-zero at the downscaled pixels that the source's mask affects.
        shift: The latest frame's displacement from the background, whose coordinates boxes use.
    """

    def __init__(self, frame: SourceFrame, config: MotionConfig) -> None:
        width, height = get_box_size(frame.roi)
        scale = min(1, math.sqrt(config.frame_area_pixels / (width * height)))
        self.width = max(1, round(width * scale))
        self.height = max(1, round(height * scale))
        self.shift = NO_SHIFT
        self._set_geometry(frame)

    def downscale_frame(self, frame: SourceFrame) -> Floats:
        """Return the ROI of `frame` as a blurred BGR array, (height, width, 3), from 0 to 255."""
        if frame.roi != self.roi:
            self._set_geometry(frame)
        return downscale_region(frame.lazy_image, self.roi, self.width, self.height)

    def map_to_source(self, box: Box) -> Box:
        """Convert `box` from downscaled pixels to source pixels, inside the ROI."""
        x0, x1 = self._map_span_to_source(box[0], box[2], 0)
        y0, y1 = self._map_span_to_source(box[1], box[3], 1)
        return x0, y0, x1, y1

    def map_from_source(self, box: Box) -> Box:
        """Convert `box` from source pixels to downscaled pixels, rounding outwards."""
        left, top, right, bottom = (
            (coordinate - self.roi[index % 2]) / self.strides[index % 2] - self.shift[index % 2]
            for index, coordinate in enumerate(box)
        )
        x0, x1 = clip_span(int(left), math.ceil(right), 0, self.width)
        y0, y1 = clip_span(int(top), math.ceil(bottom), 0, self.height)
        return x0, y0, x1, y1

    def is_at_border(self, box: Box) -> bool:
        """Return whether `box`, in downscaled pixels, touches the border of the ROI."""
        return min(box[:2]) <= 0 or box[2] >= self.width or box[3] >= self.height

    def _map_span_to_source(self, start: int, end: int, axis: int) -> tuple[int, int]:
        low, high = self.roi[axis::2]
        start, end = (
            low + round((coordinate + self.shift[axis]) * self.strides[axis])
            for coordinate in (start, end)
        )
        return clip_span(start, end, low, high)

    def _set_geometry(self, frame: SourceFrame) -> None:
        self.roi: Box = frame.roi
        width, height = get_box_size(frame.roi)
        self.strides = width / self.width, height / self.height  # source pixels per pixel
        self.ignored: Pixels = np.zeros((self.height, self.width), np.uint8)
        if frame.mask:
            mask = frame.mask.resize_region(frame.lazy_image, frame.roi, self.width, self.height)
            self.ignored[cv2.dilate(mask, KERNEL_3X3) > 0] = 255  # the blur spreads each pixel


def downscale_region(image: LazyImage, box: Box, width: int, height: int) -> Floats:
    thumbnail = image.get_thumbnail(box, width, height)
    return cast(Floats, cv2.GaussianBlur(thumbnail.astype(np.float32), (3, 3), 0))


def clip_span(start: int, end: int, low: int, high: int) -> tuple[int, int]:
    """Return the interval clipped to [`low`, `high`), with a length of at least 1."""
    start = min(max(start, low), high - 1)
    return start, min(max(end, start + 1), high)
