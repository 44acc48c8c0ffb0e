"""Reading of text files with encoding detection."""

from pathlib import Path

from bs4.dammit import UnicodeDammit

from dualview.errors import DataError

MAX_TEXT_BYTES = 256 * 2**20


def read_text(path: Path) -> str:
    """Decode a file according to its byte-order mark, or else as UTF-8 or Windows-1252.

    Raises:
        DataError: The file is binary or larger than `MAX_TEXT_BYTES`.
    """
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise DataError(f"{path} is larger than the limit of {MAX_TEXT_BYTES:,} bytes")
    # Explicit encodings take precedence, because statistical detection fails on short files.
    text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "cp1252"]).unicode_markup
    if text is None or "\0" in text:
        raise DataError(f"{path} is not text; save it as CSV (UTF-8)")
    return text
