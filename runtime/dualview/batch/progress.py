"""Progress reports with the rate and the remaining time, on a terminal or in a log."""

import logging
import sys
from typing import Any

from tqdm import tqdm

log = logging.getLogger(__name__)
LOG_INTERVAL_SECONDS = 30
LOG_FORMAT = "{desc}: {n_fmt} of {total_fmt} files, {rate_noinv_fmt}, {remaining} left"


class LogStream:
    """A stream that logs each of tqdm's updates as a line."""

    def write(self, text: str) -> None:
        if line := text.strip():
            log.info("%s", line)


def create_progress(description: str, total: int | None = None, initial: int = 0) -> "tqdm[Any]":
    """Return a progress bar, or if stderr is not a terminal, a counter that logs periodically."""
    options: dict[str, Any] = {"delay": 0.5}
    if not sys.stderr.isatty():
        options = {
            "file": LogStream(),
            "delay": LOG_INTERVAL_SECONDS,
            "mininterval": LOG_INTERVAL_SECONDS,
            "maxinterval": float("inf"),
            "bar_format": LOG_FORMAT if total else None,
        }
    # Without smoothing, the rate is the mean of the run: stills and clips differ widely in cost.
    return tqdm(
        desc=description,
        total=total,
        initial=initial,
        unit=" files",
        leave=False,
        smoothing=0,
        miniters=1,
        **options,
    )
