"""Detection of segmentation masks that are stored among their photographs."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dualview.arrays import Pixels
from dualview.errors import SourceError
from dualview.imaging.images import SUFFIXES, read_image

log = logging.getLogger(__name__)
MASK_WORD = r"(?:(?:seg|mask|segmentation|label|annotation|trimap|matte)s?|segmask|gt|alpha)"
MASK_AFFIX = re.compile(rf"^{MASK_WORD}[-_. ]|[-_. ]{MASK_WORD}(?:[-_ ]?\d+)?$|(?<=\d)mask$")
PHOTO_AFFIX = re.compile(r"^(?:image|img|rgb)[-_. ]|[-_. ](?:image|img|rgb)$")
LOSSY_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".heic", ".heif", ".hif", ".avif")
MAX_MASK_COLORS = 16
MIN_CONSTANT_FRACTION = 0.85  # of pixels that equal their horizontal neighbour


def exclude_masks(paths: Sequence[Path], root: Path) -> list[Path]:
    """Return `paths`, which are below `root`, without the segmentation masks.

    A mask is named after another image and is also piecewise constant. Either property alone can be
    true of a photograph.
    """
    paths_by_stem = defaultdict(list)
    for path in paths:
        paths_by_stem[get_base_stem(path)].append(path)
    masks = []
    for group in paths_by_stem.values():
        if len(group) > 1:
            masks += find_masks(group, root)
    if masks:
        log.warning(
            "%d masks, such as %s, are not photographs and are skipped", len(masks), masks[0]
        )
    excluded = set(masks)
    return [path for path in paths if path not in excluded]


def get_base_stem(path: Path) -> str:
    """Return the file stem without mask or photo affixes, which a mask and its photo share."""
    stem = MASK_AFFIX.sub("", path.stem.lower())
    if stem.endswith(SUFFIXES):  # a.jpg.png
        stem = stem.rpartition(".")[0]
    return PHOTO_AFFIX.sub("", stem)


def has_mask_name(path: Path, root: Path) -> bool:
    in_mask_directory = path.parent != root and re.fullmatch(MASK_WORD, path.parent.name.lower())
    return bool(in_mask_directory or MASK_AFFIX.search(path.stem.lower()))


def find_masks(group: Sequence[Path], root: Path) -> list[Path]:
    masks = []
    paths_by_directory = defaultdict(list)
    for path in group:
        paths_by_directory[path.parent].append(path)
    named_masks = [path for path in group if has_mask_name(path, root)]
    if len(named_masks) < len(group):
        masks += [path for path in named_masks if is_piecewise_constant(try_read_image(path))]
    for siblings in paths_by_directory.values():
        candidates = [path for path in siblings if path not in masks]
        masks += [
            path
            for path in candidates
            if path.suffix.lower() not in LOSSY_SUFFIXES
            and any(is_mask_for_photo(path, photo) for photo in candidates if photo != path)
        ]
    return masks


def is_mask_for_photo(path: Path, photo: Path) -> bool:
    pixels = try_read_image(path)
    if (
        pixels is None
        or not is_piecewise_constant(pixels)
        or (photo_pixels := try_read_image(photo)) is None
    ):
        return False
    has_same_aspect_ratio = (
        abs(pixels.shape[0] / pixels.shape[1] - photo_pixels.shape[0] / photo_pixels.shape[1])
        < 0.02
    )
    is_photo = photo.suffix.lower() in LOSSY_SUFFIXES or not is_piecewise_constant(photo_pixels)
    return is_photo and (has_same_aspect_ratio or has_few_colors(pixels))


def try_read_image(path: Path) -> Pixels | None:
    try:
        return read_image(path)
    except SourceError:  # reported later, when the sample is read
        return None


def is_piecewise_constant(pixels: Pixels | None) -> bool:
    """Return whether the image has few colours, or consists mostly of constant regions."""
    if pixels is None:
        return False
    rows = pixels[:: len(pixels) // 64 + 1]
    return has_few_colors(pixels) or bool(
        (rows[:, 1:] == rows[:, :-1]).all(2).mean() >= MIN_CONSTANT_FRACTION
    )


def has_few_colors(pixels: Pixels) -> bool:
    subsampled = pixels[:: pixels.shape[0] // 64 + 1, :: pixels.shape[1] // 64 + 1]
    return len(np.unique(subsampled @ np.array([2**16, 2**8, 1]))) <= MAX_MASK_COLORS
