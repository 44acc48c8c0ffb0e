"""Exclusion of segmentation masks."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from dualview_testing import tiny
from dualview_testing.dataset_files import list_samples


def save_image(name, pixels):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(name)


@pytest.mark.parametrize(
    ("photo", "mask"),
    [
        ("a.jpg", "a.png"),
        ("a.JPG", "a.JPG.png"),
        ("a.png", "a.bmp"),
        ("a.jpg", "a_mask.png"),
        ("a.png", "a-Mask_1.png"),
        ("a.jpg", "a_segmentation.jpg"),
        ("img_1.png", "mask_1.png"),
        ("images/a.png", "masks/a.png"),
    ],
)
def test_masks_are_excluded_and_similarly_named_photos_are_not(photo, mask, caplog):
    image = tiny.draw_shape("red", 0)
    save_image(f"d/red/{photo}", image)
    save_image(f"d/red/{mask}", np.where(image[..., 2] > 200, 255, 0).astype(np.uint8))
    assert list_samples("d") == [(f"d/red/{photo}", "red", "train")]
    assert mask in caplog.text
    save_image(f"d/red/{mask}", tiny.draw_shape("red", 1))
    assert len(list_samples("d")) == 2


def test_constant_images_without_photo_are_not_masks():
    for name in ("d/mask/1.png", "d/mask/x/1.png", "d/cat/1.png", "d/cat/gas_mask.png"):
        save_image(name, np.eye(32, dtype=np.uint8))
    assert len(list_samples("d")) == 4
