"""Per-source regions of interest (ROIs)."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from dualview.arrays import Box
from dualview.errors import FrameError, UnusableSourceError
from dualview.imaging.boxes import clip_box_to_frame, parse_corners
from dualview.imaging.lazy_image import LazyImage

Corners = tuple[float, float, float, float]
RoiLike = Sequence[float] | Mapping[str | None, Sequence[float]]
Rois = Mapping[str | None, Corners]  # by source name; the key None is the default


def parse_rois(roi: RoiLike | None, source_names: Iterable[str]) -> Rois:
    """Validate one ROI for all sources, or a mapping from source names to ROIs.

    Raises:
        FrameError: An ROI is malformed, or its key is not in `source_names`.
    """
    by_name = map_to_source_names("roi", roi, source_names)
    return {name: parse_corners(corners, "the roi") for name, corners in by_name.items()}


def map_to_source_names(
    parameter: str, value: object, source_names: Iterable[str]
) -> Mapping[str | None, Any]:
    """Return the `value` of a per-source `parameter` by source name. The key None is the default.

    Raises:
        FrameError: `value` is a mapping with a key that is not in `source_names`.
    """
    if value is None:
        return {}
    by_name: Mapping[str | None, Any] = value if isinstance(value, Mapping) else {None: value}
    if unknown_names := by_name.keys() - {None, *source_names}:
        raise FrameError(
            f"{parameter} is given for {unknown_names.pop()!r}, but no source has that name"
        )
    return by_name


def resolve_roi(rois: Rois, source_name: str, image: LazyImage) -> Box:
    """Return the source's ROI in pixels, clipped to `image`, or the full frame if it has none.

    Raises:
        UnusableSourceError: The ROI is outside the frame.
    """
    width = image.width
    height = image.height
    corners = rois.get(source_name) or rois.get(None)
    if corners is None:
        return 0, 0, width, height
    x0, y0, x1, y1 = corners
    if max(corners) <= 1:  # normalised coordinates
        corners = x0 * width, y0 * height, x1 * width, y1 * height
    try:
        return clip_box_to_frame(corners, width, height, "the roi")
    except FrameError as error:
        raise UnusableSourceError(source_name, str(error)) from None
