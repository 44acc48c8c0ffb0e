"""Image decoding to 8-bit sRGB, shared by training and inference."""

import io
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Literal

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from dualview.arrays import Floats, Pixels
from dualview.errors import SourceError, get_first_line
from dualview.imaging import bit_depth, color
from dualview.imaging.truncated_jpeg import read_truncated_jpeg

MAX_PIXELS = 2**26  # 67 megapixels; as BGRA that fills the GPU's frame arena
TOO_LARGE_MESSAGE = f"more than the limit of {MAX_PIXELS:,} pixels"
STRIP_PIXELS = 2**17
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "AVIF")  # decoded by Pillow
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif"),
    *(".ppm", ".pgm", ".avif", ".heic", ".heif", ".hif"),
)
HEIF_BRANDS = (b"ftyphei", b"ftyphev", b"ftypmif", b"ftypmsf")
ORIENTATION_TRANSPOSES = {  # keyed by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
SAMPLE_PHOTO = Path(__file__).parents[1] / "data" / "sample.jpg"


def read_image(path: str | Path) -> Pixels:
    """Read an image file as 8-bit sRGB (H, W, 3), with its EXIF orientation applied.

    Transparent pixels are composited over white.

    Raises:
        SourceError: The file cannot be read or decoded, or has more than `MAX_PIXELS` pixels.
    """
    return decode_image(path, "RGB")


def decode_image(
    file: str | Path | IO[bytes],
    order: Literal["RGB", "BGR"],
    *,
    name: str | None = None,
    reduction: int = 1,
) -> Pixels:
    """Decode an image as `read_image` does, in either channel order.

    Args:
        file: A path, or an open binary file, which is not closed.
        order: The channel order of the result.
        name: The image's name in errors. Defaults to `str(file)`.
        reduction: The largest factor by which a JPEG may be downscaled during decoding.

    Raises:
        SourceError: The file cannot be read or decoded, or has more than `MAX_PIXELS` pixels.
    """
    name = name or str(file)
    try:
        with ExitStack() as stack:
            if isinstance(file, str | os.PathLike):
                file = stack.enter_context(open(file, "rb"))
            if not file.seekable():
                file = io.BytesIO(file.read())
            return copy_to_array(decode_to_srgb(file, name, reduction), order)
    except UnidentifiedImageError as error:
        raise SourceError(name, f"not a readable image ({', '.join(FORMATS)}, HEIC)") from error
    except Image.DecompressionBombError as error:
        raise SourceError(name, TOO_LARGE_MESSAGE) from error
    except Exception as error:  # on malformed files, Pillow's parsers raise arbitrary types
        raise SourceError(name, get_first_line(error)) from error


def decode_to_srgb(file: IO[bytes], name: str, reduction: int) -> Image.Image:
    try:
        image = open_image(file)
    except UnidentifiedImageError:
        return read_float_tiff(file, name)
    check_size(*image.size)
    if reduction > 1:
        image.draft(None, (image.width // reduction, image.height // reduction))
    try:
        image.load()
    except OSError as error:
        if image.format not in ("JPEG", "MPO") or "truncated" not in str(error):
            raise
        image = read_truncated_jpeg(file)
    transpose = get_orientation_transpose(image)
    srgb_image = convert_to_srgb(image, file, name)
    return srgb_image if transpose is None else srgb_image.transpose(transpose)


def open_image(file: IO[bytes]) -> Image.Image:
    """Parse the header of `file`, without decoding its pixels."""
    try:
        return Image.open(file, formats=FORMATS)
    except UnidentifiedImageError:
        file.seek(4)
        if file.read(7) not in HEIF_BRANDS:
            raise
    from pi_heif import HeifImageFile  # Pillow's plugin registry is process-wide

    file.seek(0)
    image: Image.Image = HeifImageFile(file)
    return image


def read_float_tiff(file: IO[bytes], name: str) -> Image.Image:
    """Decode a floating-point TIFF. Pillow supports only the 32-bit greyscale kind."""
    tags = bit_depth.read_tiff_tags(file)
    if not tags or np.max(tags.get(ExifTags.Base.SampleFormat, 1)) != bit_depth.FLOAT_SAMPLE_FORMAT:
        raise UnidentifiedImageError
    check_size(tags[ExifTags.Base.ImageWidth], tags[ExifTags.Base.ImageLength])
    quantized = quantize_to_8_bits(
        bit_depth.normalize_samples(bit_depth.decode_high_depth_samples(file), None, name), None
    )
    return flatten_to_srgb(quantized, tags.get(ExifTags.Base.InterColorProfile, b""))


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(f"{width} x {height} is {TOO_LARGE_MESSAGE}")


def get_orientation_transpose(image: Image.Image) -> Image.Transpose | None:
    """Return the transpose that applies the EXIF orientation, or None.

    `ImageOps.exif_transpose` also rewrites the other tags, and fails if one is malformed.
    """
    try:
        return ORIENTATION_TRANSPOSES.get(int(image.getexif()[ExifTags.Base.Orientation]))
    except Exception:  # the tag is missing or malformed
        return None


def get_oriented_size(image: Image.Image) -> tuple[int, int]:
    swaps_axes = get_orientation_transpose(image) in [
        ORIENTATION_TRANSPOSES[orientation] for orientation in (5, 6, 7, 8)
    ]
    return (image.height, image.width) if swaps_axes else image.size


def convert_to_srgb(image: Image.Image, file: IO[bytes], name: str) -> Image.Image:
    code_points = color.find_code_points(image, file)
    if image.mode == "F" or image.mode.startswith("I"):
        samples = np.atleast_3d(np.asarray(image))
    elif bit_depth.is_16_bit_color(image, file) and (
        code_points or not bit_depth.is_high_byte_sufficient(image)
    ):
        samples = bit_depth.decode_high_depth_samples(file)
    elif code_points:
        converted = image.convert("RGBA" if image.has_transparency_data else "RGB")
        return flatten_to_srgb(
            quantize_to_8_bits(np.asarray(converted) / np.float32(255), code_points), b""
        )
    else:
        return flatten_to_srgb(image, color.get_icc_profile(image))
    white_level = (
        bit_depth.MAX_UINT16
        if code_points
        else bit_depth.read_declared_white_level(image, file, samples)
    )
    normalized = bit_depth.normalize_samples(samples, white_level, name)
    quantized = quantize_to_8_bits(
        1 - normalized if bit_depth.is_white_zero(image) else normalized, code_points
    )
    return flatten_to_srgb(quantized, b"" if code_points else color.get_icc_profile(image))


def quantize_to_8_bits(normalized: Floats, code_points: color.CodePoints | None) -> Image.Image:
    """Convert grey, RGB or RGBA in [0, 1] to 8 bits, and to sRGB if `code_points` is given."""
    if code_points and normalized.shape[2] == 1:
        normalized = normalized.repeat(3, 2)
    pixels = np.empty(normalized.shape, np.uint8)
    strip_height = STRIP_PIXELS // normalized.shape[1] + 1
    for top in range(0, len(normalized), strip_height):
        strip = normalized[top : top + strip_height]
        pixels[top : top + strip_height] = np.rint(255 * strip)
        if code_points:
            pixels[top : top + strip_height, :, :3] = color.apply_code_points(
                strip[..., :3], code_points
            )
    return Image.fromarray(pixels[..., 0] if normalized.shape[2] == 1 else pixels)


def flatten_to_srgb(image: Image.Image, profile: bytes) -> Image.Image:
    """Apply the ICC `profile`, and composite any transparency over white."""
    if not image.has_transparency_data:
        return color.apply_profile(image, profile)
    image = image.convert("RGBA")
    background = Image.new("RGB", image.size, "white")
    background.paste(color.apply_profile(image.convert("RGB"), profile), mask=image)
    return background


def copy_to_array(image: Image.Image, order: str) -> Pixels:
    """Copy `image` to an array in cache-sized strips: four times as fast for a large image."""
    pixels = np.empty((image.height, image.width, 3), np.uint8)
    strip_height = STRIP_PIXELS // image.width + 1
    for top in range(0, image.height, strip_height):
        strip = image.crop((0, top, image.width, min(top + strip_height, image.height)))
        pixels[top : top + strip_height].ravel()[:] = np.frombuffer(
            strip.tobytes("raw", order), np.uint8
        )
    return pixels


def is_hidden(name: str) -> bool:
    """Return whether a file name is hidden, or is a file system's metadata directory."""
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "lost+found")


def is_image(path: str | Path) -> bool:
    """Return whether `path` has an image suffix or an image header. No pixels are decoded."""
    if str(path).lower().endswith(SUFFIXES):
        return True
    if not os.path.isfile(path):
        return False
    try:
        with open(path, "rb") as file:
            open_image(file)
    except Image.DecompressionBombError:
        pass
    except Exception:  # as in `decode_image`
        return False
    return True


def find_images(directory: Path) -> Iterator[Path]:
    return find_files(directory, is_image)


def is_ancestor_link(directory: Path, ancestors: Iterable[Path]) -> bool:
    """Return whether `directory` resolves to one of the resolved `ancestors`, or above one."""
    target = directory.resolve()
    return any(ancestor.is_relative_to(target) for ancestor in ancestors)


def find_files(
    directory: Path, predicate: Callable[[Path], bool], ancestors: tuple[Path, ...] = ()
) -> Iterator[Path]:
    """Yield the files below `directory` that satisfy `predicate`, recursively, in name order.

    Hidden files are skipped. Symbolic links are followed unless they point to an ancestor, which
    would include the siblings of `directory`. A directory that cannot be listed is yielded itself.

    Args:
        directory: The directory to search.
        predicate: Selects the files to yield.
        ancestors: The resolved directories through which `directory` was reached.
    """
    if is_ancestor_link(directory, ancestors):
        return
    try:
        names = sorted(os.listdir(directory))
    except OSError:
        yield directory  # the caller's read then reports it, and continues with other files
        return
    for name in names:
        path = directory / name
        if is_hidden(name):
            continue
        if os.path.isdir(path):
            yield from find_files(path, predicate, (*ancestors, directory.resolve()))
        elif predicate(path):
            yield path
