"""The result table, and its CSV and Parquet writers."""

import csv
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, get_args, get_type_hints

from dualview.batch.labeling import FileRecord, Labeler, Verdict, select_primary_detection
from dualview.batch.records import Detection
from dualview.errors import import_extra
from dualview.system.spreadsheets import ENCODING, escape_formula

PARQUET_GROUP_ROW_COUNT = 10_000


class Row(NamedTuple):
    """One row of the table. The field names are its columns."""

    file: str
    site: str
    capture_time: str | None
    sequence_id: str
    status: str
    label: str | None
    confidence: float | None
    best_guess: str | None
    frame_status: str | None = None
    frame_label: str | None = None
    frame_confidence: float | None = None
    visit: int | None = None
    start_seconds: float | None = None
    end_seconds: float | None = None
    box_x: float | None = None
    box_y: float | None = None
    box_width: float | None = None
    box_height: float | None = None
    error: str | None = None


def escape_surrogates(text: str) -> str:
    """Return `text` as valid Unicode. A file name that is not UTF-8 contains surrogates."""
    return text.encode(errors="backslashreplace").decode()


def build_row(
    record: FileRecord, verdict: Verdict, detection: Detection | None = None, **columns: Any
) -> Row:
    if detection:
        names = "box_x", "box_y", "box_width", "box_height"
        columns |= {name: round(x, 4) for name, x in zip(names, detection.bbox, strict=True)}
    return Row(
        escape_surrogates(record.name),
        escape_surrogates(record.site),
        record.capture_time,
        escape_surrogates(record.sequence_id),
        verdict.status,
        verdict.label,
        verdict.confidence,
        verdict.top[0].label if verdict.top else None,
        **columns,
    )


def generate_rows(labeler: Labeler) -> Iterator[Row]:
    """Yield at least one row for each file."""
    for record in labeler.read_records():
        detections = record.observation.detections
        visits = [(each, each.interval_seconds) for each in detections if each.interval_seconds]
        for number, (visit, (start, end)) in enumerate(visits, 1):
            verdict = labeler.classify_object([visit])
            yield build_row(
                record, verdict, visit, visit=number, start_seconds=start, end_seconds=end
            )
        primary = select_primary_detection(detections)
        if record.observation.error is not None:
            yield build_row(record, record.verdict, error=record.observation.error)
        elif not record.is_clip:
            own = labeler.classify_object([primary])
            yield build_row(
                record,
                record.verdict,
                primary,
                frame_status=own.status,
                frame_label=own.label,
                frame_confidence=own.confidence,
            )
        elif not visits:
            yield build_row(record, record.verdict, primary)


def write_csv(path: Path, labeler: Labeler) -> None:
    with path.open("w", encoding=ENCODING, newline="") as file:
        writer = csv.writer(file)
        writer.writerow(Row._fields)
        writer.writerows(map(escape_formula, row) for row in generate_rows(labeler))


def import_parquet() -> tuple[Any, Any]:
    """Return the modules `pyarrow` and `pyarrow.parquet`, or raise `MissingExtraError`."""
    arguments = "writing Parquet", "parquet"
    return import_extra("pyarrow", *arguments), import_extra("pyarrow.parquet", *arguments)


def write_parquet(path: Path, labeler: Labeler) -> None:
    arrow, parquet = import_parquet()
    types = {str: arrow.string(), float: arrow.float64(), int: arrow.int64()}
    schema = arrow.schema(
        (name, types[(get_args(hint) or [hint])[0]]) for name, hint in get_type_hints(Row).items()
    )
    rows = generate_rows(labeler)
    with path.open("wb") as file, parquet.ParquetWriter(file, schema) as writer:
        while group := list(islice(rows, PARQUET_GROUP_ROW_COUNT)):
            writer.write_table(arrow.table(list(zip(*group, strict=True)), schema=schema))
