"""Estimation of the illumination change between the background and a frame."""

from typing import cast

import cv2
import numpy as np

from dualview.arrays import Box, Floats, Pixels
from dualview.streaming.motion.config import MotionConfig
from dualview.streaming.motion.image_ops import (
    KERNEL_3X3,
    KERNEL_5X5,
    box_to_slices,
    compute_channel_max,
)

ALL_LEVELS = np.arange(256)
DARK_OFFSET_LEVELS = 8  # keeps the gain of a nearly black pixel from amplifying noise
RELIGHT_MARGIN_PIXELS = 10
RIDGE_VARIANCE = 1.0  # regularises the fit, whose colour channels may be collinear


def estimate_tone_gain(
    background: Floats, image: Floats, foreground_mask: Pixels, band_count: int
) -> Floats:
    """Return the per-pixel, per-channel gain that maps `background` to `image`.

    A camera's tone curve scales shadows and highlights differently, so the gain is a function of
    the background's brightness: the median ratio in each band, interpolated between the bands.

    Args:
        background: BGR background, (H, W, 3).
        image: BGR frame of the same shape.
        foreground_mask: Non-zero at the pixels to exclude. It is ignored in a band where it covers
            more than three quarters of the samples.
        band_count: Number of brightness quantiles.
    """
    gray = cv2.convertScaleAbs(cv2.cvtColor(background, cv2.COLOR_BGR2GRAY))
    sample_grid = np.s_[::5, ::5]
    tones = gray[sample_grid].ravel()
    ratios = ((image[sample_grid] + 1) / (background[sample_grid] + 1)).reshape(-1, 3)
    is_background = foreground_mask[sample_grid].ravel() == 0
    band_levels = []
    band_gains = []
    for band in np.array_split(tones.argsort(kind="stable"), min(band_count, len(tones))):
        background_indices = band[is_background[band]]
        indices = background_indices if 4 * len(background_indices) >= len(band) else band
        median_index = len(indices) // 2
        band_levels.append(tones[indices[median_index]])
        band_gains.append(np.partition(ratios[indices], median_index, 0)[median_index])
    lookup_table = np.dstack(
        [np.interp(ALL_LEVELS, band_levels, gains) for gains in np.transpose(band_gains)]
    )
    return cast(Floats, cv2.LUT(cv2.merge([gray] * 3), lookup_table.astype(np.float32)))


def apply_local_gain(background: Floats, image: Floats, config: MotionConfig) -> Floats:
    """Return `background` with the soft shadows and patches of light that `image` has."""
    image_gray = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY) + 1
    background_gray = cv2.cvtColor(background, cv2.COLOR_BGR2GRAY) + 1
    ratio = np.clip(image_gray / background_gray, config.min_local_gain, config.max_local_gain)
    side = config.local_gain_kernel_pixels
    gain = cv2.blur(ratio, (side, side))
    return cast(Floats, cv2.multiply(background, cv2.merge([gain] * 3)))


def is_illumination_change(
    image: Floats, background: Floats, region_mask: Pixels, config: MotionConfig
) -> bool:
    """Return whether a region of two BGR patches is light or shadow, and not an object.

    Light either preserves the background's texture or, where it clips, fades out gradually.
    """
    dilated = cv2.dilate(region_mask, KERNEL_3X3, iterations=2)
    current, expected = (patch[dilated > 0] for patch in (image, background))
    current, expected = current - current.mean(0), expected - expected.mean(0)
    norm_product = np.linalg.norm(current) * np.linalg.norm(expected)
    if (current * expected).sum() / (norm_product + 1) > config.illumination_correlation:
        return True
    log_gain = cv2.log((image + DARK_OFFSET_LEVELS) / (background + DARK_OFFSET_LEVELS))
    contour = cv2.morphologyEx(region_mask, cv2.MORPH_GRADIENT, KERNEL_3X3) > 0
    if not contour.any():
        return False
    steps = compute_channel_max(
        cast(Floats, cv2.morphologyEx(log_gain, cv2.MORPH_GRADIENT, KERNEL_5X5))
    )
    # Signed means: an object is often brighter than the background in one part, darker in another.
    mean_gain = np.abs(log_gain[region_mask > 0].mean(0)).max()
    return bool(steps[contour].mean() < config.soft_edge_ratio * mean_gain)


def relight_background(background: Floats, image: Floats, box: Box, excluded: Pixels) -> Floats:
    """Return `box` of `background` as it would appear under the illumination of `image`.

    The mapping is a linear function of colour and position, fitted around `box`.

    Args:
        background: BGR background from before the change.
        image: BGR frame from after it.
        box: The region that an object hides in `image`.
        excluded: Non-zero at the pixels of `image` that do not show the background.
    """
    rows, columns = np.indices(excluded.shape, np.float32)
    features = np.dstack([background, rows, columns])
    surroundings = box_to_slices(box, RELIGHT_MARGIN_PIXELS)
    is_sample = excluded[surroundings] == 0
    if not is_sample.any():
        return background[box_to_slices(box)]
    inputs, outputs = features[surroundings][is_sample], image[surroundings][is_sample]
    centered = (inputs - inputs.mean(0)).astype(np.float64)
    covariance = centered.T @ centered / len(inputs) + RIDGE_VARIANCE * np.eye(inputs.shape[1])
    weights = np.linalg.solve(covariance, centered.T @ outputs / len(inputs))
    relit = (features[box_to_slices(box)] - inputs.mean(0)) @ weights + outputs.mean(0)
    return cast(Floats, relit.clip(0, 255).astype(np.float32))
