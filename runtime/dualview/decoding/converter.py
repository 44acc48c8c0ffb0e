"""Conversion of decoded video frames to upright, square-pixel sRGB images."""

import math
import struct
import threading
from fractions import Fraction
from typing import NamedTuple, cast

import av
import cv2
import numpy as np
from av.sidedata.sidedata import SideDataContainer
from av.video.reformatter import VideoReformatter

from dualview.arrays import Pixels
from dualview.imaging import transfer

# Values of FFmpeg's AVColorSpace.
BT709_MATRIX = 1
RESERVED_MATRIX = 3
BT601_MATRIX = 6
MAX_SD_HEIGHT = 576
# cv2.flip's codes, keyed by (hflip, vflip).
FLIP_CODES = {(True, False): 1, (False, True): 0, (True, True): -1}


class Orientation(NamedTuple):
    """The operations that make a frame upright, in the order in which they apply."""

    transpose: bool
    hflip: bool
    vflip: bool


class FrameConverter:
    """Converts the frames of one stream, and reuses FFmpeg's scaler between them. Thread-safe."""

    def __init__(self) -> None:
        self.scaler = VideoReformatter()
        self.lock = threading.Lock()

    def to_bgr(self, frame: av.VideoFrame, pixel_aspect: Fraction) -> Pixels:
        """Return `frame` as an upright sRGB image in BGR order.

        Args:
            frame: The decoded frame. Its colour tags are normalised in place.
            pixel_aspect: Width divided by height of a stored pixel, which PyAV's frames omit.
        """
        width, height = compute_display_size(frame, pixel_aspect)
        frame.colorspace = resolve_matrix(frame)
        if transfer.is_like_srgb(frame.color_trc, frame.color_primaries):
            # Some cameras write reserved values in these tags, which PyAV 17 refuses to convert.
            frame.color_trc = frame.color_primaries = transfer.UNSPECIFIED
            pixels = cast(Pixels, self.reformat(frame, width, height, "bgr24"))
        else:
            # A planar format, because PyAV 17.0 produces wrong colours in rgb48.
            codes = self.reformat(frame, width, height, "gbrp16le")
            pixels = transfer.convert_to_srgb(
                cast(transfer.Codes, codes), frame.color_trc, frame.color_primaries
            )
        return apply_orientation(pixels, get_orientation(frame))

    def reformat(
        self, frame: av.VideoFrame, width: int, height: int, pixel_format: str
    ) -> np.ndarray:
        with self.lock:
            return self.scaler.reformat(frame, width, height, pixel_format).to_ndarray()


def resolve_matrix(frame: av.VideoFrame) -> int:
    """Return the frame's colour matrix. Untagged video is BT.709 in HD, and otherwise BT.601."""
    if frame.colorspace not in (transfer.UNSPECIFIED, RESERVED_MATRIX):
        return frame.colorspace
    return BT709_MATRIX if frame.height > MAX_SD_HEIGHT else BT601_MATRIX


def compute_display_size(frame: av.VideoFrame, pixel_aspect: Fraction) -> tuple[int, int]:
    """Return (width, height) in square pixels. One side is upscaled, so no detail is lost."""
    if pixel_aspect >= 1:
        return round(frame.width * pixel_aspect), frame.height
    return frame.width, round(frame.height / pixel_aspect)


def get_orientation(frame: av.VideoFrame) -> Orientation:
    a, b, c, d = get_display_matrix(frame)
    if abs(b) + abs(c) > abs(a) + abs(d):
        return Orientation(transpose=True, hflip=c < 0, vflip=b < 0)
    return Orientation(transpose=False, hflip=a < 0, vflip=d < 0)


def get_display_matrix(frame: av.VideoFrame) -> tuple[float, float, float, float]:
    """Return (a, b, c, d), where the stored (x, y) is displayed at (ax + cy, bx + dy)."""
    try:
        # frame.side_data creates a reference cycle, which retains frames until garbage collection.
        matrix = SideDataContainer(frame).get("DISPLAYMATRIX")  # type: ignore[call-arg]
    except ValueError:  # PyAV 17 lists no side data if any type, such as EXIF, is unknown to it
        angle = math.radians(frame.rotation)
        return math.cos(angle), -math.sin(angle), math.sin(angle), math.cos(angle)
    if matrix is None:
        return 1, 0, 0, 1
    a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))
    return a, b, c, d


def apply_orientation(pixels: Pixels, orientation: Orientation) -> Pixels:
    if orientation.transpose:
        pixels = cast(Pixels, cv2.transpose(pixels))
    if (code := FLIP_CODES.get((orientation.hflip, orientation.vflip))) is not None:
        pixels = cast(Pixels, cv2.flip(pixels, code))
    return np.ascontiguousarray(pixels)
