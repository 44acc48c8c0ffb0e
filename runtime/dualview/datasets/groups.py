"""Grouping of images of the same object, by a pattern in their paths."""

import logging
import os
import re
from dataclasses import replace
from pathlib import Path

from dualview.datasets.sample import Sample
from dualview.errors import DataError

log = logging.getLogger(__name__)


def group_by_pattern(samples: list[Sample], pattern: str, root: Path) -> list[Sample]:
    """Set each sample's group to the capture groups of `pattern`, or else to its whole match.

    `pattern` is searched for in the path relative to `root`.

    Raises:
        DataError: `pattern` is invalid or matches no path.
    """
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise DataError(f"--group {pattern!r} is not a regular expression: {error}") from error
    grouped = []
    unmatched = []
    for sample in samples:
        name = Path(os.path.relpath(sample.path, root)).as_posix()
        if match := expression.search(name):
            grouped.append(replace(sample, group="/".join(match.groups("")) or match[0]))
        else:
            grouped.append(sample)
            unmatched.append(name)
    if len(unmatched) == len(samples):
        raise DataError(f"--group {pattern!r} matches no image's path, such as {unmatched[0]}")
    if unmatched:
        log.warning("--group does not match %d images, such as %s", len(unmatched), unmatched[0])
    return grouped
