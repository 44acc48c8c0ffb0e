"""Detection of a table's delimiter, header, and path and label columns from its first rows."""

import csv
import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from dualview.datasets.label_cells import ONE_HOT_VALUES
from dualview.datasets.split_column import (
    FLAG_HEADING,
    SPLIT_HEADINGS,
    normalize_heading,
    parse_split_name,
)
from dualview.datasets.table_rows import Row, iterate_rows
from dualview.errors import DataError
from dualview.imaging.images import SUFFIXES

log = logging.getLogger(__name__)
DELIMITERS = ",;\t|"
SAMPLE_ROW_COUNT = 200
PATH_HEADINGS = {"path", "filepath", "imagepath", "file", "filename", "image", "photo", "img"}
ID_HEADINGS = ({"imageid", "imagename", "imgid", "imageurl", "idcode"}, {"id"})
LABEL_HEADINGS = (
    {"label", "labels"},
    {"class", "classname"},
    {"category", "species"},
    {"choice"},
    {"breed", "diagnosis", "target"},
)
GROUP_HEADINGS = {"group", "groupid"}
NON_LABEL_HEADINGS = (SPLIT_HEADINGS, GROUP_HEADINGS, *ID_HEADINGS)
ROBOFLOW_TABLE = "_classes.csv"


@dataclass(frozen=True)
class Columns:
    """The column indices of a table, its column count, and the index of its first data row."""

    path: int
    labels: list[int]  # the label column, or the candidate class columns of a one-hot table
    count: int
    first_row: int
    # Set for a one-hot table: tests a candidate's cells, which the sampled rows may not represent.
    is_class_column: Callable[[Iterable[str]], bool] | None = None


@dataclass(frozen=True)
class Layout:
    delimiter: str
    header: list[str]  # empty if the table has none
    columns: Columns


def detect_layout(text: str, table: Path) -> Layout:
    """Detect the layout of the CSV `text`, which was read from `table`.

    Each delimiter is tried on the first rows, because title rows and short files mislead
    `csv.Sniffer`.

    Raises:
        DataError: The path and label columns cannot be identified.
    """
    rows_by_delimiter = {}
    for delimiter in DELIMITERS:
        with suppress(csv.Error):  # the wrong delimiter can exceed the field size limit
            rows = list(islice(iterate_rows(text, delimiter), SAMPLE_ROW_COUNT))
            rows_by_delimiter[delimiter] = rows
    detectors: list[Callable[[list[Row]], Columns | None]] = [
        detect_columns_by_header,
        detect_columns_by_content,
        detect_columns_by_id,
        detect_one_hot_columns,
    ]
    for detect_columns in [detect_roboflow_columns] if table.name == ROBOFLOW_TABLE else detectors:
        for delimiter, rows in rows_by_delimiter.items():
            if columns := detect_columns(rows):
                header = rows[columns.first_row - 1][1] if columns.first_row else []
                return Layout(delimiter, header, columns)
    raise DataError(
        f"{table}: cannot identify the image and label columns; "
        "name them 'path' and 'label', or give each class a column of only 0 and 1"
    )


def find_column_indices(cells: list[str], heading_sets: Sequence[set[str]]) -> list[int]:
    """Return the indices of the cells that match `heading_sets`, earlier sets first."""
    return [
        i
        for names in heading_sets
        for i, cell in enumerate(cells)
        if normalize_heading(cell) in names
    ]


def detect_columns_by_header(
    rows: list[Row], path_headings: Sequence[set[str]] = (PATH_HEADINGS,)
) -> Columns | None:
    for row_index, (_, cells) in enumerate(rows[:50]):
        path_indices = find_column_indices(cells, path_headings)
        labels = find_column_indices(cells, LABEL_HEADINGS)
        if path_indices and labels:
            path = next(
                (i for i in path_indices if "path" in normalize_heading(cells[i])), path_indices[0]
            )
            return Columns(path, labels[:1], len(cells), row_index + 1)
    return None


def detect_columns_by_id(rows: list[Row]) -> Columns | None:
    return detect_columns_by_header(rows, ID_HEADINGS)


def detect_roboflow_columns(rows: list[Row]) -> Columns | None:
    """Detect Roboflow's layout: a `filename` column, and class columns with any headings."""
    for row_index, (_, cells) in enumerate(rows[:50]):
        if (path_indices := find_column_indices(cells, [{"filename"}])) and len(cells) > 1:
            class_indices = [
                i for i, heading in enumerate(cells) if heading and i != path_indices[0]
            ]
            return Columns(
                path_indices[0], class_indices, len(cells), row_index + 1, is_numeric_column
            )
    return None


def is_numeric_column(cells: Iterable[str]) -> bool:
    """Return False for a column of notes: one that has text, and no number or boolean."""
    filled = {cell.lower() for cell in set(cells) if cell}
    return not filled or any(cell in ONE_HOT_VALUES or cell.isdigit() for cell in filled)


def is_binary_column(cells: Iterable[str]) -> bool:
    return all(cell.lower() in ONE_HOT_VALUES for cell in set(cells))


def detect_one_hot_columns(rows: list[Row]) -> Columns | None:
    """Detect two or more binary columns, each with a class as its heading."""
    for row_index, (_, cells) in enumerate(rows[:50]):
        path_indices = find_column_indices(cells, [PATH_HEADINGS, *ID_HEADINGS])
        body = [row for row in rows[row_index + 1 :] if row[1] != cells]
        class_indices = [
            index
            for index, heading in enumerate(cells)
            if heading
            and index
            not in [*path_indices, *find_column_indices(cells, [GROUP_HEADINGS, SPLIT_HEADINGS])]
            and not FLAG_HEADING.fullmatch(normalize_heading(heading))
            and is_binary_column(get_column_cells(body, index))
        ]
        if path_indices and len(class_indices) > 1:
            return Columns(
                path_indices[0], class_indices, len(cells), row_index + 1, is_binary_column
            )
    return None


def detect_columns_by_content(rows: list[Row]) -> Columns | None:
    """Detect a table without known headings: exactly two columns, one of them image paths."""
    for row_index, (_, cells) in enumerate(rows[:50]):
        path_indices = [i for i, cell in enumerate(cells) if cell.lower().endswith(SUFFIXES)]
        if path_indices:
            other_indices = [i for i, cell in enumerate(cells) if cell and i != path_indices[0]]
            previous_row = rows[row_index - 1][1] if row_index else []
            is_unambiguous = len(other_indices) == 1 and not find_column_indices(
                previous_row[other_indices[0] :][:1], NON_LABEL_HEADINGS
            )
            if not is_unambiguous or all(
                map(parse_split_name, get_column_cells(rows[row_index:], other_indices[0]))
            ):
                return None
            if (one_hot := detect_one_hot_columns(rows)) and other_indices[0] in one_hot.labels:
                return None  # the other class columns are blank in this row
            for line_number, skipped in rows[: max(0, row_index - 1)]:
                if len(skipped) == len(cells):
                    log.warning("line %d names no image and is skipped", line_number)
            return Columns(path_indices[0], other_indices, len(cells), row_index)
    return None


def get_column_cells(rows: list[Row], column: int) -> list[str]:
    return [cells[column] for _, cells in rows if column < len(cells)]
