"""Content digests that identify an image regardless of its file name."""

import base64
import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import Field

from dualview.errors import SourceError, get_first_line
from dualview.formats.spec import Record
from dualview.imaging.images import read_image

DIGEST_LENGTH = 8  # characters of base64, so 48 bits
MAX_RECORDED_IMAGES = 2_000_000  # uses half of `MAX_INDEX_BYTES`
Digests = Annotated[str, Field(pattern=rf"^([A-Za-z0-9+/]{{{DIGEST_LENGTH}}})*$")]


class Fingerprint(NamedTuple):
    """Digests of an image's file and of its decoded pixels."""

    file: str  # invariant to differences in decoder rounding
    pixels: str  # invariant to metadata edits and lossless re-encoding


class SeenImages(Record):
    """A model's training and validation images, each set as concatenated, sorted digests."""

    trained: Digests
    validated: Digests


def compute_fingerprint(path: Path) -> Fingerprint:
    """Return the digests of the image at `path`.

    Raises:
        SourceError: The file cannot be read or decoded.
    """
    pixels = read_image(path)
    return Fingerprint(
        compute_file_digest(path), compute_digest(str(pixels.shape).encode(), pixels.data)
    )


def compute_file_digest(path: Path) -> str:
    try:
        return compute_digest(path.read_bytes())
    except OSError as error:
        raise SourceError(path, get_first_line(error)) from error


def compute_digest(*chunks: bytes | memoryview) -> str:
    hasher = hashlib.sha256()
    for chunk in chunks:
        hasher.update(chunk)
    return base64.b64encode(hasher.digest()).decode()[:DIGEST_LENGTH]


def pack_digests(digests: Iterable[str]) -> str:
    return "".join(sorted(set(digests)))


def unpack_digests(text: str) -> set[str]:
    return {text[start : start + DIGEST_LENGTH] for start in range(0, len(text), DIGEST_LENGTH)}
