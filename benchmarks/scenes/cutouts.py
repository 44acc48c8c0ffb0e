"""Segment objects from their bounding boxes with GrabCut, independently of any trained model."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from dualview.arrays import Box, Pixels
from dualview.datasets import Sample
from dualview.imaging.images import read_image

CONTEXT_MARGIN = 0.25  # the background that GrabCut samples, relative to the box's longer side
GRABCUT_ITERATIONS = 4
MIN_OBJECT_SIZE = 160  # pixels; a smaller object would be upscaled in every scene
MIN_EXTENT_FRACTION = 0.85  # of the box's sides; a smaller mask has lost part of the object
FILL_FRACTION_RANGE = 0.15, 0.7  # of the box's area; less is a fragment, more includes background


@dataclass(frozen=True)
class Cutout:
    """A segmented object. An empty `label` marks it as out-of-distribution."""

    label: str
    pixels: Pixels  # H, W, 4: RGBA, cropped to the object


def extract_cutouts(samples: Iterable[Sample], cache_directory: Path) -> list[Cutout]:
    """Return a cutout for each sample whose mask passes `is_complete_mask`.

    Raises:
        ValueError: A sample has no bounding box.
    """
    cutouts = []
    for sample in samples:
        if sample.box is None:
            raise ValueError(f"{sample.path} has no bounding box, which GrabCut requires")
        image = read_image(sample.path)
        box = clip_box(sample.box, image)
        mask = load_or_compute_mask(image, box, cache_directory)
        if is_complete_mask(mask, box):
            x, y, width, height = cv2.boundingRect(mask)
            pixels = np.dstack([image, mask])[y : y + height, x : x + width]
            cutouts.append(Cutout(sample.label, pixels.copy()))
    return cutouts


def clip_box(box: Box, image: Pixels, margin: int = 0) -> Box:
    """Expand `box` by `margin` pixels, and clip it to the image."""
    x0, y0, x1, y1 = box
    height, width = image.shape[:2]
    return (
        max(x0 - margin, 0),
        max(y0 - margin, 0),
        min(x1 + margin, width),
        min(y1 + margin, height),
    )


def load_or_compute_mask(image: Pixels, box: Box, cache_directory: Path) -> Pixels:
    key = hashlib.sha256(
        image.tobytes() + repr((box, CONTEXT_MARGIN, GRABCUT_ITERATIONS)).encode()
    ).hexdigest()
    path = cache_directory / f"{key[:16]}.png"
    if not path.exists():
        cache_directory.mkdir(parents=True, exist_ok=True)
        temporary_path = path.with_suffix(".part.png")
        cv2.imwrite(str(temporary_path), compute_object_mask(image, box))
        temporary_path.replace(path)
    return np.asarray(cv2.imread(str(path), cv2.IMREAD_GRAYSCALE))


def compute_object_mask(image: Pixels, box: Box) -> Pixels:
    """Return a mask that is 255 on GrabCut's largest foreground component, and 0 elsewhere."""
    x0, y0, x1, y1 = box
    labels = np.full(image.shape[:2], cv2.GC_BGD, np.uint8)
    labels[y0:y1, x0:x1] = cv2.GC_PR_FGD
    left, top, right, bottom = clip_box(box, image, round(CONTEXT_MARGIN * max(x1 - x0, y1 - y0)))
    context = np.s_[top:bottom, left:right]
    if labels[context].all():  # the box covers the image, so there is no background sample
        return np.zeros_like(labels)
    cv2.setRNGSeed(0)  # GrabCut initialises its colour models with k-means
    gmms = np.zeros((1, 65)), np.zeros((1, 65))
    labels[context] = cv2.grabCut(
        image[context],
        labels[context].copy(),
        (0, 0, 0, 0),
        *gmms,
        GRABCUT_ITERATIONS,
        cv2.GC_INIT_WITH_MASK,
    )[0]
    return extract_largest_component((labels == cv2.GC_PR_FGD).astype(np.uint8))


def extract_largest_component(mask: Pixels) -> Pixels:
    """Return the largest component, with holes filled: an eye often matches the background."""
    contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    component = np.zeros_like(mask)
    if contours:
        cv2.drawContours(component, [max(contours, key=cv2.contourArea)], 0, [255], cv2.FILLED)
    return component


def is_complete_mask(mask: Pixels, box: Box) -> bool:
    """Return whether the mask's size and shape are those of a whole object in `box`."""
    box_width, box_height = box[2] - box[0], box[3] - box[1]
    _, _, width, height = cv2.boundingRect(mask)
    fill_fraction = cv2.countNonZero(mask) / (box_width * box_height)
    return (
        max(width, height) >= MIN_OBJECT_SIZE
        and min(width / box_width, height / box_height) >= MIN_EXTENT_FRACTION
        and FILL_FRACTION_RANGE[0] <= fill_fraction <= FILL_FRACTION_RANGE[1]
    )
