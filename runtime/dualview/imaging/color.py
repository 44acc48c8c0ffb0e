"""Conversion of still images to sRGB, from an ICC profile or ITU-T H.273 code points."""

import io
import re
from functools import lru_cache
from itertools import product
from typing import IO, NamedTuple

import numpy as np
from PIL import Image, ImageCms

from dualview.arrays import Floats, Pixels
from dualview.imaging.transfer import MAX_CODE, convert_to_srgb, is_like_srgb

HEADER_BYTES = 2**16


class CodePoints(NamedTuple):
    """The ITU-T H.273 identifiers of the colour primaries and the transfer function."""

    primaries: int
    transfer: int


def find_code_points(image: Image.Image, file: IO[bytes]) -> CodePoints | None:
    """Return the code points of an HDR, linear or wide-gamut image, or None for any other."""
    match = None
    if image.format in ("PNG", "AVIF"):  # Pillow does not expose their code points
        file.seek(0)
        header = file.read(HEADER_BYTES).partition(b"IDAT")[0]
        match = re.search(rb"\0\0\0\x04cICP(.)(.)", header, re.DOTALL)
        match = match or re.search(rb"colrnclx\0(.)\0(.)", header, re.DOTALL)
    if match:
        code_points = CodePoints(ord(match[1]), ord(match[2]))
    elif nclx := image.info.get("nclx_profile"):
        code_points = CodePoints(nclx["color_primaries"], nclx["transfer_characteristics"])
    elif match := re.search(rb"cicp\0{4}(.)([\x10\x12])", get_icc_profile(image), re.DOTALL):
        code_points = CodePoints(ord(match[1]), ord(match[2]))  # an ICC profile for PQ or HLG
    else:
        return None
    return None if is_like_srgb(code_points.transfer, code_points.primaries) else code_points


def apply_code_points(signal: Floats, code_points: CodePoints) -> Pixels:
    """Convert RGB in [0, 1] to 8-bit sRGB, with the conversion that video frames use."""
    codes = np.rint(signal * MAX_CODE).astype(np.uint16)
    return convert_to_srgb(codes, code_points.transfer, code_points.primaries)[..., ::-1]


def get_icc_profile(image: Image.Image) -> bytes:
    profile = image.info.get("icc_profile")
    return profile if isinstance(profile, bytes) else b""


def apply_profile(image: Image.Image, profile: bytes) -> Image.Image:
    """Convert an image without alpha to sRGB. An empty or unusable `profile` is ignored."""
    if profile:
        if image.mode == "P":
            image = image.convert("RGB")
        if profile[16:20] == b"GRAY":
            image = image.convert("L") if is_grayscale(image) else image
        if transform := build_srgb_transform(profile, image.mode):
            return transform.apply(image)
    return image if image.mode == "RGB" else image.convert("RGB")


def is_grayscale(image: Image.Image) -> bool:
    return image.mode == "RGB" and image.getchannel("R") == image.getchannel("B")


@lru_cache(16)
def build_srgb_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return a transform to sRGB, or None if `profile` is sRGB, corrupt or not for `mode`."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, ImageCms.PyCMSError):
        return None
    # sRGB profiles have many names, so detect them by effect to skip a costly no-op transform.
    grid = np.array([list(product(range(0, 256, 17), repeat=3))], np.uint8)
    colors = Image.fromarray(grid).convert(mode)
    difference = np.asarray(transform.apply(colors), int) - np.asarray(colors.convert("RGB"))
    return transform if np.abs(difference).mean() > 0.5 else None
