"""GStreamer pipelines as sources."""

from contextlib import closing
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dualview import SourceError
from dualview.streaming.sources import SourceOptions, open_frames
from dualview_testing.support import require_programs
from dualview_testing.video import (
    compute_mean_error,
    read_all_frames,
    read_images,
    write_test_image,
)


def convert_with_gstreamer(width, height, caps):
    require_programs("gst-launch-1.0")
    expected = write_test_image(width, height)
    convert = f"videoconvert ! video/x-raw,{caps}"
    (image,) = read_images(f"filesrc location=photo.png ! pngdec ! {convert}")
    return image, expected


@pytest.mark.parametrize(
    "pixel_format", ["I420", "NV12", "YUY2", "UYVY", "Y444", "BGR", "RGBx", "GRAY8"]
)
@pytest.mark.parametrize("size", [(854, 480), (201, 131)])
def test_gstreamer_supports_any_pixel_format_and_size(pixel_format, size):
    image, expected = convert_with_gstreamer(*size, f"format={pixel_format}")
    if pixel_format == "GRAY8":
        expected = cv2.cvtColor(cv2.cvtColor(expected, cv2.COLOR_BGR2GRAY), cv2.COLOR_GRAY2BGR)
    assert compute_mean_error(image, expected) < 3.5


@settings(max_examples=12)
@given(st.integers(192, 207), st.integers(128, 131))
def test_gstreamer_i420_padding_is_removed(width, height):
    assert compute_mean_error(*convert_with_gstreamer(width, height, "format=I420")) < 3


@pytest.mark.parametrize("colorimetry", ["bt601", "bt709", "1:4:0:0", "1:3:5:1"])
@pytest.mark.parametrize("height", [128, 720])
def test_gstreamer_color_matrix_and_range_are_applied(colorimetry, height):
    caps = f"format=I420,colorimetry={colorimetry}"
    assert compute_mean_error(*convert_with_gstreamer(198, height, caps)) < 3.5


@pytest.mark.parametrize("height", [576, 578, 2160])
def test_gstreamer_default_color_matrix_is_applied(height):
    require_programs("gst-launch-1.0")
    pattern = "videotestsrc num-buffers=1 pattern=solid-color foreground-color=0xff1ec828"
    (image,) = read_images(f"{pattern} ! video/x-raw,format=I420,width=64,height={height}")
    assert np.abs(image - np.array([0x28, 0xC8, 0x1E])).max() < 5


TEST_PATTERN = "videotestsrc pattern=red num-buffers={} ! video/x-raw,width=66,height=48"


@pytest.mark.parametrize(
    "suffix", ["", " ! videoconvert ! video/x-raw, format=BGR ! appsink drop=1"]
)
def test_pipeline_yields_frames(suffix):
    require_programs("gst-launch-1.0")
    frames = read_all_frames(TEST_PATTERN.format(4) + suffix)
    assert [frame.image.shape for frame in frames] == [(48, 66, 3)] * 4
    assert np.abs(frames[0].image - np.array([0, 0, 255])).max() < 6


@pytest.mark.parametrize(
    "text",
    [
        "videotestsrc num-buffers=2!video/x-raw,width=64,height=48!appsink",
        "videotestsrc num-buffers=2 !video/x-raw,width=64,height=48! queue",
        "videotestsrc!video/x-raw,width=64,height=48!videoconvert",
        "videotestsrc num-buffers=2!capsfilter caps=video/x-raw,width=64,height=48!gamma",
    ],
)
def test_pipeline_needs_no_spaces_around_links(text):
    require_programs("gst-launch-1.0")
    with closing(open_frames(text, SourceOptions())) as frames:
        assert [frame.image.shape for frame in islice(frames, 2)] == [(48, 64, 3)] * 2


def test_pipeline_errors_are_reported_and_no_shell_is_used():
    require_programs("gst-launch-1.0")
    with pytest.raises(SourceError, match='no element "nonsense"'):
        read_all_frames("nonsense ! queue")
    with pytest.raises(SourceError):
        read_all_frames("videotestsrc ! queue ; touch made $(touch made)")
    with pytest.raises(SourceError, match="stalled"):
        read_all_frames("videotestsrc ! identity sleep-time=30000000", timeout=0.3)
    assert not Path("made").exists()
