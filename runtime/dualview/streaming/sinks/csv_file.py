"""A sink that appends frames or visits to a spreadsheet-compatible CSV file."""

import codecs
import csv
import io
import json
import os
import time
from collections.abc import Callable
from concurrent import futures
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from dualview.errors import SourceError
from dualview.results import Result, Visit
from dualview.streaming.events import Event
from dualview.streaming.sinks.context import SinkContext
from dualview.streaming.sinks.disk import prepare_output
from dualview.streaming.sinks.writer import Writer
from dualview.system.spreadsheets import ENCODING, escape_formula
from dualview.system.timestamps import format_iso_time

MAX_QUEUE_BYTES = 16 * 2**20
MAX_ROW_BYTES = 2**20
FRAME_COLUMNS = (
    "source,frame,time,label,class_id,confidence,top,views,box,looks,subjects,latency_ms"
)
VISIT_COLUMNS = "source,id,label,class_id,confidence,top,start,end,box"
# Files from version 0.5.0 and earlier end before these columns, and are extended without them.
ADDED_FRAME_COLUMNS = "time_iso"
ADDED_VISIT_COLUMNS = "start_iso,end_iso,image"
IMAGE_TIMEOUT_SECONDS = 5  # how long a row waits for the path of its kept image
FindSavedPath = Callable[[int], futures.Future[Path] | None]  # takes a visit ID


def get_short_header(visits: bool) -> str:
    return f"{VISIT_COLUMNS if visits else FRAME_COLUMNS},error"


def get_header(visits: bool) -> str:
    return f"{get_short_header(visits)},{ADDED_VISIT_COLUMNS if visits else ADDED_FRAME_COLUMNS}"


def read_first_line(file: BinaryIO) -> str:
    """Return the first line without quotes or byte-order mark. A line ending becomes a newline."""
    file.seek(0)
    text = file.read(1024).decode(ENCODING, "replace").replace('"', "")
    return io.StringIO(text, newline=None).readline()


def has_other_columns(path: Path, visits: bool) -> bool:
    """Return whether the header differs, ignoring quoting, line ending and byte-order mark."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        first_line = read_first_line(file)
    headers = get_header(visits), get_short_header(visits)
    # A prefix is a truncated header.
    return not any(f"{header}\n".startswith(first_line) for header in headers)


def validate_csv_path(path: Path, visits: bool, overwrite: bool) -> None:
    """Raise `ValueError` unless `path` is a .csv file that may be created, extended or replaced."""
    if path.suffix.lower() != ".csv":
        raise ValueError(f"{path} must end in .csv")
    if not overwrite and has_other_columns(path, visits):
        raise ValueError(f"{path} exists and has other columns; pass --overwrite to replace it")


class CsvSink:
    """Appends one row per frame or visit, and one per failed input.

    The file is reopened for each row, so it may be rotated, truncated or deleted at any time.

    Args:
        path: The CSV file.
        visits: Whether rows are finished visits instead of frames.
        overwrite: Whether to replace an existing file that has other columns.
        context: The stream's shared state.
        find_saved_path: Supplies the `image` column, if `--keep` is set.
    """

    def __init__(
        self,
        path: Path,
        visits: bool,
        overwrite: bool,
        context: SinkContext,
        find_saved_path: FindSavedPath | None = None,
    ) -> None:
        self.find_saved_path = find_saved_path
        self.path = path
        self.writes_visits = visits
        self.registry = context.source_registry
        if overwrite and has_other_columns(path, visits):
            os.truncate(path, 0)
        self.writer = Writer(path, context.register_sink("csv"), MAX_QUEUE_BYTES, "rows")
        context.backpressure.register_check(self.writer.is_congested)
        prepare_output(self.writer, partial(self.append_row, None))

    def send(self, event: Event) -> None:
        if isinstance(event, SourceError):
            self.submit_record({"source": event.source, "error": event.reason})
        elif isinstance(event, Result | Visit) and self.should_write(event):
            self.submit_record(event.to_json())

    def should_write(self, event: Result | Visit) -> bool:
        return (
            self.writes_visits and event.finished
            if isinstance(event, Visit)
            else not self.writes_visits
        )

    def submit_record(self, record: dict[str, Any]) -> None:
        is_live = self.registry.is_live(record["source"])
        if is_live:  # the times of a video file are offsets, with no date
            for name in record.keys() & {"time", "start", "end"}:
                record[f"{name}_iso"] = format_iso_time(record[name])
        cells = {column: format_cell(value) for column, value in record.items()}
        task = partial(self.append_row, cells)
        if self.find_saved_path and (saved_path := self.find_saved_path(record.get("id", 0))):
            deadline = time.monotonic() + IMAGE_TIMEOUT_SECONDS
            task = partial(self.append_row_with_image, cells, saved_path, deadline)
        self.writer.submit(task, sum(len(str(cell)) + 1 for cell in cells.values()), is_live)

    def append_row_with_image(
        self, cells: dict[str, object], saved_path: futures.Future[Path], deadline: float
    ) -> None:
        with suppress(futures.CancelledError, futures.TimeoutError):
            path = saved_path.result(max(0, deadline - time.monotonic()))
            cells["image"] = format_cell(str(path))
        self.append_row(cells)

    def format_row(self, cells: dict[str, object], file: BinaryIO) -> bytes:
        """Return a row with the columns of `file`."""
        header = get_short_header(self.writes_visits)
        if read_first_line(file) != f"{header}\n":
            header = get_header(self.writes_visits)
        text = io.StringIO()
        csv.DictWriter(text, header.split(","), extrasaction="ignore").writerow(cells)
        return text.getvalue().encode(errors="backslashreplace")

    def append_row(self, cells: dict[str, object] | None) -> None:
        """Append the whole row or, after an error, none of it. None only repairs the file."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a+b", buffering=0) as file:
            data = self.repair_file(file) + (self.format_row(cells, file) if cells else b"")
            original_size = file.seek(0, os.SEEK_END)
            try:
                while data:
                    data = data[file.write(data) :]
            except OSError:
                if file.tell() > original_size:
                    file.truncate(original_size)
                raise

    def repair_file(self, file: BinaryIO) -> bytes:
        """Return what must precede a new row: the header, or the end of a truncated row."""
        header = f"{get_header(self.writes_visits)}\r\n".encode(ENCODING)
        size = file.seek(0, os.SEEK_END)
        if size < len(header) and header.startswith(content := read_tail(file, size)):
            return header[len(content) :]
        if read_tail(file, 1) == b"\n":
            return b""
        last_row = read_tail(file, MAX_ROW_BYTES).rpartition(b"\n")[2]
        _, decoded_size = codecs.utf_8_decode(last_row, "replace", False)
        file.truncate(size - len(last_row) + decoded_size)  # remove a partial UTF-8 sequence
        closing_quote = b'"' * (last_row.count(b'"') % 2)  # an open quote would absorb the new row
        return closing_quote + (b"\n" if last_row.endswith(b"\r") else b"\r\n")

    def close(self) -> None:
        self.writer.close()


def read_tail(file: BinaryIO, byte_count: int) -> bytes:
    file.seek(max(0, file.seek(0, os.SEEK_END) - byte_count))
    return file.read(byte_count)


def format_cell(value: object) -> object:
    return (
        json.dumps(value, ensure_ascii=False) if isinstance(value, list) else escape_formula(value)
    )
