"""Definitions that the host and the kernels share: pixel formats, the frame table and limits."""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

TILE = 16  # side in pixels of the tile that one block of the resample kernel writes
BLOCK = TILE * TILE  # threads in every kernel's block
MAX_GRID = 64  # cells per side; the locate kernel holds a whole map in shared memory
MAP_LEVELS = 65536  # maps are quantised so that their sums are exact in any order
ROW_FIELDS = (
    *("offset", "width", "height", "pitch", "format", "x0", "y0", "x1", "y1", "index"),
    *("matrix", "full_range", "chroma_offset"),  # read for YUV formats only
)
FIELD_RANGES = {  # inclusive ranges in which the kernels are safe and exact
    "size": (1, 2048),
    "mean": (-255, 255),
    "std": (1e-6, 255),
    "sharpness": (0, 0.25),
    "threshold": (0, 100_000),
    "growth": (1000, 10_000),
    "min_side": (1, 1000),
}


class PixelFormat(IntEnum):
    BGR = 0
    RGB = 1
    BGRA = 2
    RGBA = 3
    GRAY = 4
    NV12 = 5
    I420 = 6  # I420, I422 and I444 have three planes: Y, U and V
    I422 = 7
    I444 = 8

    @property
    def channels(self) -> int:
        """Bytes per pixel in the first plane."""
        return (3, 3, 4, 4, 1, 1, 1, 1, 1)[self]


CHROMA_SHIFTS = {  # log2 of the chroma subsampling, horizontal and vertical
    PixelFormat.NV12: (1, 1),
    PixelFormat.I420: (1, 1),
    PixelFormat.I422: (1, 0),
    PixelFormat.I444: (0, 0),
}


class ColorMatrix(IntEnum):
    BT601 = 0
    BT709 = 1


RED_AND_BLUE_WEIGHTS = {ColorMatrix.BT601: (0.299, 0.114), ColorMatrix.BT709: (0.2126, 0.0722)}


class YuvGains(NamedTuple):
    """YUV to RGB coefficients, applied to `Y - black`, `U - 128` and `V - 128`."""

    black: float
    luma: float
    red_v: float
    green_u: float
    green_v: float
    blue_u: float


def compute_yuv_gains(matrix: ColorMatrix, full_range: bool) -> YuvGains:
    red, blue = RED_AND_BLUE_WEIGHTS[matrix]
    green = 1 - red - blue
    black, luma_levels, chroma_levels = (0, 255, 255) if full_range else (16, 219, 224)
    red_v = 2 * (1 - red) * 255 / chroma_levels
    blue_u = 2 * (1 - blue) * 255 / chroma_levels
    return YuvGains(
        black, 255 / luma_levels, red_v, -blue_u * blue / green, -red_v * red / green, blue_u
    )


@dataclass(frozen=True)
class CropFields:
    """The kernels' settings, which are also the plugin's fields. docs/plugin.md explains each."""

    size: int
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    sharpness: float
    threshold: int
    growth: int
    min_side: int
