"""Measures of appearance, used to detect that a tracked object has changed."""

import math
from typing import cast

import cv2
import numpy as np

from dualview.arrays import Box, Floats
from dualview.imaging.boxes import compute_enclosing_box
from dualview.inference.prediction import Prediction
from dualview.streaming.motion.image_ops import box_to_slices

SEARCH_MARGIN_PIXELS = 4


def compute_descriptor(image: Floats, box: Box, side_pixels: int) -> Floats:
    """Return the patch in `box`, resized to `side_pixels` square, as a zero-mean unit vector.

    The dot product of two descriptors is near 1 for the same appearance under any illumination.
    """
    size = side_pixels, side_pixels
    values = cv2.resize(image[box_to_slices(box)], size, interpolation=cv2.INTER_AREA).ravel()
    # The constant component makes two uniform patches similar, and keeps the norm above zero.
    centered = np.append(values - values.mean(), np.float32(20))
    return cast(Floats, centered / np.linalg.norm(centered))


class Anchor:
    """The box and the appearance of an object that is part of the background model.

    Such an object produces no motion region, so its presence is verified by template matching.
    """

    def __init__(self, image: Floats, box: Box) -> None:
        self.box = box
        self.update_template(image)

    def update_template(self, image: Floats) -> None:
        self.template = image[box_to_slices(self.box)].copy()
        self.similarity = 1.0

    def include_box(self, image: Floats, box: Box) -> None:
        self.box = compute_enclosing_box(self.box, box)
        self.update_template(image)

    def match_template(self, image: Floats, ignore_color: bool = False) -> None:
        """Set `similarity` to the template's best correlation with `image` near the box."""
        patch, template = image[box_to_slices(self.box, SEARCH_MARGIN_PIXELS)], self.template
        if ignore_color:
            patch, template = patch.mean(2), template.mean(2)
        self.similarity = float(cv2.matchTemplate(patch, template, cv2.TM_CCOEFF_NORMED).max())


def compute_class_overlap(first: Prediction, second: Prediction) -> float:
    """Return the Bhattacharyya coefficient of two predictions: 1 if equal, 0 if disjoint."""
    probabilities = dict(zip(first.class_ids, first.probabilities, strict=True))
    overlap = sum(
        math.sqrt(probability * probabilities.get(class_id, 0))
        for class_id, probability in zip(second.class_ids, second.probabilities, strict=True)
    )
    # Only the top classes are known, so their probabilities do not sum to 1.
    return overlap / math.sqrt(sum(first.probabilities) * sum(second.probabilities))
