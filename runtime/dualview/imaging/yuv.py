"""Conversion of 8-bit YUV to BGR on the host. `resample.cu` applies the same rule on the GPU.

Each pixel takes its nearest chroma sample. FFmpeg's fast conversion is not used, because it
truncates and is up to 3 levels too dark.
"""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import cast

import cv2
import numpy as np

from dualview.arrays import Box, Pixels
from dualview.imaging.boxes import compute_area
from dualview.imaging.lazy_image import LazyImage, compute_thumbnail, scale_box_to_plane
from dualview_plugins.layout import CHROMA_SHIFTS, ColorMatrix, PixelFormat, compute_yuv_gains

# A region above this fraction of the frame converts the whole frame, which is cached.
MAX_REGION_FRACTION = 0.5


@dataclass(frozen=True)
class YuvEncoding:
    """How YUV samples map to RGB."""

    matrix: ColorMatrix = ColorMatrix.BT601
    full_range: bool = False  # 0 to 255; otherwise luma is 16 to 235 and chroma 16 to 240


@cache
def build_bgr_transform(encoding: YuvEncoding) -> np.ndarray:
    """Return the 3 x 4 affine transform from (Y, U, V, 1) to BGR."""
    gains = compute_yuv_gains(encoding.matrix, encoding.full_range)
    linear = np.array(
        [
            [gains.luma, gains.blue_u, 0],
            [gains.luma, gains.green_u, gains.green_v],
            [gains.luma, 0, gains.red_v],
        ]
    )
    return np.column_stack([linear, -linear @ np.array([gains.black, 128, 128])])


def convert_to_bgr(planes: Sequence[np.ndarray], encoding: YuvEncoding) -> Pixels:
    """Convert Y, U and V planes of equal size."""
    return cast(Pixels, cv2.transform(cv2.merge(planes), build_bgr_transform(encoding)))


class YuvImage(LazyImage):
    """An image stored as Y, U and V planes. Only the regions that are read are converted."""

    def __init__(
        self, planes: Sequence[Pixels], pixel_format: PixelFormat, encoding: YuvEncoding
    ) -> None:
        self.yuv_planes = list(planes)
        self.pixel_format = pixel_format
        self.encoding = encoding
        self.height, self.width = planes[0].shape
        self.lock = threading.Lock()
        self.converted: Pixels | None = None

    def get_pixels(self) -> Pixels:
        with self.lock:
            if self.converted is None:
                self.converted = self.convert_all()
            return self.converted

    def get_planes(self) -> list[np.ndarray]:
        return self.yuv_planes

    def get_region_pixels(self, box: Box, size: int) -> tuple[Pixels, Box]:
        is_large = compute_area(box) > MAX_REGION_FRACTION * self.width * self.height
        if is_large or self.converted is not None:
            return self.get_pixels(), box
        x0, y0, x1, y1 = box
        left, top = x0 - x0 % 2, y0 - y0 % 2  # aligned to the chroma samples
        return self.convert_region((left, top, x1, y1)), (x0 - left, y0 - top, x1 - left, y1 - top)

    def get_thumbnail(self, box: Box, width: int, height: int) -> Pixels:
        thumbnails = [
            compute_thumbnail(plane, scale_box_to_plane(plane, box, self), width, height)
            for plane in self.yuv_planes
        ]
        return convert_to_bgr(thumbnails, self.encoding)

    def convert_all(self) -> Pixels:
        return self.convert_region((0, 0, self.width, self.height))

    def convert_region(self, box: Box) -> Pixels:
        """Convert `box`, whose top left corner must have even coordinates."""
        x0, y0, x1, y1 = box
        x_shift, y_shift = CHROMA_SHIFTS[self.pixel_format]
        rows = slice(y0 >> y_shift, (y1 + y_shift) >> y_shift)
        columns = slice(x0 >> x_shift, (x1 + x_shift) >> x_shift)
        luma, *chroma = self.yuv_planes
        planes = [luma[y0:y1, x0:x1]]
        for plane in chroma:
            upsampled = cv2.resize(
                plane[rows, columns], None, None, 1 << x_shift, 1 << y_shift, cv2.INTER_NEAREST
            )
            planes.append(cast(Pixels, upsampled[: y1 - y0, : x1 - x0]))
        return convert_to_bgr(planes, self.encoding)
