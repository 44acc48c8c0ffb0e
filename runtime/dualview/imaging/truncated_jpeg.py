"""Decoding of truncated JPEG files. Cameras and downloads often lose only the last bytes."""

import io
import re
from itertools import product
from typing import IO

import numpy as np
from PIL import Image

MAX_MISSING_FRACTION = 0.02  # of the pixels
END_MARKER = b"\xff\xd9"
SEGMENT = re.compile(rb"\xff([^\x00\xff\xd0-\xd8])")
START_OF_SCAN = b"\xda"


def read_truncated_jpeg(file: IO[bytes]) -> Image.Image:
    """Decode a JPEG that lacks at most `MAX_MISSING_FRACTION` of its pixels.

    Pillow's `LOAD_TRUNCATED_IMAGES` is process-wide, and accepts any amount of loss.

    Raises:
        ValueError: More pixels than that are missing, or a required progressive scan is.
    """
    file.seek(0)
    data = file.read()
    image = Image.open(io.BytesIO(data + END_MARKER), formats=["JPEG"])
    image.load()
    if not has_every_scan(data, len(image.getbands())):
        raise ValueError("the file is truncated: it lacks the last progressive scans")
    if (missing_fraction := compute_missing_fraction(image)) > MAX_MISSING_FRACTION:
        raise ValueError(f"the file is truncated: it lacks {missing_fraction:.0%} of the image")
    return image


def has_every_scan(data: bytes, channel_count: int) -> bool:
    """Return whether the scans cover every bit of each coefficient. Chroma may lack one bit."""
    missing_bits: dict[tuple[int, int], int] = {}  # keyed by channel and coefficient
    position = 0
    while (marker := SEGMENT.search(data, position)) and marker[0] != END_MARKER:
        start = marker.end()
        position = start + int.from_bytes(data[start : start + 2], "big")
        if marker[1] == START_OF_SCAN and start + 8 <= position <= len(data):
            first, last, bits = data[position - 3 : position]
            scanned = product(data[start + 3 : position - 3 : 2], range(first, last + 1))
            missing_bits |= dict.fromkeys(scanned, bits & 0x0F)
    if len(missing_bits) < 64 * channel_count:
        return False
    luma, _ = next(iter(missing_bits))
    return all(
        bit_count <= (0 if channel == luma else 1)
        for (channel, _), bit_count in missing_bits.items()
    )


def compute_missing_fraction(image: Image.Image) -> float:
    """Return the fraction of trailing mid-grey pixels, the decoder's fill for missing blocks."""
    pixels = np.atleast_3d(np.asarray(image))
    is_blank = np.asarray(((pixels >= 127) & (pixels <= 128)).all(2))
    top = np.flatnonzero(~is_blank[:, -1]).max(initial=-1) + 1
    return float(is_blank[top:].sum() / is_blank.size)
