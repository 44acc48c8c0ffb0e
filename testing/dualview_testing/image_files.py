"""Helpers that write image files and compare their decoded pixels."""

import struct
import zlib
from pathlib import Path

import cv2
import numpy as np

from dualview import SAMPLE_PHOTO, read_image

PHOTO = read_image(SAMPLE_PHOTO)[::4, ::4]
GRAY = np.repeat(cv2.cvtColor(PHOTO, cv2.COLOR_RGB2GRAY)[..., None], 3, 2)


def compute_read_error(name, expected=PHOTO):
    return np.abs(read_image(name) - expected.astype(int)).mean()


def write_samples(name, image, white_level, dtype=np.uint16):
    samples = image[..., 0] if image is GRAY else image[..., ::-1]
    scaled = samples * (white_level / 255)
    scaled = scaled if dtype == np.float32 else scaled.round()
    options = [cv2.IMWRITE_TIFF_COMPRESSION, 1] if name.endswith(".tif") else []
    assert cv2.imwrite(name, scaled.astype(dtype), options)


def insert_png_chunk(name, kind, data):
    png = Path(name).read_bytes()
    chunk = struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
    Path(name).write_bytes(png[:33] + chunk + png[33:])
