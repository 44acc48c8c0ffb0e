from dataclasses import replace

import numpy as np
import pytest

from dualview_testing import tiny
from dualview_training.augmentation.transforms import (
    PROBABILITIES,
    Augmentation,
    pad_image,
    rotate_image,
)


def test_excluded_label_is_not_augmented():
    image = tiny.draw_shape("red", 0)
    augmentation = Augmentation(
        **dict.fromkeys(PROBABILITIES, 1), excluded_labels=dict.fromkeys(PROBABILITIES, ("a",))
    )
    rng = np.random.default_rng(0)
    assert np.array_equal(augmentation.apply(image, 32, rng, "a"), image)
    assert not np.array_equal(augmentation.apply(image, 32, rng, "b"), image)


def test_rotation_keeps_the_corners():
    image = np.random.default_rng(0).integers(0, 255, (20, 30, 3), np.uint8)
    assert np.array_equal(rotate_image(image, 90), np.rot90(image))


@pytest.mark.parametrize("seed", range(10))
def test_padding_keeps_every_pixel(seed):
    rng = np.random.default_rng(seed)
    image = rng.integers(0, 255, (*rng.integers(1, 80, 2), 3), np.uint8)
    padded = pad_image(image, rng)
    windows = np.lib.stride_tricks.sliding_window_view(padded, image.shape)
    assert (windows == image).all((-3, -2, -1)).any()
    assert np.all(np.divide(padded.shape, image.shape) <= 1.12)


@pytest.mark.parametrize("size", [(128, 96), (1, 1), (900, 3), (2, 700)])
def test_augmentation_is_deterministic_for_any_image_size(size):
    image = tiny.draw_shape("red", 0, *size)
    for seed in range(12):
        a, b = (
            Augmentation(vflip=0.5, max_rotation_degrees=180).apply(
                image, 64, np.random.default_rng(seed)
            )
            for _ in range(2)
        )
        assert a.dtype == np.uint8 and a.shape[2] == 3 and np.array_equal(a, b)


def test_grayscale_equalises_the_channels_and_is_excluded_from_calibration():
    image = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)[::2, ::-1]
    augmentation = replace(Augmentation.create_identity(), grayscale=1)
    for seed in range(20):
        gray = augmentation.apply(image, 16, np.random.default_rng(seed))
        assert gray.shape == image.shape and (gray == gray[..., :1]).all()
        assert ((image.min(2) <= gray[..., 0]) & (gray[..., 0] <= image.max(2))).all()
    assert not augmentation.copy_for_calibration().is_enabled()
