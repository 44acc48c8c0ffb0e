"""Resampling and input normalisation on the host. `resample.cu` is the GPU implementation.

Along each axis an output pixel is the mean of the box's pixels under a window that is
max(scale, 1) pixels wide: area averaging when downscaling, bilinear when upscaling.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import cv2
import numpy as np

from dualview.arrays import Box, Floats, Pixels
from dualview.errors import require_range
from dualview_plugins.layout import FIELD_RANGES, PixelFormat

MIN_ROW_SUM_FACTOR = 3  # from this vertical downscale factor, `sum_rows` is faster
RGB_CONVERSIONS = {
    PixelFormat.BGR: cv2.COLOR_BGR2RGB,
    PixelFormat.BGRA: cv2.COLOR_BGRA2RGB,
    PixelFormat.RGBA: cv2.COLOR_RGBA2RGB,
    PixelFormat.GRAY: cv2.COLOR_GRAY2RGB,
}


@dataclass(frozen=True)
class InputFormat:
    """A network's input: `size` x `size` planar RGB, as `(value / 255 - mean) / std`."""

    size: int
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    sharpness: float = 0.0  # s in a filter (-s, 1 + 2s, -s) along each axis, after resampling

    def __post_init__(self) -> None:
        require_range("size", self.size, *FIELD_RANGES["size"])
        require_range("sharpness", self.sharpness, *FIELD_RANGES["sharpness"])
        for mean, std in zip(self.mean, self.std, strict=True):
            require_range("mean", mean, *FIELD_RANGES["mean"])
            require_range("std", std, *FIELD_RANGES["std"])

    @property
    def gain(self) -> list[float]:
        return [1 / (255 * std) for std in self.std]

    @property
    def bias(self) -> list[float]:
        return [-mean / std for mean, std in zip(self.mean, self.std, strict=True)]


def resample(pixels: Pixels, box: Box, size: int, color: PixelFormat = PixelFormat.RGB) -> Pixels:
    """Return `box` of `pixels`, whose format is `color`, as `size` x `size` RGB."""
    x0, y0, x1, y1 = box
    return convert_to_rgb(resize(pixels[y0:y1, x0:x1], size, size), color)


def resize(pixels: Pixels, width: int, height: int) -> Pixels:
    # OpenCV's area filter is a true average only when neither axis grows.
    downscaled_size = min(width, pixels.shape[1]), min(height, pixels.shape[0])
    if len(pixels) >= MIN_ROW_SUM_FACTOR * height:
        rows = cv2.resize(sum_rows(pixels, height), downscaled_size, interpolation=cv2.INTER_AREA)
        resized = cv2.convertScaleAbs(rows, alpha=height / len(pixels))
    else:
        resized = cv2.resize(pixels, downscaled_size, interpolation=cv2.INTER_AREA)
    if downscaled_size != (width, height):
        resized = cv2.resize(resized, (width, height), interpolation=cv2.INTER_LINEAR)
    return cast(Pixels, resized)


def sum_rows(pixels: Pixels, height: int) -> Floats:
    """Return the weighted sum of the source rows in the window of each of `height` output rows.

    Adding whole rows is vectorised, whereas OpenCV's area filter runs horizontally first, one pixel
    at a time.
    """
    row_count = len(pixels)
    rows = pixels.reshape(len(pixels), -1)
    window_height = row_count // height
    bounds = np.arange(height + 1)[:, None] * row_count / height
    first_rows = bounds[:-1].astype(int)
    # Only a window's first row and its last two can have fractional weights.
    edge_rows = first_rows + np.array([0, window_height, window_height + 1])
    edge_weights = (
        np.minimum(bounds[1:], edge_rows + 1) - np.maximum(bounds[:-1], edge_rows)
    ).clip(0)
    sums = np.einsum(
        "he,hex->hx", edge_weights.astype(np.float32), rows[np.minimum(edge_rows, row_count - 1)]
    )
    for step in range(1, window_height):
        cv2.accumulate(rows[first_rows[:, 0] + step], sums)
    return cast(Floats, sums.reshape(height, *pixels.shape[1:]))


def convert_to_rgb(pixels: Pixels, color: PixelFormat) -> Pixels:
    return (
        pixels
        if color is PixelFormat.RGB
        else cast(Pixels, cv2.cvtColor(pixels, RGB_CONVERSIONS[color]))
    )


def normalize(views: Sequence[Pixels], input_format: InputFormat) -> Floats:
    """Sharpen and normalise RGB views (S, S, 3) into a network input (B, 3, S, S)."""
    batch = np.empty((len(views), 3, input_format.size, input_format.size), np.float32)
    taps = np.array([0, 1, 0], np.float32) + input_format.sharpness * np.array([-1, 2, -1])
    for planes, view in zip(batch, views, strict=True):
        sharpened: np.ndarray = view
        if input_format.sharpness:
            sharpened = cv2.sepFilter2D(
                view, cv2.CV_32F, taps, taps, borderType=cv2.BORDER_REPLICATE
            )
        planes[:] = sharpened.transpose(2, 0, 1)
    batch *= np.array(input_format.gain, np.float32)[:, None, None]
    batch += np.array(input_format.bias, np.float32)[:, None, None]
    return batch
