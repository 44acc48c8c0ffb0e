"""YUV conversion on the host, for NV12 arrays and decoded video."""

from fractions import Fraction

import av
import numpy as np
import pytest

import dualview
from dualview.decoding.converter import FrameConverter
from dualview.decoding.planes import wrap_video_frame
from dualview.imaging.frames import describe_frame
from dualview.inference.backends.host import get_host_image
from dualview_testing.support import encode_nv12


def draw_blocks(height, width=64):
    """Return random colours that are constant over each chroma sample."""
    colors = np.random.default_rng(0).integers(0, 256, (height // 2, width // 2, 3), np.uint8)
    return colors.repeat(2, 0).repeat(2, 1)


@pytest.mark.parametrize("full_range", [False, True])
@pytest.mark.parametrize("matrix", ["bt601", "bt709"])
def test_nv12_round_trips_within_two_levels(matrix, full_range):
    expected = draw_blocks(40)
    array = encode_nv12(expected, matrix, full_range, padding_rows=8)
    image, _ = get_host_image(describe_frame(array, dualview.Nv12(matrix, full_range, 40, 48)))
    assert np.abs(image.get_pixels().astype(int) - expected).max() <= 2


def test_region_conversion_matches_full_frame_conversion():
    random = np.random.default_rng(1)
    frame = describe_frame(random.integers(0, 256, (60, 64), np.uint8), "nv12")
    full_frame = get_host_image(frame)[0].get_pixels()
    for _ in range(100):
        (x0, x1), (y0, y1) = (sorted(random.choice(n + 1, 2, False)) for n in (64, 40))
        pixels, (left, top, right, bottom) = get_host_image(frame)[0].get_region_pixels(
            (x0, y0, x1, y1), 32
        )
        assert np.array_equal(pixels[top:bottom, left:right], full_frame[y0:y1, x0:x1])


@pytest.mark.parametrize("pixel_format", ["yuv420p", "nv12"])  # converted by dualview, by FFmpeg
@pytest.mark.parametrize(("height", "matrix"), [(576, "bt601"), (720, "bt709")])
def test_untagged_video_is_bt709_in_hd(pixel_format, height, matrix):
    color = np.array([30, 200, 60], np.uint8)
    encoded = encode_nv12(np.tile(color, (height, 64, 1)), matrix, False)
    frame = av.VideoFrame.from_ndarray(encoded, "nv12").reformat(format=pixel_format)
    frame.colorspace = 2  # unspecified
    pixels = wrap_video_frame(frame, Fraction(1), FrameConverter()).get_pixels()
    assert np.abs(pixels.astype(int) - color).max() <= 3
