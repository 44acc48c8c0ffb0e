"""Per-source masks: images whose black pixels mark the parts of a frame to ignore."""

import os
from collections.abc import Iterable, Mapping
from typing import cast

import cv2
import numpy as np

from dualview.arrays import Box, Pixels
from dualview.errors import FrameError, SourceError
from dualview.imaging.images import read_image
from dualview.imaging.lazy_image import LazyImage, scale_box_to_plane
from dualview.streaming.sources.roi import map_to_source_names

MaskImage = str | os.PathLike[str] | np.ndarray
MaskLike = MaskImage | Mapping[str | None, MaskImage]
BLACK_FRACTION = 1 / 16  # of the mask's maximum; tolerates JPEG artefacts
FILL_LEVEL = 128  # the grey that replaces ignored pixels


class Mask:
    """The ignored pixels of a source. It is stretched to the size of each frame.

    Args:
        image: An image file, or an array of shape (H, W) or (H, W, channels).

    Raises:
        FrameError: `image` is unreadable, is not a numeric array of that shape, or is all black.
    """

    def __init__(self, image: MaskImage) -> None:
        is_path = isinstance(image, str | os.PathLike)
        name = f"the mask {image}" if is_path else "the mask"
        try:
            values = np.asarray(read_image(cast(str, image)) if is_path else image)
        except SourceError as error:
            raise FrameError(f"{name} cannot be read: {error.reason}") from None
        if values.ndim not in (2, 3) or not values.size or values.dtype.kind not in "buif":
            raise FrameError(
                f"{name} has shape {values.shape} and type {values.dtype}; it must be a path, or "
                "a numeric array of shape (H, W) or (H, W, channels)"
            )
        levels = np.atleast_3d(values)[..., :3].max(2)
        is_monitored = levels > BLACK_FRACTION * levels.max()
        if not is_monitored.any():
            raise FrameError(f"{name} is entirely black, so every pixel would be ignored")
        self.ignored: Pixels = np.where(is_monitored, 0, 255).astype(np.uint8)

    def resize_region(self, frame: LazyImage, box: Box, width: int, height: int) -> Pixels:
        """Return `box` of `frame` at `width` x `height`: non-zero where any pixel is ignored."""
        x0, y0, x1, y1 = scale_box_to_plane(self.ignored, box, frame)
        region = self.ignored[y0:y1, x0:x1]
        return cast(Pixels, cv2.resize(region, (width, height), interpolation=cv2.INTER_AREA))

    def fill_ignored_pixels(self, frame: LazyImage) -> LazyImage:
        """Return a copy of `frame` whose ignored pixels are grey."""
        size = frame.width, frame.height
        ignored = cv2.resize(self.ignored, size, interpolation=cv2.INTER_NEAREST)
        pixels = frame.get_pixels()
        filled = cv2.copyTo(np.full_like(pixels, FILL_LEVEL), ignored, pixels.copy())
        return LazyImage(cast(Pixels, filled))


Masks = Mapping[str | None, Mask]  # by source name; the key None is the default


def parse_masks(mask: MaskLike | None, source_names: Iterable[str]) -> Masks:
    """Load one mask for all sources, or a mapping from source names to masks.

    Raises:
        FrameError: A mask is invalid, or its key is not in `source_names`.
    """
    by_name = map_to_source_names("mask", mask, source_names)
    return {name: Mask(image) for name, image in by_name.items()}


def get_source_mask(masks: Masks, source_name: str) -> Mask | None:
    return masks.get(source_name) or masks.get(None)
