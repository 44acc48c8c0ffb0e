"""Cropping of a data set to the boxes in MegaDetector's JSON."""

import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dualview.datasets import Sample, read_dataset
from dualview.datasets.detections import DetectorBox, DetectorInfo, crop_samples
from dualview.errors import DataError
from dualview_testing.traps import BACKGROUND, write_detections, write_still

BOX = 0.25, 0.25, 0.5, 0.5
SAMPLES = [Sample(Path("photos/red/a.jpg"), "red")]


def crop_with(boxes_by_name):
    write_detections("md.json", boxes_by_name)
    return crop_samples(SAMPLES, Path("photos"), Path("md.json"))


@pytest.mark.parametrize(
    "name", ["red/a.jpg", "./photos/red/a.jpg", "{}/photos/red/a.jpg", "D:\\x\\photos\\red\\a.jpg"]
)
def test_path_forms_match(name):
    assert crop_with({name.format(os.getcwd()): [("1", 0.9, BOX)]})[0].crop == BOX


@pytest.mark.parametrize(
    "names", [["a.jpg"], ["myphotos/red/a.jpg"], ["1/photos/red/a.jpg", "2/photos/red/a.jpg"]]
)
def test_partial_or_ambiguous_paths_do_not_match(names):
    with pytest.raises(DataError, match="lists none of the files"):
        crop_with({name: [("1", 0.9, BOX)] for name in names})


def test_most_confident_animal_is_used_and_other_images_are_skipped(caplog):
    for name in "abc":
        write_still(f"photos/red/{name}.jpg", BACKGROUND)
    corner = 0, 0, 0.1, 0.1
    boxes = [("1", 0.5, corner), ("1", 0.8, BOX), ("2", 0.9, corner)]
    write_detections("md.json", {"red/a.jpg": boxes, "red/b.jpg": [("1", 0.1, BOX)]})
    Path("md.json").write_text(Path("md.json").read_text(), "utf-16")
    (sample,) = read_dataset(Path("photos"), detections=Path("md.json"))
    assert sample.read_pixels().shape == (112, 150, 3)
    assert "does not list, such as photos/red/c.jpg" in caplog.text
    assert "skipped 1 images that have no animal box" in caplog.text


@pytest.mark.parametrize(
    ("category", "bbox", "expected"),
    [
        ("animal", (-0.1, 0.9, 0.2, 0.2), True),
        ("Human", BOX, False),
        ("animal", (0.5, 0.5, 0, 0.1), False),
        ("animal", (0.5, 0.5, -0.3, -0.3), False),
        ("animal", (0.5, 1.2, 0.1, 0.1), False),
    ],
)
def test_only_animals_inside_the_image_are_classified(category, bbox, expected):
    box = DetectorBox(category="1", conf=0.9, bbox=bbox)
    assert DetectorInfo(categories={"1": category}).is_animal(box) == expected


def test_invalid_files_name_the_cause():
    with pytest.raises(DataError, match=r"red/a.jpg is invalid: detections.0.bbox"):
        crop_with({"red/a.jpg": [("1", 0.9, (10, 20, 300, 200))]})
    for text, message in [("{", "not valid JSON"), ("[]", "no detection_categories")]:
        Path("md.json").write_text(text)
        with pytest.raises(DataError, match=message):
            crop_samples(SAMPLES, Path("photos"), Path("md.json"))


@given(st.tuples(*[st.floats(-0.5, 1.5)] * 4), st.integers(1, 40), st.integers(1, 40))
def test_any_valid_box_gives_a_nonempty_crop(box, width, height):
    image = np.zeros((height, width, 3), np.uint8)
    assert Sample(Path(), "red", crop=box).apply_crop(image).size
