"""Resampling and input normalisation on the host."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dualview.imaging.resample import InputFormat, normalize, resample, resize


def compute_window_weights(extent, size):
    half_width = max(extent / size, 1) / 2
    centers, edges = (np.arange(size)[:, None] + 0.5) * extent / size, np.arange(extent)
    overlap = (
        np.minimum(centers + half_width, edges + 1) - np.maximum(centers - half_width, edges)
    ).clip(0)
    return overlap / overlap.sum(1, keepdims=True)


@given(st.integers(1, 120), st.integers(1, 120), st.integers(1, 48))
def test_resample_matches_reference_window_filter(width, height, size):
    pixels = np.random.default_rng(0).integers(0, 256, (height + 3, width + 4, 3), np.uint8)
    row_weights, column_weights = (
        compute_window_weights(height, size),
        compute_window_weights(width, size),
    )
    expected = np.einsum(
        "yh,hwc,xw->yxc", row_weights, pixels[2:-1, 1:-3], column_weights, optimize=True
    )
    assert np.abs(resample(pixels, (1, 2, 1 + width, 2 + height), size) - expected).max() < 1.5


@given(st.integers(1, 40), st.integers(1, 3000), st.integers(1, 24), st.sampled_from([1, 3, 4]))
def test_resize_matches_reference_for_tall_strided_frames(width, height, size, channels):
    pixels = np.random.default_rng(0).integers(0, 256, (height, width, channels), np.uint8)
    pixels[::7] = 255  # makes a duplicated or skipped row detectable in a long window
    flipped = pixels[::-1, ::-1]
    row_weights, column_weights = (
        compute_window_weights(height, size),
        compute_window_weights(width, size),
    )
    expected = np.einsum("yh,hwc,xw->yxc", row_weights, flipped, column_weights, optimize=True)
    assert np.abs(resize(flipped, size, size).reshape(expected.shape) - expected).max() < 1.5


def test_fine_stripes_do_not_alias():
    stripes = np.zeros((1080, 1920, 3), np.uint8)
    stripes[:, ::2] = 255
    assert np.abs(resample(stripes, (0, 0, 1920, 1080), 224) - 127.5).max() < 12


def test_normalization_is_planar_and_per_channel():
    view = np.full((2, 2, 3), (255, 51, 0), np.uint8)
    batch = normalize([view], InputFormat(2, (0.5, 0.2, 0.1), (0.25, 1, 0.5)))
    np.testing.assert_allclose(batch[0, :, 1, 1], [2, 0, -0.2], atol=1e-6)


def test_sharpening_affects_only_edges():
    view = np.repeat(np.uint8([0, 0, 0, 255, 255, 255]), 3).reshape(1, 6, 3).repeat(6, 0)
    batch = normalize([view], InputFormat(6, (0, 0, 0), (1, 1, 1), sharpness=0.1))
    np.testing.assert_allclose(batch[0, 0, 0], [0, 0, -0.1, 1.1, 1, 1], atol=1e-5)
