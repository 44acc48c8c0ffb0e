"""Decoding and normalisation of images with more than 8 bits per sample.

The white level is the sample value that maps to full intensity. Cameras often store 10 to 14 bits
in a 16-bit file without declaring it, so the white level may have to be estimated.
"""

import logging
import re
from functools import reduce
from typing import IO, Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, TiffImagePlugin

from dualview.arrays import Floats

log = logging.getLogger(__name__)
Samples = NDArray[Any]  # H, W, C; grey, RGB or RGBA
WHITE_LEVELS = tuple(2**bits - 1 for bits in (8, 10, 12, 14, 16, 24, 32))
MAX_UINT16 = 2**16 - 1
FLOAT_SAMPLE_FORMAT = 3  # value of the TIFF tag SampleFormat
PLANAR_CONFIGURATION = 2  # value of the TIFF tag PlanarConfiguration
FLOAT_OVERSHOOT = 1.25  # resampling and highlights can exceed the white level slightly
MEDIAN_KERNEL_SIZE = 5  # removes defect clusters up to 3 x 3, and two adjacent rows or columns
UPSCALED_FRACTION = 0.99
logged_white_levels: set[float] = set()


def read_tiff_tags(file: IO[bytes]) -> TiffImagePlugin.ImageFileDirectory_v2 | None:
    """Return the tags of a TIFF's first page, or None if `file` is not a TIFF.

    This also works where Pillow has no mode for the pixel format.
    """
    file.seek(0)
    header = file.read(8)
    if header[:4] not in TiffImagePlugin.PREFIXES:
        return None
    if b"+" in header[2:4]:  # BigTIFF
        header += file.read(8)
    tags = TiffImagePlugin.ImageFileDirectory_v2(header)
    file.seek(tags.next)
    tags.load(file)
    return tags


def is_planar(tags: TiffImagePlugin.ImageFileDirectory_v2) -> bool:
    is_multichannel = tags.get(ExifTags.Base.SamplesPerPixel, 1) > 1
    return bool(
        is_multichannel and tags.get(ExifTags.Base.PlanarConfiguration) == PLANAR_CONFIGURATION
    )


def is_16_bit_color(image: Image.Image, file: IO[bytes]) -> bool:
    """Return whether the file has 16-bit colour, of which Pillow keeps only the high byte."""
    if image.mode not in ("RGB", "RGBA"):
        return False
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        return 16 in image.tag_v2.get(ExifTags.Base.BitsPerSample, ())
    if image.format == "PPM":
        return read_pnm_maximum(file) == MAX_UINT16
    file.seek(0)
    return image.format == "PNG" and file.read(25)[24] == 16


def read_pnm_maximum(file: IO[bytes]) -> int:
    """Return the `maxval` field of an integer PGM or PPM header, which Pillow does not expose."""
    file.seek(0)
    return int(re.sub(rb"#[^\r\n]*", b"", file.read(2**16)).split(maxsplit=4)[3])


def estimate_peak(samples: Samples) -> int:
    """Return the largest colour value after a median filter, which hot pixels do not affect."""
    channel_maximum = reduce(np.maximum, np.moveaxis(samples[..., :3], 2, 0))
    if min(channel_maximum.shape) < MEDIAN_KERNEL_SIZE:
        return int(channel_maximum.max())
    margin = MEDIAN_KERNEL_SIZE // 2  # border replication would preserve a hot first row
    filtered = cv2.medianBlur(channel_maximum.astype(np.float32), MEDIAN_KERNEL_SIZE)
    return int(filtered[margin:-margin, margin:-margin].max())


def subsample_values(samples: Samples) -> NDArray[np.int64]:
    """Return at most 50,000 evenly spaced colour values."""
    colors = samples[..., :3]
    return np.asarray(colors.flat[:: colors.size // 50_000 + 1], np.int64)


def is_upscaled(samples: Samples, bit_depth: int) -> bool:
    """Return whether `bit_depth`-bit values were scaled to 16 bits, as the PNG standard requires.

    Scaling leaves gaps between the values, however dark the image. Some cameras do not scale.
    """
    values = subsample_values(samples)
    values = values[values > 0]
    original = values >> (16 - bit_depth)
    # From zero-filled low bits up to linear scaling; bit replication is between the two.
    is_on_grid = values <= np.rint(original * (MAX_UINT16 / (2**bit_depth - 1)))
    return bool(is_on_grid.sum() >= UPSCALED_FRACTION * values.size)


def is_high_byte_sufficient(image: Image.Image) -> bool:
    """Return whether Pillow's 8-bit decoding of a 16-bit colour image is usable.

    It is not if the values are so low that the data may have 14 bits or fewer, or if the image is a
    planar TIFF, which Pillow decodes incorrectly.
    """
    if isinstance(image, TiffImagePlugin.TiffImageFile) and is_planar(image.tag_v2):
        return False
    return estimate_peak(np.asarray(image)) > 2**6


def is_white_zero(image: Image.Image) -> bool:
    """Return whether the image is a WhiteIsZero TIFF. Pillow inverts only 8-bit greyscale."""
    if not isinstance(image, TiffImagePlugin.TiffImageFile):
        return False
    return bool(image.tag_v2.get(ExifTags.Base.PhotometricInterpretation) == 0)


def decode_high_depth_samples(file: IO[bytes]) -> Samples:
    """Decode `file` at full bit depth with OpenCV; Pillow's colour modes have only 8 bits.

    Raises:
        ValueError: The samples cannot be decoded.
    """
    tags = read_tiff_tags(file)
    file.seek(0)
    if tags and is_planar(tags):
        return decode_planar_tiff(file.read(), tags.get(ExifTags.Base.Orientation, 1))
    samples = cv2.imdecode(np.frombuffer(file.read(), np.uint8), cv2.IMREAD_UNCHANGED)
    if samples is None:
        raise ValueError("its samples cannot be decoded; save it as an 8- or 16-bit PNG")
    samples = np.atleast_3d(samples)
    channel_count = samples.shape[2]
    return samples[..., [2, 1, 0, 3][:channel_count]] if channel_count >= 3 else samples[..., :1]


def decode_planar_tiff(tiff: bytes, orientation: int) -> Samples:
    """Decode a planar TIFF with FFmpeg; OpenCV decodes it incorrectly above 8 bits."""
    import av

    if orientation != 1:
        raise ValueError(
            f"a planar TIFF with orientation {orientation} is unsupported; save it as a PNG"
        )
    return np.asarray(av.CodecContext.create("tiff", "r").decode(av.Packet(tiff))[0].to_ndarray())


def read_declared_white_level(image: Image.Image, file: IO[bytes], samples: Samples) -> int | None:
    """Return the white level that the file's metadata declares for integer samples, or None."""
    if image.format == "PNG":
        file.seek(0)
        _, chunk_type, chunk_data = file.read(2**16).partition(b"IDAT")[0].partition(b"sBIT")
        if chunk_type and chunk_data and 0 < chunk_data[0] <= 16:
            return (
                MAX_UINT16 if is_upscaled(samples, chunk_data[0]) else int(2 ** chunk_data[0] - 1)
            )
    if image.format == "PPM" and image.mode != "F" and read_pnm_maximum(file) < MAX_UINT16:
        return MAX_UINT16  # Pillow has scaled the samples by `maxval`
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        if image.tag_v2.get(ExifTags.Base.BitsPerSample) == (12,):
            return 2**12 - 1
        max_sample_value = np.max(image.tag_v2.get(ExifTags.Base.MaxSampleValue, 0))
        if max_sample_value in WHITE_LEVELS and max_sample_value != MAX_UINT16:
            return int(max_sample_value)
    # An ICC profile indicates an image editor, and editors use the full range.
    return MAX_UINT16 if image.info.get("icc_profile") else None


def normalize_samples(samples: Samples, declared_white_level: int | None, name: str) -> Floats:
    """Scale `samples` to float32 in [0, 1], where 1 is white, or opaque for alpha.

    Args:
        samples: Integer or floating-point samples, (H, W, C).
        declared_white_level: From the file's metadata. None estimates it from `samples`.
        name: The image's name in log messages.

    Raises:
        ValueError: Floating-point samples match no known range.
    """
    normalized = np.nan_to_num(samples.astype(np.float32), copy=False)
    if samples.dtype.kind == "f":
        white_level = estimate_float_white_level(normalized[..., :3])
    else:
        white_level = estimate_integer_white_level(samples[..., :3], declared_white_level, name)
    normalized[..., :3] /= white_level
    if samples.shape[2] == 4:  # 12-bit colour may come with 12-bit or 16-bit alpha
        alpha = normalized[..., 3]
        opaque_level = 1 if samples.dtype.kind == "f" else MAX_UINT16
        max_alpha = alpha.max()
        if max_alpha in WHITE_LEVELS:
            opaque_level = int(max_alpha)
        alpha /= white_level if opaque_level < max_alpha <= white_level else opaque_level
    return normalized.clip(0, 1, out=normalized)


def estimate_integer_white_level(
    samples: Samples, declared_white_level: int | None, name: str
) -> int:
    """Return the white level of the smallest common bit depth that can represent `samples`."""
    peak = estimate_peak(samples)
    white_level = next(
        (white_level for white_level in WHITE_LEVELS if peak <= white_level), WHITE_LEVELS[-1]
    )
    if declared_white_level:  # PNG requires scaling to the file's depth, which exceeds it
        return (
            declared_white_level if peak <= declared_white_level else max(white_level, MAX_UINT16)
        )
    if white_level >= MAX_UINT16 or peak <= 0:
        return white_level
    values = subsample_values(samples)
    step = np.gcd.reduce(values[values <= peak])
    if step in (256, 257) or (step == 16 and peak >= 2**12):  # dark, upscaled from 8 or 12 bits
        return MAX_UINT16
    if white_level not in logged_white_levels:
        logged_white_levels.add(white_level)
        log.warning(
            "%s does not declare its bit depth and has no region brighter than %d: it is read "
            "as %d-bit data, as are similar images",
            *(name, white_level, white_level.bit_length()),
        )
    return white_level


def estimate_float_white_level(samples: Samples) -> int:
    """Return 1, or the white level of the integer type that `samples` were converted from."""
    subsampled = samples.ravel()[:: samples.size // 1_000_000 + 1]
    low, high = np.percentile(subsampled, [1, 99]).tolist()
    white_level = next(
        (
            white_level
            for white_level in (1, *WHITE_LEVELS[:5])
            if high <= white_level * FLOAT_OVERSHOOT
        ),
        None,
    )
    if (
        white_level is None
        or low < -0.1 * white_level
        or (white_level > 1 and high < white_level / 16)
    ):
        raise ValueError(
            f"floating-point values range from {low:.3g} to {high:.3g}, so the black and white "
            "levels are unknown; scale them to the range 0 to 1"
        )
    return white_level
