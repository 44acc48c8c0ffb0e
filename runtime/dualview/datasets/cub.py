"""Reader for the layout of CUB-200-2011 and NABirds."""

import logging
from pathlib import Path

from dualview.arrays import Box
from dualview.datasets.names import FileFinder
from dualview.datasets.sample import Sample, Split
from dualview.errors import DataError
from dualview.system.text import read_text

log = logging.getLogger(__name__)
SPLITS: dict[str, Split] = {"1": "train", "0": "test"}


def is_cub_layout(root: Path) -> bool:
    return (root / "images.txt").is_file() and (root / "image_class_labels.txt").is_file()


def read_cub_layout(root: Path) -> list[Sample]:
    """Return the samples listed in `images.txt`, with their splits and boxes if present.

    Raises:
        DataError: An annotation is missing or malformed.
    """
    classes = read_pairs(root / "classes.txt")
    class_id_by_image = read_pairs(root / "image_class_labels.txt")
    splits = read_pairs(root / "train_test_split.txt")
    boxes = read_pairs(root / "bounding_boxes.txt")
    finder = FileFinder(root / "images")
    samples = []
    for image_id, name in read_pairs(root / "images.txt").items():
        if class_id_by_image.get(image_id) not in classes:
            raise DataError(
                f"{root}: image {image_id} has no class in image_class_labels.txt and classes.txt"
            )
        if splits and splits.get(image_id) not in SPLITS:
            raise DataError(f"{root / 'train_test_split.txt'}: image {image_id} needs a 0 or a 1")
        path = finder.find(name)
        box = parse_box(boxes[image_id], image_id, root) if image_id in boxes else None
        samples.append(
            Sample(
                path, classes[class_id_by_image[image_id]], SPLITS[splits.get(image_id, "1")], box
            )
        )
    # NABirds lists the inner nodes of its taxonomy as classes too.
    inner_nodes = read_pairs(root / "hierarchy.txt").values()
    for class_id in sorted(classes.keys() - class_id_by_image.values() - set(inner_nodes)):
        log.warning("class %s has no images and is skipped", classes[class_id])
    return samples


def read_pairs(path: Path) -> dict[str, str]:
    """Parse lines of an identifier and a value. A missing file gives an empty dictionary."""
    pairs = {}
    for line_number, line in enumerate(read_text(path).splitlines() if path.exists() else [], 1):
        fields = line.strip().split(maxsplit=1)
        if len(fields) == 1:
            raise DataError(f"{path}, line {line_number}: expected an identifier and a value")
        if fields:
            pairs[fields[0]] = fields[1]
    return pairs


def parse_box(text: str, image_id: str, root: Path) -> Box:
    try:
        x, y, width, height = (round(float(field)) for field in text.split())
    except (ValueError, OverflowError) as error:
        raise DataError(
            f"{root / 'bounding_boxes.txt'}: image {image_id} has {text!r}, not x y width height"
        ) from error
    return x, y, x + width, y + height
