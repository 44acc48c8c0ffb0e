"""File operations that the sinks share."""

import errno
import os
import re
from collections.abc import Callable
from itertools import count
from pathlib import Path

from dualview.streaming.sinks.writer import Writer

DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT)


def prepare_output(writer: Writer, prepare: Callable[[], None]) -> None:
    """Call `prepare` now, so that an invalid path fails early. `writer` retries a full disk."""
    try:
        prepare()
    except OSError as error:
        if error.errno not in DISK_FULL_ERRNOS:
            raise
        writer.submit(prepare)


def write_file(path: Path, data: bytes, overwrite: bool = False) -> None:
    """Write `data`, creating missing directories. A failed write leaves no partial file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    file = path.open("wb" if overwrite else "xb")
    try:
        with file:
            file.write(data)
    except OSError:
        path.unlink(missing_ok=True)
        raise


def sanitize_stem(source_name: str) -> str:
    """Convert a source name to a file name stem of at most 60 characters.

    A long name keeps its end, which is usually what distinguishes it from other sources.
    """
    stem = re.sub(r"[^\w-]+", "_", source_name)
    return stem if len(stem) <= 60 else f"{stem[:45]}_{stem[-14:]}"


def find_unused_path(
    directory: Path, stem: str, suffix: str, first_number: int = 1
) -> tuple[Path, int]:
    """Return the first unused path of `stem`, `stem-2`, `stem-3`, ..., and its sequence number.

    Pass that number as `first_number` in the next call, to skip the paths already checked.
    """
    candidates = (
        (directory / f"{stem}{f'-{number}' if number > 1 else ''}{suffix}", number)
        for number in count(first_number)
    )
    return next((path, number) for path, number in candidates if not os.path.lexists(path))
