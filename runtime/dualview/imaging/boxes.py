"""Geometry of axis-aligned boxes: (x0, y0, x1, y1) in pixels, with exclusive x1 and y1."""

import math
from typing import Any

from dualview.arrays import Box
from dualview.errors import FrameError

NormalizedBox = tuple[float, float, float, float]  # x, y, width, height, from 0 to 1
CONTEXT_SCALE = 1.25  # models are trained on objects with some background around them
MIN_ASPECT_RATIO = 0.75  # shorter side / longer side; limits distortion when resized to a square


def get_box_size(box: Box) -> tuple[int, int]:
    return box[2] - box[0], box[3] - box[1]


def compute_area(box: Box) -> int:
    width, height = get_box_size(box)
    return max(0, width) * max(0, height)


def compute_center(box: Box) -> tuple[float, float]:
    return (box[0] + box[2]) / 2, (box[1] + box[3]) / 2


def compute_intersection(a: Box, b: Box) -> Box:
    """Return the intersection, which has area 0 if the boxes are disjoint."""
    return max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3])


def compute_enclosing_box(a: Box, b: Box) -> Box:
    return min(a[0], b[0]), min(a[1], b[1]), max(a[2], b[2]), max(a[3], b[3])


def compute_gap(a: Box, b: Box) -> int:
    """Return the larger of the horizontal and vertical gaps in pixels, or 0 if there is none."""
    return max(0, -min(get_box_size(compute_intersection(a, b))))


def compute_iou(a: Box, b: Box) -> float:
    """Return the intersection over union."""
    intersection_area = compute_area(compute_intersection(a, b))
    return intersection_area / (compute_area(a) + compute_area(b) - intersection_area)


def compute_overlap(a: Box, b: Box) -> float:
    """Return the intersection as a fraction of the smaller box."""
    return compute_area(compute_intersection(a, b)) / min(compute_area(a), compute_area(b))


def center_box(anchor: Box, width: float, height: float, bounds: Box) -> Box:
    """Return a `width` x `height` box centred on `anchor`, shifted and clipped to fit `bounds`."""
    spans = []
    for axis, requested_side in enumerate((width, height)):
        side = min(max(1, round(requested_side)), get_box_size(bounds)[axis])
        start = round(compute_center(anchor)[axis] - side / 2)
        start = min(max(start, bounds[axis]), bounds[axis + 2] - side)
        spans.append((start, start + side))
    (x0, x1), (y0, y1) = spans
    return x0, y0, x1, y1


def expand_box(box: Box, bounds: Box, context_scale: float = CONTEXT_SCALE) -> Box:
    """Return the region of interest (ROI) in which to classify the object in `box`.

    Args:
        box: The object's bounding box.
        bounds: The box that the result must lie in.
        context_scale: The factor applied to each side, after padding to `MIN_ASPECT_RATIO`.
    """
    width, height = get_box_size(box)
    min_side = MIN_ASPECT_RATIO * max(width, height)
    return center_box(
        box, context_scale * max(width, min_side), context_scale * max(height, min_side), bounds
    )


def normalize_box(box: Box, width: int, height: int) -> NormalizedBox:
    box_width, box_height = get_box_size(box)
    return box[0] / width, box[1] / height, box_width / width, box_height / height


def compute_detection_roi(box: NormalizedBox, width: int, height: int) -> Box:
    """Return the ROI in which to classify a detector's `box` in a `width` x `height` frame."""
    x, y, box_width, box_height = box
    x0, y0 = round(x * width), round(y * height)
    corners = x0, y0, x0 + round(box_width * width), y0 + round(box_height * height)
    return expand_box(corners, (0, 0, width, height))


def parse_corners(corners: Any, name: str) -> tuple[float, float, float, float]:
    """Convert a sequence or array of any library to x0, y0, x1, y1.

    Raises:
        FrameError: `corners` is not four finite numbers with x0 < x1 and y0 < y1. The message
            refers to it as `name`.
    """
    try:
        x0, y0, x1, y1 = coordinates = [float(value) for value in corners]
    except (TypeError, ValueError, OverflowError):
        raise FrameError(
            f"{name} is {corners!r}; it must be four numbers: x0, y0, x1, y1"
        ) from None
    if not all(map(math.isfinite, coordinates)) or x1 <= x0 or y1 <= y0:
        raise FrameError(
            f"{name} is {coordinates}; it must be x0, y0, x1, y1, with x0 < x1, y0 < y1"
        )
    return x0, y0, x1, y1


def clip_box_to_frame(corners: Any, width: int, height: int, name: str) -> Box:
    """Round `corners` outwards to integers, and clip them to a `width` x `height` frame.

    Raises:
        FrameError: `corners` is invalid, is outside the frame, or appears to be in normalised
            coordinates. The message refers to it as `name`.
    """
    x0, y0, x1, y1 = coordinates = parse_corners(corners, name)
    if max(x1 - x0, y1 - y0) <= 1 < min(width, height):
        raise FrameError(f"{name} is {list(coordinates)}, one pixel at most; give it in pixels")
    rounded = math.floor(x0), math.floor(y0), math.ceil(x1), math.ceil(y1)
    box = compute_intersection(rounded, (0, 0, width, height))
    if not compute_area(box):
        raise FrameError(f"{name} is {list(coordinates)}, outside the {width} x {height} frame")
    return box
