"""Conversion of HDR and wide-gamut images to sRGB, the colour space that models are trained in.

FFmpeg's scaler applies a frame's matrix and range. This module applies the transfer function and
the primaries.
"""

from collections.abc import Callable
from functools import cache
from typing import cast

import cv2
import numpy as np
from numpy.typing import NDArray

from dualview.arrays import Pixels

Levels = NDArray[np.float64]
Codes = NDArray[np.uint16]

MAX_CODE = 2**16 - 1
WHITE_CODE = 2**13  # white in 16-bit linear light, with headroom for highlights of 8 x white
WHITE_NITS = 203  # HDR reference white in ITU-R BT.2408
KNEE = 0.85  # fraction of white above which HDR highlights are compressed

# Transfer functions and primaries are identified by ITU-T H.273 code points, as in FFmpeg.
LINEAR = 8
PQ = 16
HLG = 18
UNSPECIFIED = 2
BT2020 = 9
DCI_P3 = 11
DISPLAY_P3 = 12
D65 = (0.3127, 0.3290)
SRGB_CHROMATICITIES = ((0.640, 0.330), (0.300, 0.600), (0.150, 0.060))  # x, y of red, green, blue
P3_CHROMATICITIES = ((0.680, 0.320), (0.265, 0.690), (0.150, 0.060))
WIDE_GAMUT_CHROMATICITIES = {
    BT2020: ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046)),
    DCI_P3: P3_CHROMATICITIES,
    DISPLAY_P3: P3_CHROMATICITIES,
}


def linearize_srgb(signal: Levels) -> Levels:
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)


def encode_srgb(light: Levels) -> Levels:
    return np.where(light <= 0.0031308, light * 12.92, 1.055 * light ** (1 / 2.4) - 0.055)


def linearize_pq(signal: Levels) -> Levels:
    root = signal ** (1 / 78.84375)
    ratio = (root - 0.8359375).clip(0) / (18.8515625 - 18.6875 * root)
    return cast(Levels, 10_000 * ratio ** (16384 / 2610) / WHITE_NITS)


def linearize_hlg(signal: Levels) -> Levels:
    """Linearise HLG for a 1,000-nit display. Gamma is per channel, to permit a lookup table."""
    bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    scene = np.where(signal <= 0.5, signal**2 / 3, bright)
    return 1000 * scene**1.2 / WHITE_NITS


# Signal to linear light, where white is 1. Other transfer functions are treated as sRGB.
LINEARIZERS: dict[int, Callable[[Levels], Levels]] = {
    LINEAR: lambda signal: signal,
    PQ: linearize_pq,
    HLG: linearize_hlg,
}


def is_like_srgb(transfer: int, primaries: int) -> bool:
    """Return whether an image with these H.273 code points needs no conversion."""
    return transfer not in LINEARIZERS and primaries not in WIDE_GAMUT_CHROMATICITIES


def convert_to_srgb(rgb: Codes, transfer: int, primaries: int) -> Pixels:
    """Convert 16-bit RGB (H, W, 3) to 8-bit sRGB in BGR order, given its H.273 code points."""
    is_hdr = transfer in (PQ, HLG)
    if is_hdr and primaries == UNSPECIFIED:
        primaries = BT2020
    # Out-of-gamut components are negative, and saturate to 0.
    light = cv2.transform(
        build_linearization_table(transfer).take(rgb), build_gamut_matrix(primaries)
    )
    return build_encoding_table(is_hdr).take(cast(Codes, light))


@cache
def build_linearization_table(transfer: int) -> Codes:
    light = LINEARIZERS.get(transfer, linearize_srgb)(np.arange(MAX_CODE + 1) / MAX_CODE)
    return (light * WHITE_CODE).round().clip(0, MAX_CODE).astype(np.uint16)


@cache
def build_encoding_table(is_hdr: bool) -> Pixels:
    light = np.arange(MAX_CODE + 1) / WHITE_CODE
    if is_hdr:
        excess = (light - KNEE).clip(0)
        light = light.clip(0, KNEE) + excess / (1 + excess / (1 - KNEE))
    return (255 * encode_srgb(light.clip(0, 1))).round().astype(np.uint8)


@cache
def build_gamut_matrix(primaries: int) -> Levels:
    """Return the white-preserving matrix from linear RGB in `primaries` to linear sRGB (BGR)."""
    source = build_xyz_matrix(WIDE_GAMUT_CHROMATICITIES.get(primaries, SRGB_CHROMATICITIES))
    return np.linalg.solve(build_xyz_matrix(SRGB_CHROMATICITIES), source)[::-1].copy()


def build_xyz_matrix(chromaticities: tuple[tuple[float, float], ...]) -> Levels:
    def convert_to_xyz(x: float, y: float) -> Levels:
        return np.array([x / y, 1, (1 - x - y) / y])

    columns = np.column_stack([convert_to_xyz(*chromaticity) for chromaticity in chromaticities])
    return columns * np.linalg.solve(columns, convert_to_xyz(*D65))
