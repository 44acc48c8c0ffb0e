"""Streaming CSV parsing, and compact storage of a table's columns."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import compress

Row = tuple[int, list[str]]  # line number, cells
LINE = re.compile(r"([^\r\n]*)(?:\r\n?|\n|\Z)")
OVERFLOW_CELL = "..."
MAX_DISTINCT_CELLS = 256


def iterate_rows(text: str, delimiter: str) -> Iterator[Row]:
    """Yield the non-blank rows of `text`, with cells stripped and trailing empty cells removed."""
    lines = (match[1] + "\n" for match in LINE.finditer(text))  # StringIO needs 4 bytes a character
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    for raw_cells in reader:
        cells = [" ".join(cell.split()) if "\n" in cell else cell.strip() for cell in raw_cells]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield reader.line_num, cells


class CategoricalColumn:
    """A dictionary-encoded column, at one byte per row.

    Split and one-hot columns have few distinct values. Values beyond the first
    `MAX_DISTINCT_CELLS` read back as `OVERFLOW_CELL`, so free text and ids are not retained.
    """

    def __init__(self, heading: str) -> None:
        self.heading = heading
        self._code_by_cell = {OVERFLOW_CELL: 0}
        self._codes = bytearray()

    def append(self, cell: str) -> None:
        if len(self._code_by_cell) < MAX_DISTINCT_CELLS:
            self._code_by_cell.setdefault(cell, len(self._code_by_cell))
        self._codes.append(self._code_by_cell.get(cell, 0))

    def filter_rows(self, mask: Iterable[object]) -> None:
        self._codes = bytearray(compress(self._codes, mask))

    def __iter__(self) -> Iterator[str]:
        return map(list(self._code_by_cell).__getitem__, self._codes)
