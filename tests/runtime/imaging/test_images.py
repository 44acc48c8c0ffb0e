"""Image decoding, EXIF orientation and file discovery."""

import io
import struct
import subprocess
import zlib
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps, PngImagePlugin

from dualview import SAMPLE_PHOTO, SourceError, read_image
from dualview.imaging.images import FORMATS, decode_image, find_images, is_image
from dualview_testing.image_files import (
    PHOTO,
    compute_read_error,
)
from dualview_testing.support import require_programs


def build_box(kind, *parts):
    return struct.pack(">I", 8 + sum(map(len, parts))) + kind + b"".join(parts)


@pytest.mark.parametrize(
    ("name", "mode", "image_format"),
    [
        ("a.JPG", "CMYK", "JPEG"),
        ("b.jpg", "P", "PNG"),
        ("鳥 é.png", "RGB", "WEBP"),
        ("d", "RGBA", "TIFF"),
    ],
)
def test_format_is_detected_from_content_in_any_mode(name, mode, image_format):
    Image.fromarray(PHOTO).convert(mode, palette=Image.Palette.ADAPTIVE).save(name, image_format)
    assert np.abs(read_image(name) - PHOTO.astype(int)).mean() < 8
    assert list(find_images(Path())) == [Path(name)]


def test_multi_strip_image_decodes_exactly():
    assert np.array_equal(read_image(SAMPLE_PHOTO), Image.open(SAMPLE_PHOTO))
    assert np.array_equal(decode_image(SAMPLE_PHOTO, "BGR")[..., ::-1], Image.open(SAMPLE_PHOTO))


def test_transparent_pixels_are_white():
    Image.fromarray(np.array([[[9, 9, 9, 0], [9, 9, 9, 255]]], np.uint8)).save("a.png")
    assert read_image("a.png").tolist() == [[[255] * 3, [9] * 3]]


def test_exif_rotation():
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(PHOTO)).save("a.png", exif=exif)
    assert np.array_equal(read_image("a.png"), PHOTO)


@pytest.mark.parametrize("side", [8200, 30_000])
def test_oversized_image_is_rejected_before_decoding(side):
    Image.new("L", (1, 1)).save("a.png")
    data = Path("a.png").read_bytes()
    header = data[12:16] + struct.pack(">II", side, side) + data[24:29]
    Path("a.png").write_bytes(
        data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]
    )
    with pytest.raises(SourceError, match="limit of 67,108,864 pixels"):
        read_image("a.png")


@pytest.mark.parametrize("length", [0, 10, 5000])
def test_truncated_file_raises_source_error(length):
    Path("a.jpg").write_bytes(SAMPLE_PHOTO.read_bytes()[:length])
    with pytest.raises(SourceError, match=r"a\.jpg"):
        read_image("a.jpg")


def test_symlink_cycle_is_not_followed():
    Path("a").mkdir()
    Path("a/up").symlink_to("..")
    Path("a/b.jpg").touch()
    Path("a/._b.jpg").touch()
    assert list(find_images(Path())) == [Path("a/b.jpg")]


def test_symlink_to_ancestor_does_not_include_siblings():
    for name in ("d/red", "d/blue"):
        Path(name).mkdir(parents=True)
        Path(name, "a.jpg").touch()
    Path("d/red/up").symlink_to("..")
    assert list(find_images(Path("d/red"))) == [Path("d/red/a.jpg")]


def test_real_exif_png_and_webp_files(real_data):
    upright, *rotated = map(read_image, sorted(real_data.glob("formats/exif/*.jpg")))
    assert len(rotated) == 7
    assert all(np.abs(image - upright.astype(int)).mean() < 6 for image in rotated)
    for path in [*real_data.glob("formats/png/*"), *real_data.glob("formats/webp/*")]:
        stored, expected = (
            cv2.imread(str(path), cv2.IMREAD_UNCHANGED),
            cv2.imread(str(path))[..., ::-1],
        )
        if stored.ndim == 3 and stored.shape[2] == 4:
            alpha = stored[..., 3:] / np.iinfo(stored.dtype).max
            expected = expected * alpha + 255 * (1 - alpha)
        assert np.abs(read_image(path) - expected.astype(float)).max() <= 2, path


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("image_format", FORMATS)
def test_fuzzed_file_decodes_or_raises_source_error(image_format):
    Image.fromarray(PHOTO[:24, :24]).save("a", image_format)
    original, random = np.fromfile("a", np.uint8), np.random.default_rng(0)
    for _ in range(60):
        data = original.copy()
        data[random.integers(min(len(data), 400), size=3)] = random.integers(256, size=3)
        data.tofile("a")
        with suppress(SourceError):
            assert not is_image("a") or read_image("a").shape[2] == 3


def test_file_object_stays_open_and_errors_use_name():
    with SAMPLE_PHOTO.open("rb") as file:
        assert np.array_equal(decode_image(file, "RGB"), read_image(SAMPLE_PHOTO))
        assert not file.closed
    with pytest.raises(SourceError, match=r"^door: not a readable image"):
        decode_image(io.BytesIO(b"<html>"), "RGB", name="door")


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_every_orientation(name, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(PHOTO).save(name, exif=exif)
    assert np.array_equal(read_image(name), ImageOps.exif_transpose(Image.open(name)))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp"])
def test_malformed_exif_tag_does_not_affect_orientation(name):
    rotated = Image.fromarray(np.rot90(PHOTO[:8, :16]))
    for tag in (0x011A, 0x0128, 0x010F, 0x8769, 0x8825, 0x02BC):
        for kind in range(1, 13):
            entries = struct.pack("<HHII", 0x0112, 3, 1, 6) + struct.pack("<HHII", tag, kind, 1, 8)
            rotated.save(name, exif=b"Exif\0\0II*\0\x08\0\0\0\x02\0" + entries + bytes(4))
            assert read_image(name).shape == (8, 16, 3), (tag, kind)


def test_invalid_exif_is_ignored():
    text = PngImagePlugin.PngInfo()
    text.add_text("Raw profile type exif", "\n\n\nnot hexadecimal")
    Image.fromarray(PHOTO).save("a.png", pnginfo=text)
    Image.fromarray(PHOTO).save("b.png", exif=b"Exif\0\0nonsense")
    assert compute_read_error("a.png") == compute_read_error("b.png") == 0


def test_heic_is_detected_from_content_and_oriented():
    require_programs("ffmpeg")
    expected = PHOTO[:64, :80]
    Image.fromarray(np.rot90(expected, -1)).save("a.png")
    encode = ["ffmpeg", "-v", "error", "-i", "a.png", "-pix_fmt", "yuvj420p", "-c:v", "libx265"]
    subprocess.run([*encode, "-crf", "8", "-x265-params", "log-level=0", "a.mp4"], check=True)
    video = Path("a.mp4").read_bytes()

    def extract_box(kind):
        start = video.index(kind) - 4
        return video[start : start + int.from_bytes(video[start : start + 4], "big")]

    coded, brand = extract_box(b"mdat"), build_box(b"ftyp", b"heic", bytes(4), b"mif1heic")
    size = build_box(b"ispe", struct.pack(">3I", 0, 64, 80))
    properties = build_box(b"ipco", extract_box(b"hvcC"), size, build_box(b"irot", b"\1"))
    item_location = struct.pack(">4xBB4H2I", 0x44, 0, 1, 1, 0, 1, len(brand) + 8, len(coded) - 8)
    meta = build_box(
        b"meta",
        bytes(4),
        build_box(b"hdlr", bytes(8), b"pict", bytes(13)),
        build_box(b"pitm", bytes(4), b"\0\1"),
        build_box(b"iloc", item_location),
        build_box(b"iinf", bytes(4), b"\0\1", build_box(b"infe", b"\2\0\0\0\0\1\0\0hvc1\0")),
        build_box(
            b"iprp", properties, build_box(b"ipma", struct.pack(">4xIH", 1, 1), b"\3\x81\2\x83")
        ),
    )
    Path("photo").write_bytes(brand + coded + meta)
    assert is_image("photo") and not is_image("a.mp4")
    assert compute_read_error("photo", expected) < 4
    assert "HEIF" not in Image.OPEN


def test_real_files_from_bug_reports(real_data):
    directory = real_data / "formats/reported"
    plain, grey = read_image(directory / "plain.jpg"), read_image(directory / "grey8.png")
    for name in (
        "exif-resolution-as-text.jpg",
        "icc-prophoto.jpg",
        "no-end-marker.jpg",
        "phone.HEIC",
    ):
        assert compute_read_error(directory / name, plain) < 2, name
    assert (
        compute_read_error(directory / "grey-float.tif", grey)
        == compute_read_error(directory / "grey12-in-16.png", grey)
        == 0
    )
