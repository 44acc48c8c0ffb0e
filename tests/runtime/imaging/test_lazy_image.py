"""Deferred conversion must give the same pixels as eager conversion."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest

import dualview
from dualview.imaging.images import decode_image
from dualview.imaging.lazy_image import LazyImage
from dualview.imaging.resample import resize
from dualview.imaging.yuv import YuvImage
from dualview.streaming.sources import SourceOptions, open_frames
from dualview_testing.fake_backend import create_fake_classifier, draw_background, draw_discs
from dualview_testing.servers import run_ffmpeg

PHOTO = decode_image(dualview.SAMPLE_PHOTO, "BGR")


def compute_mean_error(a, b):
    return np.abs(a - b.astype(int)).mean()


def read_first_image(video, defer_conversion):
    return next(open_frames(video, SourceOptions(defer_conversion=defer_conversion))).lazy_image


@pytest.mark.parametrize(
    ("options", "is_deferred"),
    [
        ("-pix_fmt yuv420p", True),
        ("-pix_fmt yuv422p -vf scale=out_range=pc -color_range pc", True),
        ("-pix_fmt yuv444p -vf scale=out_color_matrix=bt709 -colorspace bt709", True),
        ("-pix_fmt yuv420p -vf scale=333:251,setsar=2", True),
        ("-pix_fmt yuv420p10le", False),
        ("-pix_fmt gray", False),
    ],
)
def test_deferred_frame_matches_eagerly_converted_frame(options, is_deferred):
    cv2.imwrite("photo.png", resize(PHOTO, 650, 490))
    run_ffmpeg(f"-i photo.png {options} -frames 1 -c:v ffv1 a.mkv")
    deferred, eager = (
        read_first_image("a.mkv", defer_conversion) for defer_conversion in (True, False)
    )
    assert (len(deferred.get_planes()) == 3) == is_deferred
    assert (deferred.width, deferred.height) == (eager.width, eager.height)
    tolerance = 6 if "bt709" in options else 2.5
    for box in ((0, 0, deferred.width, deferred.height), (200, 40, 600, 240)):
        assert (
            compute_mean_error(
                deferred.get_thumbnail(box, 60, 30), eager.get_thumbnail(box, 60, 30)
            )
            < tolerance
        )
    assert deferred.get_thumbnail((5, 5, 6, 6), 1, 1).shape == (1, 1, 3)
    assert np.array_equal(deferred.get_pixels(), eager.get_pixels())


def test_tracked_frame_is_converted_only_on_inference_or_access(monkeypatch):
    empty = draw_background(480, 280)
    cv2.imwrite("0.png", empty)
    cv2.imwrite("1.png", draw_discs(empty, ("red", 100, 80, 14)))
    run_ffmpeg("-framerate 0.5 -i %d.png -vf fps=10 -pix_fmt yuv420p a.mp4")
    expected = [frame.image for frame in open_frames("a.mp4", SourceOptions())]
    converted = []
    convert = YuvImage.convert_all
    monkeypatch.setattr(YuvImage, "convert_all", lambda self: converted.append(1) or convert(self))
    results = list(create_fake_classifier().stream("a.mp4"))
    assert results[-1].label == "red" and len(converted) <= 6
    assert np.array_equal(pickle.loads(pickle.dumps(results[9])).image, expected[9])
    with ThreadPoolExecutor(4) as pool:
        images = list(pool.map(lambda result: result.image, results + results))
    assert all(map(np.array_equal, images, expected)) and len(converted) == len(results)
    assert images[0] is images[len(results)]


@pytest.mark.parametrize("size", [(1501, 1001), (3001, 201), (201, 3001), (150, 150)])
def test_display_downscale_preserves_thin_lines_and_their_position(size):
    width, height = size
    full_image = 0, 0, width, height
    for line in range(40, 56):
        pixels = np.zeros((height, width, 3), np.uint8)
        pixels[line] = pixels[:, line] = 255
        resized = LazyImage(pixels).resize_region(full_image, 100, 100)[..., 0]
        assert resized.shape == (100, 100)
        for profile, extent in ((resized[:, -1], height), (resized[-1], width)):
            assert profile.max() > 0
            assert abs(profile.argmax() + 0.5 - (line + 0.5) * 100 / extent) <= 1
