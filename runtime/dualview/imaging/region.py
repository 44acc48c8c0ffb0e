"""Localisation of the key region in an attention map. `locate.cu` is the GPU implementation."""

from dataclasses import dataclass

import cv2
import numpy as np

from dualview.arrays import Box, Floats
from dualview.errors import require_range
from dualview_plugins.layout import FIELD_RANGES, MAP_LEVELS


@dataclass(frozen=True)
class RegionRule:
    """Parameters that convert an attention map to a box.

    All are integers in thousandths, so that the host and the GPU round identically.

    Attributes:
        threshold: The attention that a cell must exceed, relative to the map's mean.
        growth: The scale factor applied to each side of the connected component.
        min_side: The minimum side of the box, relative to the same side of the ROI.
    """

    threshold: int = 1200
    growth: int = 1100
    min_side: int = 250

    def __post_init__(self) -> None:
        require_range("threshold", self.threshold, *FIELD_RANGES["threshold"])
        require_range("growth", self.growth, *FIELD_RANGES["growth"])
        require_range("min_side", self.min_side, *FIELD_RANGES["min_side"])


def locate_region(attention: Floats, roi: Box, rule: RegionRule) -> Box:
    """Return the box around the connected component with the most attention.

    Args:
        attention: A (G, G) attention map of `roi`.
        roi: The region that the map covers, in source pixels.
        rule: The thresholding and growth parameters.

    Returns:
        A box in source pixels, or `roi` if the map is uniform, non-positive or not finite.
    """
    cells = find_strongest_component(attention, rule.threshold)
    if cells is None:
        return roi
    x0, x1 = compute_axis_span(cells[0], cells[2], len(attention), roi[0], roi[2], rule)
    y0, y1 = compute_axis_span(cells[1], cells[3], len(attention), roi[1], roi[3], rule)
    return x0, y0, x1, y1


def find_strongest_component(attention: Floats, threshold: int) -> Box | None:
    """Return the bounding box, in cells, of the component with the largest attention sum."""
    peak = attention.max()
    if not np.isfinite(attention).all() or peak <= 0:
        return None
    levels = (np.maximum(attention, 0) / peak * np.float32(MAP_LEVELS)).astype(np.int64)
    mask = levels * (levels.size * 1000) > threshold * int(levels.sum())
    if not mask.any():
        return None
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8), connectivity=8)
    masked_labels = labels[mask].astype(np.intp)
    mass = np.bincount(masked_labels, weights=levels[mask])
    # OpenCV labels components in 2 x 2 blocks, so break ties by cell order, not by label.
    left, top, width, height = stats[masked_labels[mass[masked_labels].argmax()], :4].tolist()
    return left, top, left + width, top + height


def compute_axis_span(
    first_cell: int, end_cell: int, grid_size: int, start: int, end: int, rule: RegionRule
) -> tuple[int, int]:
    """Scale one axis of the component about its centre, and shift it into [`start`, `end`)."""
    extent = end - start
    scaled_side = -(-(end_cell - first_cell) * extent * rule.growth // (grid_size * 1000))
    min_side = -(-extent * rule.min_side // 1000)
    side = min(max(scaled_side, min_side), extent)
    centered_start = ((first_cell + end_cell) * extent - side * grid_size) // (2 * grid_size)
    low = start + min(max(centered_start, 0), extent - side)
    return low, low + side
