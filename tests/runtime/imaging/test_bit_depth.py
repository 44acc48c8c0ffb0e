"""Decoding of images with more than 8 bits per sample."""

import struct
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from dualview import SourceError, read_image
from dualview.imaging import bit_depth
from dualview_testing.image_files import (
    GRAY,
    PHOTO,
    compute_read_error,
    insert_png_chunk,
    write_samples,
)


def test_16_bit_samples_are_scaled_not_clipped():
    Image.fromarray(np.array([[0, 0x8000, 0xFFFF]], np.uint16)).save("a.png")
    assert read_image("a.png").tolist() == [[[0] * 3, [128] * 3, [255] * 3]]


@pytest.mark.parametrize("image", [GRAY, PHOTO], ids=["grey", "colour"])
@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.pnm"])
@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_bit_depth_is_estimated_in_16_bit_files(bits, name, image):
    for white_level in (2**bits - 1, 255 << (bits - 8)):
        write_samples(name, image, white_level)
        assert compute_read_error(name, image) < 1


@pytest.mark.parametrize("image", [GRAY, PHOTO], ids=["grey", "colour"])
@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize(
    "white_level", [1023, 4095, 16383, 257 * 31], ids=["10", "12", "14", "widened"]
)
def test_hot_pixels_do_not_change_the_other_pixels(white_level, name, image):
    write_samples(name, image, white_level)
    samples = cv2.imread(name, cv2.IMREAD_UNCHANGED)
    if white_level % 257 == 0:
        samples -= samples % 256
        cv2.imwrite(name, samples)
    expected = read_image(name)
    is_hot = np.random.default_rng(white_level).random(samples.shape[:2]) < 0.005
    is_hot[0] = is_hot[:, 20] = is_hot[30:33, 40:43] = True
    samples[is_hot] = 65535
    cv2.imwrite(name, samples)
    assert np.array_equal(read_image(name)[~is_hot], expected[~is_hot])


def test_small_bright_object_determines_bit_depth():
    samples = np.full((480, 640), 161, np.uint16)
    samples[100:106, 100:106] = 4095
    cv2.imwrite("a.png", samples)
    assert np.unique(read_image("a.png")).tolist() == [10, 255]


@pytest.mark.parametrize("scale", [1.0, 16.0, 65535 / 4095], ids=["unscaled", "shifted", "scaled"])
@pytest.mark.parametrize("hot_value", [0, 65535])
def test_declared_bit_depth_applies_to_dark_png(scale, hot_value):
    samples = (GRAY[..., 0] * scale).round().astype(np.uint16)  # a sixteenth of 12 bits
    samples[5, 5] = hot_value
    cv2.imwrite("a.png", samples)
    insert_png_chunk("a.png", b"sBIT", bytes([12]))
    assert compute_read_error("a.png", GRAY / 16 + 0.5) < 0.2


@pytest.mark.parametrize(("magic", "image"), [(b"P5", GRAY[..., 0]), (b"P6", GRAY)])
def test_declared_bit_depth_applies_to_dark_pnm(magic, image):
    header = b"%s\n# 65535\n%d %d\n4095\n" % (magic, image.shape[1], image.shape[0])
    Path("a.pnm").write_bytes(header + (image.astype(int) * 2).astype(">u2").tobytes())
    assert compute_read_error("a.pnm", GRAY / 8 + 0.5) < 0.2


def test_dark_frame_with_12_bit_alpha_is_opaque():
    cv2.imwrite("a.png", np.array([[[0, 0, 1023, 4095]]], np.uint16))
    assert read_image("a.png").tolist() == [[[255, 0, 0]]]


def test_estimated_bit_depth_is_logged_once(caplog, monkeypatch):
    monkeypatch.setattr(bit_depth, "logged_white_levels", set())
    write_samples("a.png", GRAY, 4095)
    read_image("a.png")
    read_image("a.png")
    (message,) = caplog.messages
    assert "a.png does not declare its bit depth" in message and "12-bit" in message


@pytest.mark.parametrize("opaque", [4095, 65535])
def test_12_bit_color_with_alpha(opaque):
    cv2.imwrite("a.png", np.array([[[0, 2056, 4095, opaque], [9, 9, 9, 0]]], np.uint16))
    assert read_image("a.png").tolist() == [[[255, 128, 0], [255] * 3]]


def test_dark_image_stays_dark_if_bit_depth_is_inferable():
    dark = PHOTO // 8
    write_samples("widened.png", dark, 65535)
    write_samples("shifted.png", dark, 4095)
    cv2.imwrite("shifted.png", cv2.imread("shifted.png", cv2.IMREAD_UNCHANGED) << 4)
    write_samples("stated.png", dark, 4095)
    insert_png_chunk("stated.png", b"sBIT", bytes([12] * 3))
    for name in ("widened.png", "shifted.png", "stated.png"):
        assert compute_read_error(name, dark) < 1, name
    Image.fromarray(GRAY[..., 0].astype(np.uint16) * 2).save("a.tif", tiffinfo={281: 4095})
    assert compute_read_error("a.tif", GRAY // 8) < 1


def test_12_bit_planar_tiff():
    height, width = PHOTO.shape[:2]
    planes = (PHOTO.transpose(2, 0, 1) * (4095 / 255)).round().astype("<u2").tobytes()
    size = len(planes) // 3
    strip_tables = struct.pack("<6I", 32, 32 + size, 32 + 2 * size, size, size, size)
    tags = [(256, 1, width), (257, 1, height), (258, 1, 16), (259, 1, 1), (262, 1, 2), (273, 3, 8)]
    tags += [(277, 1, 3), (278, 1, height), (279, 3, 20), (284, 1, 2)]
    entries = b"".join(struct.pack("<HHII", tag, 4, count, value) for tag, count, value in tags)
    header = b"II*\0" + struct.pack("<I", 32 + len(planes))
    Path("a.tif").write_bytes(header + strip_tables + planes + b"\x0a\0" + entries + bytes(4))
    assert compute_read_error("a.tif") == 0


@pytest.mark.parametrize("image", [GRAY, PHOTO], ids=["grey", "colour"])
@pytest.mark.parametrize("white_level", [1, 255, 4095, 65535])
def test_floating_point_tiff(white_level, image):
    write_samples("a.tif", image, white_level, np.float32)
    assert compute_read_error("a.tif", image) == 0


def test_float_nan_is_black_and_unknown_range_is_rejected():
    Image.fromarray(np.array([[np.nan, -0.01, 0.5, 1.1]], np.float32)).save("a.tif")
    assert read_image("a.tif")[0, :, 0].tolist() == [0, 0, 128, 255]
    Image.fromarray(np.linspace(-3, 3, 100, dtype=np.float32)[None]).save("a.tif")
    with pytest.raises(SourceError, match=r"range from -2\.94 to 2\.94.*white levels are unknown"):
        read_image("a.tif")
