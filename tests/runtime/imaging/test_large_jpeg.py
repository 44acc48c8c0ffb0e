"""Downscaled JPEG decoding must give the same results as full decoding."""

from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image

import dualview
from dualview.imaging.images import decode_image
from dualview.imaging.large_jpeg import LargeJpeg, read_lazy_image
from dualview.imaging.resample import resample, resize
from dualview_testing.fake_backend import create_fake_classifier, draw_background, draw_discs

VIEW_SIZE = 32
PHOTO = decode_image(dualview.SAMPLE_PHOTO, "BGR")


def compute_mean_error(a, b):
    return np.abs(a - b.astype(int)).mean()


def write_jpeg(path, orientation=1):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(resize(PHOTO, 1403, 1061)).save(path, quality=92, exif=exif)
    return path


@settings(max_examples=25)
@given(
    orientation=st.integers(1, 8),
    corner=st.tuples(st.integers(0, 500), st.integers(0, 500)),
    sides=st.tuples(st.integers(1, 560), st.integers(1, 560)),
)
def test_each_view_is_oversampled_twice(orientation, corner, sides):
    image = read_lazy_image(write_jpeg("a.jpg", orientation), VIEW_SIZE)
    full = decode_image("a.jpg", "BGR")
    assert image.get_planes()[0].size < full.size / 60
    box = (*corner, *np.add(corner, sides).tolist())
    pixels, (x0, y0, x1, y1) = image.get_region_pixels(box, VIEW_SIZE)
    assert pixels.shape == full.shape or min(x1 - x0, y1 - y0) >= 2 * VIEW_SIZE - 1
    assert (
        compute_mean_error(
            resample(pixels, (x0, y0, x1, y1), VIEW_SIZE), resample(full, box, VIEW_SIZE)
        )
        < 4
    )
    Path("a.jpg").unlink()
    assert np.array_equal(image.get_pixels(), full)


def test_non_jpeg_small_and_truncated_files_match_decode_image():
    cv2.imwrite("a.png", resize(PHOTO, 1400, 1000))
    assert not isinstance(read_lazy_image("a.png", VIEW_SIZE), LargeJpeg)
    assert not isinstance(read_lazy_image(write_jpeg("a.jpg"), 300), LargeJpeg)
    data = Path("a.jpg").read_bytes()
    Path("no-end.jpg").write_bytes(data[:-2])
    full_image = decode_image("a.jpg", "BGR")
    assert np.array_equal(read_lazy_image("no-end.jpg", VIEW_SIZE).get_pixels(), full_image)
    Path("cut.jpg").write_bytes(data[: len(data) // 2])
    with pytest.raises(dualview.SourceError, match=r"cut\.jpg"):
        read_lazy_image("cut.jpg", VIEW_SIZE)


def test_prediction_matches_full_resolution_decode():
    """The smallest disc is found only after a second decode at a higher resolution."""
    discs = ("red", 2500, 400, 40), ("blue", 600, 1500, 400), ("unknown", 900, 900, 200)
    for disc in discs:
        cv2.imwrite("a.jpg", draw_discs(resize(draw_background(480, 280), 3000, 2000), disc))
        classifier = create_fake_classifier()
        (reduced,) = classifier.stream("a.jpg")
        full = classifier(decode_image("a.jpg", "BGR"))
        assert isinstance(reduced.picture, LargeJpeg)
        assert reduced.label == full.label == (None if disc[0] == "unknown" else disc[0])
        assert reduced.confidence == pytest.approx(full.confidence, abs=0.02)
        assert reduced.image.shape == (2000, 3000, 3)


def test_display_downscale_does_not_decode_at_full_resolution():
    image = read_lazy_image(write_jpeg("a.jpg"), VIEW_SIZE)
    full = decode_image("a.jpg", "BGR")
    assert compute_mean_error(image.resize_to_fit(300), resize(full, 300, 227)) < 4
    assert image.reduction == 4
    assert np.array_equal(image.resize_to_fit(5000), full)
