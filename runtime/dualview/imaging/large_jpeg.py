"""Decoding of large JPEG files at the lowest resolution that each view requires."""

import io
import os
import threading
from contextlib import suppress
from pathlib import Path

from PIL import Image

from dualview.arrays import Box, Pixels
from dualview.imaging.boxes import get_box_size
from dualview.imaging.images import check_size, decode_image, get_oriented_size
from dualview.imaging.lazy_image import OVERSAMPLING, LazyImage, scale_box_to_plane

REDUCTIONS = 8, 4, 2  # the downscale factors that libjpeg can apply during decoding
TYPICAL_CROP_FRACTION = 0.5  # of the shorter side; a smaller crop may require a second decode


class LargeJpeg(LazyImage):
    """A JPEG that is decoded downscaled, and decoded again if a higher resolution is needed.

    Args:
        data: The file's content.
        name: The image's name in errors.
        size: The full width and height, after EXIF orientation.
        reduction: The downscale factor of the initial decode.
    """

    def __init__(self, data: bytes, name: str, size: tuple[int, int], reduction: int) -> None:
        self.data = data
        self.name = name
        self.width, self.height = size
        self.lock = threading.Lock()
        self.reduction = reduction
        self.cached_pixels = self.decode(reduction)

    def get_pixels(self) -> Pixels:
        return self.get_reduced_pixels(1)

    def get_region_pixels(self, box: Box, size: int) -> tuple[Pixels, Box]:
        pixels = self.get_reduced_pixels(select_reduction(min(get_box_size(box)), size))
        return pixels, scale_box_to_plane(pixels, box, self)

    def get_reduced_pixels(self, max_reduction: int) -> Pixels:
        with self.lock:
            if max_reduction < self.reduction:
                self.cached_pixels = self.decode(max_reduction)
                self.reduction = max_reduction
            return self.cached_pixels

    def decode(self, reduction: int) -> Pixels:
        return decode_image(io.BytesIO(self.data), "BGR", name=self.name, reduction=reduction)


def select_reduction(side: float, view_size: int) -> int:
    """Return the largest downscale factor at which `side` pixels still oversample the view."""
    return next((factor for factor in REDUCTIONS if side / factor >= OVERSAMPLING * view_size), 1)


def read_jpeg_size(path: str | Path) -> tuple[int, int] | None:
    """Return the oriented size of a valid JPEG, else None: `decode_image` reports errors."""
    with suppress(Exception), Image.open(path, formats=["JPEG"]) as image:
        size = get_oriented_size(image)
        check_size(*size)
        return size
    return None


def read_lazy_image(path: str | Path, view_size: int) -> LazyImage:
    """Read any image file as BGR, for a network whose input is `view_size` pixels square.

    Raises:
        SourceError: The file cannot be read or decoded.
    """
    if os.path.isfile(path) and (size := read_jpeg_size(path)):  # a pipe can be read only once
        reduction = select_reduction(TYPICAL_CROP_FRACTION * min(size), view_size)
        if reduction > 1:
            return LargeJpeg(Path(path).read_bytes(), str(path), size, reduction)
    return LazyImage(decode_image(path, "BGR"))
