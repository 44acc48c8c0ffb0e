"""Estimation and compensation of a small translation between two downscaled frames."""

from typing import NamedTuple, cast

import cv2
import numpy as np

from dualview.arrays import Floats, Pixels
from dualview.streaming.motion.config import MotionConfig

Shift = tuple[float, float]  # x, y in pixels
NO_SHIFT: Shift = 0.0, 0.0
DETAIL_KERNEL_SIZE = 7, 7
MAX_DETAIL_LEVELS = 12  # clipping stops one high-contrast object from dominating the correlation
MIN_CORRELATION_GAIN = 0.03  # a straight edge correlates equally at any shift along it


class Alignment(NamedTuple):
    shift: Shift  # of the frame's content, relative to the reference
    correlation: float  # of the fine detail at that shift; near 0 for unrelated views


def extract_detail(image: Floats) -> Floats:
    """Return the high-pass filtered brightness, which depends little on illumination."""
    gray = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
    detail = gray - cv2.blur(gray, DETAIL_KERNEL_SIZE)
    return cast(Floats, np.clip(detail, -MAX_DETAIL_LEVELS, MAX_DETAIL_LEVELS))


def estimate_alignment(
    reference: Floats, image: Floats, excluded: Pixels, previous_shift: Shift, config: MotionConfig
) -> Alignment:
    """Find the shift of `image` relative to `reference`, by normalised cross-correlation.

    Args:
        reference: BGR frame.
        image: BGR frame of the same shape.
        excluded: Non-zero at the pixels of `reference` that may move independently.
        previous_shift: Returned if no shift within `config.max_shift_pixels` aligns the frames.
        config: Tuning parameters.
    """
    height, width = image.shape[:2]
    radius = min(config.max_shift_pixels, min(height, width) // 4)
    template = extract_detail(reference)
    template[excluded > 0] = 0
    template = template[radius : height - radius, radius : width - radius]
    detail = extract_detail(image)
    # Most frames have not moved, which five correlations show for less than a search costs.
    if radius and (alignment := find_negligible_shift(template, detail, radius, config)):
        return alignment
    scores = cv2.matchTemplate(detail, template, cv2.TM_CCORR_NORMED)
    _, peak, _, (column, row) = cv2.minMaxLoc(scores)
    # Among equally good shifts, prefer none, and then the previous one.
    for x, y in (NO_SHIFT, previous_shift):
        if scores[radius + round(y), radius + round(x)] >= peak - MIN_CORRELATION_GAIN:
            column, row = radius + round(x), radius + round(y)
            break
    if not (0 < row < 2 * radius and 0 < column < 2 * radius):
        return Alignment(previous_shift, 0.0)
    if peak < config.min_alignment_correlation:
        return Alignment(previous_shift, peak)
    shift = (
        column - radius + interpolate_peak(*scores[row, column - 1 : column + 2].tolist()),
        row - radius + interpolate_peak(*scores[row - 1 : row + 2, column].tolist()),
    )
    is_negligible = max(map(abs, shift)) < config.shift_tolerance_pixels / 2
    return Alignment(NO_SHIFT if is_negligible else shift, peak)


def find_negligible_shift(
    template: Floats, detail: Floats, radius: int, config: MotionConfig
) -> Alignment | None:
    """Return the alignment if a search within `radius` pixels is certain to find no shift."""
    height, width = template.shape
    template = np.ascontiguousarray(template)
    template_norm = cv2.norm(template)

    def correlate(x: int, y: int) -> float:
        window = detail[radius + y :, radius + x :][:height, :width]
        product = float(np.einsum("ij,ij->", template, window))
        return product / max(template_norm * cv2.norm(window), 1e-9)

    center = correlate(0, 0)
    if center < max(1 - MIN_CORRELATION_GAIN, config.min_alignment_correlation):
        return None
    offsets = (
        interpolate_peak(correlate(-x, -y), center, correlate(x, y)) for x, y in ((1, 0), (0, 1))
    )
    is_negligible = max(map(abs, offsets)) < config.shift_tolerance_pixels / 2
    return Alignment(NO_SHIFT, center) if is_negligible else None


def interpolate_peak(left: float, center: float, right: float) -> float:
    """Return the offset, from -0.5 to 0.5, of the maximum of a parabola through three scores."""
    curvature = max(2 * center - left - right, MIN_CORRELATION_GAIN)
    return min(max((right - left) / (2 * curvature), -0.5), 0.5)


def remove_shift(image: Floats, ignored: Pixels, shift: Shift) -> tuple[Floats, Pixels]:
    """Return `image` and its `ignored` mask in the reference's coordinates.

    The border that the shift moved out of view is added to the mask.
    """
    if shift == NO_SHIFT:
        return image, ignored
    matrix = np.array([[1, 0, -shift[0]], [0, 1, -shift[1]]])
    size = image.shape[1], image.shape[0]
    aligned = cv2.warpAffine(image, matrix, size, borderMode=cv2.BORDER_REPLICATE)
    coverage = cv2.warpAffine(ignored, matrix, size, borderValue=(255,))
    return cast(Floats, aligned), np.where(coverage, np.uint8(255), np.uint8(0))
