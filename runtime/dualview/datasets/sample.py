"""The sample type and the split names, shared by all data set readers."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from dualview.arrays import Box, Pixels
from dualview.imaging.boxes import NormalizedBox, compute_detection_roi
from dualview.imaging.images import read_image

Split = Literal["train", "val", "test"]
SPLIT_NAMES: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


@dataclass(frozen=True, slots=True)
class Sample:
    """One labelled image, with the object's bounding box if it is annotated."""

    path: Path
    label: str
    split: Split = "train"
    box: Box | None = None
    group: str | None = None  # images of one object share it, and stay in one split
    crop: NormalizedBox | None = None  # a detector's box, which the model sees instead of the image

    def apply_crop(self, image: Pixels) -> Pixels:
        """Return the part of this sample's decoded `image` that the model sees."""
        if self.crop is None:
            return image
        x0, y0, x1, y1 = compute_detection_roi(self.crop, image.shape[1], image.shape[0])
        return image[y0:y1, x0:x1].copy()

    def read_pixels(self) -> Pixels:
        """Return the model's input as RGB. Raise `SourceError` if the file is unreadable."""
        return self.apply_crop(read_image(self.path))


def find_directory_splits(
    images: Iterable[tuple[str | Path, str]], root: Path
) -> list[Split] | None:
    """Return the split of each (path, label), from the names of its directories below `root`.

    None unless every image is below a split directory, and at least one is in `train`.
    """
    splits = []
    for path, label in images:
        directories = os.path.relpath(path, root).split(os.sep)[:-1]
        split_names = [
            name for name in directories if name.lower() in SPLIT_NAMES and name != label
        ]
        if not split_names:
            return None
        splits.append(SPLIT_NAMES[split_names[-1].lower()])
    return splits if "train" in splits else None
