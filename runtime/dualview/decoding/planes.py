"""Zero-copy wrapping of a decoded frame's YUV planes, which defers colour conversion."""

import threading
from fractions import Fraction
from typing import cast

import av
import numpy as np

from dualview.arrays import Box, Pixels
from dualview.decoding.converter import (
    BT601_MATRIX,
    BT709_MATRIX,
    FrameConverter,
    compute_display_size,
    get_orientation,
    resolve_matrix,
)
from dualview.imaging import transfer
from dualview.imaging.lazy_image import LazyImage, scale_box_to_plane
from dualview.imaging.resample import resize
from dualview.imaging.yuv import YuvEncoding, YuvImage
from dualview_plugins.layout import ColorMatrix, PixelFormat

PLANAR_FORMATS = {
    f"yuv{jpeg}{subsampling}p": PixelFormat[f"I{subsampling}"]
    for jpeg in ("", "j")
    for subsampling in (420, 422, 444)
}
BT470BG_MATRIX = 5  # the same coefficients as BT.601
MATRICES = {
    BT709_MATRIX: ColorMatrix.BT709,
    BT470BG_MATRIX: ColorMatrix.BT601,
    BT601_MATRIX: ColorMatrix.BT601,
}
FULL_RANGE = 2  # FFmpeg's AVCOL_RANGE_JPEG


class AnamorphicImage(LazyImage):
    """A YUV image with non-square pixels, stretched to `size` when its pixels are first read."""

    def __init__(self, stored: YuvImage, size: tuple[int, int]) -> None:
        self.stored = stored
        self.width, self.height = size
        self.lock = threading.Lock()
        self.stretched: Pixels | None = None

    def get_pixels(self) -> Pixels:
        with self.lock:
            if self.stretched is None:
                self.stretched = resize(self.stored.convert_all(), self.width, self.height)
            return self.stretched

    def get_planes(self) -> list[np.ndarray]:
        return self.stored.get_planes()

    def get_thumbnail(self, box: Box, width: int, height: int) -> Pixels:
        return self.stored.get_thumbnail(
            scale_box_to_plane(self.get_planes()[0], box, self), width, height
        )


def get_yuv_encoding(frame: av.VideoFrame) -> YuvEncoding | None:
    """Return the frame's encoding, or None if only `FrameConverter` can convert or orient it."""
    matrix = MATRICES.get(resolve_matrix(frame))
    if (
        matrix is None
        or not transfer.is_like_srgb(frame.color_trc, frame.color_primaries)
        or any(get_orientation(frame))
    ):
        return None
    return YuvEncoding(matrix, frame.color_range == FULL_RANGE or "j" in frame.format.name)


def wrap_video_frame(
    frame: av.VideoFrame, pixel_aspect: Fraction, converter: FrameConverter
) -> LazyImage:
    """Wrap a decoded frame as an image that is converted to BGR on demand.

    Only upright 8-bit planar YUV with an sRGB-like transfer is deferred. Any other frame is
    converted immediately, so that a conversion error is attributed to its source.

    Args:
        frame: The decoded frame.
        pixel_aspect: Width divided by height of a stored pixel.
        converter: The stream's converter, for frames that cannot be deferred.
    """
    encoding = get_yuv_encoding(frame)
    if not encoding or frame.format.name not in PLANAR_FORMATS or frame.planes[0].line_size <= 0:
        return LazyImage(converter.to_bgr(frame, pixel_aspect))
    planes = [
        np.frombuffer(cast(bytes, plane), np.uint8).reshape(plane.height, -1)[:, : plane.width]
        for plane in frame.planes
    ]
    image = YuvImage(planes, PLANAR_FORMATS[frame.format.name], encoding)
    size = compute_display_size(frame, pixel_aspect)
    return image if size == (frame.width, frame.height) else AnamorphicImage(image, size)
