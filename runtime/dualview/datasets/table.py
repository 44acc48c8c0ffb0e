"""Reader for CSV files of path and label, with optional split and group columns."""

import csv
import logging
import os
import sys
from array import array
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import compress, islice, repeat
from pathlib import Path

from dualview.datasets.label_cells import parse_choice_label, parse_one_hot_label
from dualview.datasets.labels import normalize_label
from dualview.datasets.locations import ImageLocator
from dualview.datasets.sample import Sample, Split, find_directory_splits
from dualview.datasets.split_column import find_splits, normalize_heading
from dualview.datasets.table_layout import (
    GROUP_HEADINGS,
    PATH_HEADINGS,
    detect_layout,
    find_column_indices,
)
from dualview.datasets.table_rows import CategoricalColumn, Row, iterate_rows
from dualview.errors import DataError
from dualview.imaging.images import SUFFIXES
from dualview.system.text import read_text

log = logging.getLogger(__name__)


class Table:
    """The body of a CSV file, parsed once and stored by column. Rows are addressed by index."""

    def __init__(self, file: Path) -> None:
        text = read_text(file)
        self.file = file
        self.layout = detect_layout(text, file)
        header, columns = self.layout.header, self.layout.columns
        self.line_numbers = array("I")
        self.paths: list[str] = []
        self.labels: list[str] = []
        self.groups: list[str] = []  # empty without a group column
        label_index = None if columns.is_class_column else columns.labels[0]
        self.other_columns = {
            index: CategoricalColumn(heading)
            for index, heading in enumerate(header[: columns.count])
            if index not in (columns.path, label_index)
        }
        group_indices = find_column_indices(header[: columns.count], [GROUP_HEADINGS])
        group_index = next((i for i in group_indices if i not in columns.labels), None)
        for line_number, cells in self._iterate_body(text):
            self.line_numbers.append(line_number)
            self.paths.append(cells[columns.path])
            if label_index is not None:
                self.labels.append(sys.intern(cells[label_index]))
            if group_index is not None:
                self.groups.append(sys.intern(cells[group_index]))
            for index, column in self.other_columns.items():
                column.append(cells[index])

    def describe_row(self, row_index: int) -> str:
        return f"{self.file}, line {self.line_numbers[row_index]}"

    def filter_rows(self, mask: Sequence[bool]) -> None:
        self.line_numbers = array("I", compress(self.line_numbers, mask))
        for cells in (self.paths, self.labels, self.groups):
            cells[:] = compress(cells, mask)
        for column in self.other_columns.values():
            column.filter_rows(mask)

    def _iterate_body(self, text: str) -> Iterator[Row]:
        """Yield the rows below the header, padded to the column count."""
        columns = self.layout.columns
        rows = iterate_rows(text, self.layout.delimiter)
        for line_number, cells in islice(rows, columns.first_row, None):
            if cells == self.layout.header:
                continue
            if len(cells) > columns.count:
                raise DataError(
                    f"{self.file}, line {line_number}: {len(cells)} cells, not {columns.count}; "
                    "give every column a heading, and quote a value that contains the separator"
                )
            yield line_number, cells + [""] * (columns.count - len(cells))


def read_table(file: Path) -> list[Sample]:
    """Return the samples that a CSV file lists. Paths in it are relative to its directory.

    Raises:
        DataError: The file is malformed or ambiguous, or does not fit in memory.
    """
    try:
        table = Table(file)
        resolve_labels(table)
        check_label_case(table)
        resolve_paths(table)
        return create_samples(table)
    except csv.Error as error:
        raise DataError(f"{file} is not a CSV file: {error}") from error
    except MemoryError as error:
        raise DataError(f"{file} has more rows than fit in the available memory") from error


def parse_labels(table: Table) -> Iterator[str]:
    """Yield each row's label, or "". Class columns are removed from `table.other_columns`."""
    columns = table.layout.columns
    if columns.is_class_column is None:
        for row_index, cell in enumerate(table.labels):
            yield parse_choice_label(cell, table.describe_row(row_index))
        return
    class_columns = [
        table.other_columns.pop(index)
        for index in columns.labels
        if columns.is_class_column(table.other_columns[index])
    ]
    if not class_columns:
        raise DataError(f"{table.file} has no 'label' column, and no class columns of 0 and 1")
    headings = [column.heading for column in class_columns]
    for row_index, cells in enumerate(zip(*class_columns, strict=True)):
        yield parse_one_hot_label(
            dict(zip(headings, cells, strict=True)), table.describe_row(row_index)
        )


def resolve_labels(table: Table) -> None:
    """Normalise `table.labels`, and drop the rows that a labelling tool exported with no label."""
    header, columns = table.layout.header, table.layout.columns
    is_export = columns.is_class_column or columns.labels[0] in find_column_indices(
        header, [{"choice"}]
    )
    table.labels = list(map(cache(normalize_label), parse_labels(table)))
    for row_index, (path, label) in enumerate(zip(table.paths, table.labels, strict=True)):
        if not path or not (label or is_export):
            missing = "label" if path else "path"
            raise DataError(f"{table.describe_row(row_index)}: {path or label!r} has no {missing}")
    if unlabeled_count := table.labels.count(""):
        message = "%s: %d images have no label and are skipped, the first on line %d"
        first_line = table.line_numbers[table.labels.index("")]
        log.warning(message, table.file, unlabeled_count, first_line)
        table.filter_rows(list(map(bool, table.labels)))


def check_label_case(table: Table) -> None:
    spellings: dict[str, str] = {}
    for label in dict.fromkeys(table.labels):
        spelling = spellings.setdefault(label.casefold(), label)
        if spelling != label:
            other_line = table.line_numbers[table.labels.index(spelling)]
            raise DataError(
                f"{table.describe_row(table.labels.index(label))}: the label {label!r} differs "
                f"only in letter case from {spelling!r} on line {other_line}; "
                "spell them alike, or rename one"
            )


def resolve_paths(table: Table) -> None:
    """Replace each cell of `table.paths` with the path of the file that it names."""
    locator = ImageLocator(table.file)
    for row_index, cell in enumerate(table.paths):
        # Stored as a string: a parsed `Path` takes about twice the memory.
        table.paths[row_index] = str(locator.locate(cell, table.describe_row(row_index)))
    heading = table.layout.header[table.layout.columns.path :]
    has_ids = heading and normalize_heading(heading[0]) not in PATH_HEADINGS
    if has_ids and table.paths and not any(map(is_image_path, table.paths)):
        raise DataError(
            f"{table.file}: no image in its directory or a subdirectory is named "
            f"{Path(table.paths[0]).name!r}; if another column has the images, name it 'path'"
        )


def is_image_path(path: str) -> bool:
    return path.lower().endswith(SUFFIXES) or os.path.isfile(path)


def create_samples(table: Table) -> list[Sample]:
    """Return one sample per distinct path. Rows that repeat a path must agree."""
    splits = find_splits(list(table.other_columns.values()), table.describe_row)
    splits = splits or find_directory_splits(
        zip(table.paths, table.labels, strict=True), table.file.parent
    )
    default_split: Split = "train"
    rows = zip(
        table.paths,
        table.labels,
        splits or repeat(default_split),
        table.groups or repeat(""),
        strict=False,
    )
    samples: dict[str, Sample] = {}
    for row_index, (path, label, split, group) in enumerate(rows):
        sample = Sample(Path(path), label, split, group=group or None)
        if path not in samples:
            samples[path] = sample
        elif samples[path] != sample:
            other_line = table.line_numbers[table.paths.index(path)]
            raise DataError(
                f"{table.describe_row(row_index)}: line {other_line} "
                "has this image with another label, split or group"
            )
    return list(samples.values())
