"""Background subtraction for a still, against stills that the camera took at other times.

Minutes or hours separate the references, so a running average does not apply. Each one is aligned
and relit separately, and a pixel is background if enough of them match it (sample consensus).
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, cast

import cv2
import numpy as np

from dualview.arrays import BoolArray, Box, Floats, Pixels
from dualview.imaging.boxes import (
    NormalizedBox,
    compute_enclosing_box,
    compute_gap,
    normalize_box,
)
from dualview.imaging.lazy_image import LazyImage
from dualview.streaming.motion.alignment import (
    NO_SHIFT,
    estimate_alignment,
    extract_detail,
    remove_shift,
)
from dualview.streaming.motion.config import MotionConfig
from dualview.streaming.motion.global_change import has_color_mode_changed
from dualview.streaming.motion.illumination import ALL_LEVELS, apply_local_gain
from dualview.streaming.motion.image_ops import (
    KERNEL_3X3,
    box_to_slices,
    compute_channel_max,
    compute_shift_tolerant_difference,
    create_disc_kernel,
)
from dualview.streaming.motion.regions import extract_regions

# The test for soft edges is off: at a low threshold, the mask extends past an object's edge.
CONFIG = MotionConfig(soft_edge_ratio=0, shift_tolerance_pixels=0.8, max_shift_pixels=6)
TONE_BAND_COUNT = 8
# The foreground threshold follows the residual differences, so it is lower in a dim, calm view.
NOISE_QUANTILE, NOISE_MULTIPLIER = 0.9, 5
THRESHOLD_RANGE_LEVELS = 5, 14
BANNER_FRACTION = 0.1  # of the height; cameras print changing text along the top and bottom edges
SIGNATURE_SIZE = 48, 32
MIN_VIEW_CORRELATION = 0.5  # of two signatures, for them to show the same view
MAX_REFERENCE_COUNT = 5
CONSENSUS_COUNT = 2  # references that must match a pixel; one alone may show the same animal
MAX_FRAGMENT_GAP_PIXELS = 4  # closer regions are parts of one object
MAX_REGION_COUNT = 3
# A region below either limit counts as an object only if it gets a label.
MIN_OBJECT_FRACTION = 0.002  # of the frame's area
MIN_NEW_EDGE_PIXELS = 50
DISC_KERNEL = create_disc_kernel(CONFIG.morphology_kernel_pixels)


class Thumbnail(NamedTuple):
    image: Floats  # BGR, blurred
    signature: Floats  # coarse detail as a unit vector, which depends little on illumination


class Region(NamedTuple):
    box: NormalizedBox
    is_distinct: bool  # whether it is an object even if the model rejects it


def create_thumbnail(still: LazyImage) -> Thumbnail:
    """Downscale `still` to the resolution of motion detection."""
    scale = math.sqrt(CONFIG.frame_area_pixels / (still.width * still.height))
    pixels = still.resize_by(min(1, scale))
    image = cast(Floats, cv2.GaussianBlur(pixels.astype(np.float32), (3, 3), 0))
    coarse = cast(Floats, cv2.resize(image, SIGNATURE_SIZE, interpolation=cv2.INTER_AREA))
    detail = extract_detail(coarse).ravel()
    return Thumbnail(image, detail / (np.linalg.norm(detail) + np.float32(1e-6)))


def select_references(thumbnail: Thumbnail, candidates: Sequence[Thumbnail]) -> list[Floats]:
    """Return the candidates with the same view and colour mode, most similar first."""
    correlations = [float(thumbnail.signature @ each.signature) for each in candidates]
    ranked = sorted(zip(correlations, candidates, strict=True), key=lambda pair: -pair[0])
    return [
        candidate.image
        for correlation, candidate in ranked
        if correlation >= MIN_VIEW_CORRELATION
        and candidate.image.shape == thumbnail.image.shape
        and not has_color_mode_changed(thumbnail.image, candidate.image, CONFIG)
    ][:MAX_REFERENCE_COUNT]


def match_tone_curves(reference: Floats, image: Floats) -> Floats:
    """Return `reference` with the exposure, contrast and white balance of `image`.

    Hours apart, each channel needs its own curve: the median gain in each band of its levels.
    """
    curves = []
    for channel in range(3):
        levels, targets = (each[::3, ::3, channel].ravel() for each in (reference, image))
        order = levels.argsort()
        band_count = min(TONE_BAND_COUNT, len(order))
        bands = order[len(order) % band_count :].reshape(band_count, -1)
        gains = np.median((targets[bands] + 1) / (levels[bands] + 1), 1)
        curves.append(np.interp(ALL_LEVELS, levels[bands[:, bands.shape[1] // 2]], gains))
    gain = cv2.LUT(cv2.convertScaleAbs(reference), np.dstack(curves).astype(np.float32))
    return cast(Floats, (reference * gain).clip(0, 255))


def compare_with_reference(image: Floats, reference: Floats) -> tuple[Floats, Floats]:
    """Return `reference` aligned and relit to match `image`, and their difference in levels."""
    no_pixels = np.zeros(image.shape[:2], np.uint8)
    shift = estimate_alignment(image, reference, no_pixels, NO_SHIFT, CONFIG).shift
    aligned, out_of_view = remove_shift(reference, no_pixels, shift)
    relit = match_tone_curves(aligned, image)
    difference = np.minimum(
        *(
            compute_shift_tolerant_difference(image, background, CONFIG.shift_tolerance_pixels)
            for background in (relit, apply_local_gain(relit, image, CONFIG))
        )
    )
    difference[out_of_view > 0] = 0
    return relit, difference


def locate_objects(thumbnail: Thumbnail, candidates: Sequence[Thumbnail]) -> list[Region] | None:
    """Return the foreground regions, largest first, or None if no candidate shows the same view."""
    if not (references := select_references(thumbnail, candidates)):
        return None
    image = thumbnail.image
    backgrounds, differences = zip(
        *(compare_with_reference(image, reference) for reference in references), strict=True
    )
    rank = CONSENSUS_COUNT - 1 if len(references) > CONSENSUS_COUNT else 0
    difference = np.sort(differences, 0)[rank]
    noise_level = np.quantile(difference[::3, ::3], NOISE_QUANTILE)
    threshold = float(np.clip(NOISE_MULTIPLIER * noise_level, *THRESHOLD_RANGE_LEVELS))
    raw_mask = (difference > threshold).astype(np.uint8)
    # Opening removes noise and thin lines. Thin parts that adjoin an object are then restored.
    opened = cv2.morphologyEx(raw_mask, cv2.MORPH_OPEN, KERNEL_3X3)
    restored = cv2.bitwise_and(cv2.dilate(opened, DISC_KERNEL), raw_mask)
    mask = cast(Pixels, cv2.morphologyEx(restored, cv2.MORPH_CLOSE, DISC_KERNEL))
    if not mask.any():
        return []
    background = np.sort(backgrounds, 0)[len(backgrounds) // 2]
    height, width = mask.shape
    fragments = [
        (region.box, region.pixel_count)
        for region in extract_regions(mask, image, background, difference, CONFIG)
        if region.box[3] > BANNER_FRACTION * height
        and region.box[1] < (1 - BANNER_FRACTION) * height
    ]
    new_edges = find_new_edges(image, background, threshold) & (cv2.dilate(mask, KERNEL_3X3) > 0)
    regions = []
    for box, pixel_count in merge_fragments(fragments)[:MAX_REGION_COUNT]:
        edge_count = np.count_nonzero(new_edges[box_to_slices(box, margin=1)])
        is_large = pixel_count >= MIN_OBJECT_FRACTION * mask.size
        is_distinct = is_large and edge_count >= MIN_NEW_EDGE_PIXELS
        regions.append(Region(normalize_box(box, width, height), bool(is_distinct)))
    return regions


def find_new_edges(image: Floats, background: Floats, threshold: float) -> BoolArray:
    """Return a mask of the edges of `image` that have no counterpart nearby in `background`.

    An object adds edges. A change of light does not.
    """
    image_edges, background_edges = (
        compute_channel_max(cast(Floats, cv2.morphologyEx(each, cv2.MORPH_GRADIENT, KERNEL_3X3)))
        for each in (image, background)
    )
    limit = CONFIG.ghost_edge_ratio * cv2.dilate(background_edges, KERNEL_3X3) + threshold
    return image_edges > limit


def merge_fragments(fragments: Sequence[tuple[Box, int]]) -> list[tuple[Box, int]]:
    """Merge adjacent (box, pixel count) pairs, and return the result, largest first."""
    merged: list[tuple[Box, int]] = []
    for box, pixel_count in fragments:
        for other in list(merged):
            if compute_gap(box, other[0]) <= MAX_FRAGMENT_GAP_PIXELS:
                merged.remove(other)
                box, pixel_count = compute_enclosing_box(box, other[0]), pixel_count + other[1]
        merged.append((box, pixel_count))
    return sorted(merged, key=lambda fragment: -fragment[1])
