"""An image interface that lets a source defer decoding and colour conversion until needed."""

import math
from typing import Any, cast

import cv2
import numpy as np

from dualview.arrays import Box, Pixels

OVERSAMPLING = 2  # minimum source pixels per view pixel, along each axis


class LazyImage:
    """An image backed by an array. Subclasses store a cheaper form and convert it on demand.

    All methods are thread-safe.
    """

    def __init__(self, pixels: Pixels) -> None:
        self.cached_pixels = pixels
        self.height: int = pixels.shape[0]
        self.width: int = pixels.shape[1]

    @property
    def nbytes(self) -> int:
        """The size of the image as it is stored."""
        return sum(plane.nbytes for plane in self.get_planes())

    def get_pixels(self) -> Pixels:
        """Return the full image, as the same array on every call. Sources produce BGR."""
        return self.cached_pixels

    def get_planes(self) -> list[np.ndarray]:
        """Return the arrays that store the image, without converting them."""
        return [self.cached_pixels]

    def get_region_pixels(self, box: Box, size: int) -> tuple[Pixels, Box]:
        """Return pixels with enough resolution to resample `box` to `size` x `size`.

        Returns:
            An array that contains the region, and `box` in that array's coordinates.
        """
        return self.get_pixels(), box

    def resize_region(self, box: Box, width: int, height: int) -> Pixels:
        """Return a copy of `box`, resized for display."""
        pixels, (x0, y0, x1, y1) = self.get_region_pixels(
            box, math.ceil(min(width, height) / OVERSAMPLING)
        )
        return resize_for_display(pixels[y0:y1, x0:x1], width, height)

    def resize_to_fit(self, max_side: int) -> Pixels:
        """Return a copy with no side longer than `max_side` pixels."""
        return self.resize_by(min(1, max_side / max(self.width, self.height)))

    def resize_by(self, scale: float) -> Pixels:
        width, height = (max(1, round(extent * scale)) for extent in (self.width, self.height))
        return self.resize_region((0, 0, self.width, self.height), width, height)

    def get_thumbnail(self, box: Box, width: int, height: int) -> Pixels:
        """Return a fast, approximate downscale of `box`."""
        return compute_thumbnail(self.get_pixels(), box, width, height)

    def __reduce__(self) -> tuple[Any, ...]:
        return LazyImage, (self.get_pixels(),)  # a decoder's frame cannot be pickled or copied


def resize_for_display(pixels: np.ndarray, width: int, height: int) -> Pixels:
    """Resize by repeated halving, then bilinear interpolation.

    OpenCV's area filter is fast only at a factor of exactly 2. Below that factor, bilinear
    interpolation skips no source pixel.
    """
    while pixels.shape[1] >= 2 * width or pixels.shape[0] >= 2 * height:
        y_factor = 2 if pixels.shape[0] >= 2 * height else 1
        x_factor = 2 if pixels.shape[1] >= 2 * width else 1
        row_count, column_count = pixels.shape[0] // y_factor, pixels.shape[1] // x_factor
        cropped = pixels[: y_factor * row_count, : x_factor * column_count]
        pixels = cv2.resize(cropped, (column_count, row_count), interpolation=cv2.INTER_AREA)
    return cast(Pixels, cv2.resize(pixels, (width, height), interpolation=cv2.INTER_LINEAR))


def compute_thumbnail(plane: Pixels, box: Box, width: int, height: int) -> Pixels:
    x0, y0, x1, y1 = box
    region: np.ndarray = plane[y0:y1, x0:x1]
    # 16 samples per output pixel suppress noise; averaging all pixels takes four times as long.
    if x1 - x0 > 2 * width and y1 - y0 > 2 * height:
        region = cv2.resize(region, (2 * width, 2 * height))
    return cast(Pixels, cv2.resize(region, (width, height), interpolation=cv2.INTER_AREA))


def scale_box_to_plane(plane: Pixels, box: Box, image: LazyImage) -> Box:
    """Scale `box` from the coordinates of `image` to those of `plane`. It is never empty."""
    spans = []
    for axis, extent in ((0, image.width), (1, image.height)):
        plane_extent = plane.shape[1 - axis]
        low = min(round(box[axis] * plane_extent / extent), plane_extent - 1)
        spans.append((low, max(round(box[axis + 2] * plane_extent / extent), low + 1)))
    (x0, x1), (y0, y1) = spans
    return x0, y0, x1, y1
