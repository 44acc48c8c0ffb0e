"""Helpers for comparing decoded frames with a reference image."""

import cv2
import numpy as np

from dualview import SAMPLE_PHOTO
from dualview.streaming.sources import SourceOptions, open_frames


def read_all_frames(source, **options):
    """Return every `SourceFrame` of a finite source. `options` are for `SourceOptions`."""
    return list(open_frames(source, SourceOptions(**options)))


def read_images(source):
    """Return the BGR pixels of every frame of a finite source."""
    return [frame.image for frame in open_frames(source, SourceOptions())]


def compute_mean_error(image, expected):
    """Return the mean absolute error, and assert that `image` is contiguous and equally sized."""
    assert image.shape == expected.shape and image.flags.c_contiguous
    return np.abs(image - expected.astype(int)).mean()


def write_test_image(width=192, height=128):
    """Write photo.png and return its pixels. Its saturated colours expose a wrong colour matrix."""
    image = cv2.resize(cv2.imread(str(SAMPLE_PHOTO)), (width, height), interpolation=cv2.INTER_AREA)
    image[: height // 2, : width // 2] = (40, 200, 30)
    image[height // 2 :, : width // 4] = (30, 40, 210)
    image = cv2.GaussianBlur(image, (0, 0), 2)
    cv2.imwrite("photo.png", image)
    return image
