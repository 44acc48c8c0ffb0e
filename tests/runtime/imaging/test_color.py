"""Conversion to sRGB from ICC profiles and HDR code points."""

import struct
import subprocess
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from dualview.imaging import color
from dualview_testing.image_files import GRAY, PHOTO, compute_read_error, insert_png_chunk
from dualview_testing.support import require_programs


def build_icc_profile(space, gamma, primaries=()):
    def encode_xyz(values):
        return b"XYZ \0\0\0\0" + struct.pack(">3i", *(round(v * 65536) for v in values))

    curve = b"curv\0\0\0\0" + struct.pack(">IHH", 1, round(gamma * 256), 0)
    tags = {b"wtpt": encode_xyz((0.9642, 1, 0.8249))} | ({} if primaries else {b"kTRC": curve})
    for letter, column in zip((b"r", b"g", b"b"), primaries, strict=False):
        tags |= {letter + b"XYZ": encode_xyz(column), letter + b"TRC": curve}
    table, body = struct.pack(">I", len(tags)), b""
    for name, data in tags.items():
        table += name + struct.pack(">II", 132 + 12 * len(tags) + len(body), len(data))
        body += data
    header = struct.pack(">I4xI", 128 + len(table + body), 0x02100000) + b"mntr" + space + b"XYZ "
    return (header + bytes(12) + b"acsp").ljust(128, b"\0") + table + body


def linearize_srgb(image):
    signal = image / 255
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)


@pytest.mark.parametrize(
    ("name", "mode"),
    [("a.jpg", "RGB"), ("a.png", "RGBA"), ("a.png", "P"), ("a.tif", "RGB"), ("a.webp", "RGB")],
)
def test_icc_profile_is_applied(name, mode):
    srgb = np.array([[0.4361, 0.2225, 0.0139], [0.3851, 0.7169, 0.0971], [0.1431, 0.0606, 0.7141]])
    prophoto = [[0.7977, 0.2880, 0], [0.1352, 0.7119, 0], [0.0313, 0.0001, 0.8249]]
    stored = (linearize_srgb(PHOTO) @ srgb @ np.linalg.inv(prophoto)).clip(0, 1) ** (1 / 1.8)
    image = Image.fromarray((255 * stored).round().astype(np.uint8))
    image = image.convert(mode, palette=Image.Palette.ADAPTIVE)
    image.save(name, quality=98, icc_profile=build_icc_profile(b"RGB ", 1.8, prophoto))
    image.save(f"untagged-{name}", quality=98)
    assert compute_read_error(name) < 4 and compute_read_error(f"untagged-{name}") > 10


@pytest.mark.parametrize("mode", ["L", "LA"])
def test_grayscale_profile_is_applied(mode):
    stored = Image.fromarray(
        (255 * linearize_srgb(GRAY[..., 0]) ** (1 / 1.5)).round().astype(np.uint8)
    )
    stored.convert(mode).save("a.png", icc_profile=build_icc_profile(b"GRAY", 1.5))
    assert compute_read_error("a.png", GRAY) < 1


def test_srgb_or_invalid_profile_skips_conversion():
    srgb = color.ImageCms.ImageCmsProfile(color.ImageCms.createProfile("sRGB")).tobytes()
    for profile in (srgb, srgb[:200], b"junk", build_icc_profile(b"GRAY", 1)):
        assert color.build_srgb_transform(profile, "RGB") is None
        Image.fromarray(PHOTO).save("a.png", icc_profile=profile)
        assert compute_read_error("a.png") == 0


@pytest.mark.parametrize(("transfer_name", "code"), [("smpte2084", 16), ("arib-std-b67", 18)])
def test_hdr_stills(transfer_name, code):
    require_programs("ffmpeg")
    expected = PHOTO[:64, :64]
    Image.fromarray(expected).save("plain.png")
    to_hdr = f"zscale=tin=iec61966-2-1:pin=bt709:t={transfer_name}:p=bt2020:npl=203"
    ffmpeg = ["ffmpeg", "-v", "error", "-i", "plain.png", "-vf"]
    subprocess.run([*ffmpeg, f"format=gbrp16le,{to_hdr},format=gbrp16le", "hdr.tif"], check=True)
    signal = cv2.imread("hdr.tif", cv2.IMREAD_UNCHANGED)
    cv2.imwrite("a.png", signal)
    assert compute_read_error("a.png", expected) > 10
    insert_png_chunk("a.png", b"cICP", bytes([9, code, 0, 1]))
    assert compute_read_error("a.png", expected) < 3
    Image.fromarray((signal[..., ::-1] >> 8).astype(np.uint8)).save("a.avif", quality=100)
    avif = bytearray(Path("a.avif").read_bytes())
    start = avif.index(b"colrnclx") + 8
    avif[start : start + 4] = struct.pack(">HH", 9, code)
    Path("a.avif").write_bytes(avif)
    assert compute_read_error("a.avif", expected) < 5
