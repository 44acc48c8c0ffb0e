"""Copies a run's log records to a file."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dualview.errors import DualViewError
from dualview.system.redaction import escape_control_characters, redact

LOG_FILE = "train.log"
PACKAGES = "dualview", "dualview_training"  # the names of the loggers to capture


class LogFileHandler(logging.Handler):
    """Buffers records until `start_writing`, so that a rejected run creates no files."""

    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        self.path: Path | None = None
        self.pending_lines: list[str] = []

    def start_writing(self, directory: Path, resume: bool) -> None:
        """Write to `LOG_FILE` in `directory` from the next record on, appending if `resume`."""
        directory.mkdir(parents=True, exist_ok=True)
        self.path = directory / LOG_FILE
        if not resume:
            self.path.unlink(missing_ok=True)

    def emit(self, record: logging.LogRecord) -> None:
        self.pending_lines.append(escape_control_characters(redact(self.format(record))) + "\n")
        if self.path:
            # On a full disk the lines stay buffered, and the run's other writes report the error.
            with suppress(OSError):
                with self.path.open("a", encoding="utf-8", errors="replace") as file:
                    file.writelines(self.pending_lines)
                self.pending_lines.clear()


@contextmanager
def capture_log() -> Iterator[LogFileHandler]:
    """Attach a handler to the `PACKAGES` loggers. It also records a `DualViewError` on exit."""
    handler = LogFileHandler()
    for package in PACKAGES:
        logging.getLogger(package).addHandler(handler)
    try:
        yield handler
    except DualViewError as error:
        handler.emit(logging.makeLogRecord({"levelname": "ERROR", "msg": str(error)}))
        raise
    finally:
        for package in PACKAGES:
            logging.getLogger(package).removeHandler(handler)
