"""Detection of a table's split column. Missing it would leak test rows into training."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

from dualview.datasets.sample import SPLIT_NAMES, Split
from dualview.datasets.table_rows import CategoricalColumn
from dualview.errors import DataError

SPLIT_HEADINGS = {"split", "set", "subset", "partition"}
SPLIT_WORD = re.compile(rf"(?:public|private)?({'|'.join(SPLIT_NAMES)})(?:set|data)?")
FLAG_HEADING = re.compile(rf"(?:is|in|for)?({'|'.join(SPLIT_NAMES)}|holdout)(?:set|images?)?")
TRUE_VALUES = {"1", "1.0", "true", "yes", "y", "x"}
FALSE_VALUES = {"0", "0.0", "false", "no", "n", ""}
MAX_DISTINCT_SPLIT_VALUES = 4


def normalize_heading(text: str) -> str:
    """Return `text` in lower case, with only its letters and digits."""
    return re.sub(r"[\W_]", "", text.lower())


def parse_split_name(cell: str) -> Split | None:
    match = SPLIT_WORD.fullmatch(normalize_heading(cell))
    return SPLIT_NAMES[match[1]] if match else None


def find_splits(
    columns: Sequence[CategoricalColumn], describe_row: Callable[[int], str]
) -> list[Split] | None:
    """Return each row's split, or None if no column specifies one.

    Args:
        columns: The columns other than the path and the label.
        describe_row: Formats a row index for error messages.

    Raises:
        DataError: A split name is invalid, or two split columns disagree.
    """
    split_columns = [column for column in columns if has_split_values(column)]
    if not split_columns:
        if flag_splits := read_flag_splits(columns):
            return flag_splits
        split_columns = [column for column in columns if has_split_heading(column)]
    if not split_columns:
        return None
    preferred = [
        column for column in split_columns if normalize_heading(column.heading) == "split"
    ] or split_columns
    splits = read_splits(preferred[0], describe_row)
    for other in preferred[1:]:
        pairs = zip(splits, read_splits(other, describe_row), strict=True)
        for row_index, (first, second) in enumerate(pairs):
            if first != second:
                raise DataError(
                    f"{describe_row(row_index)}: the columns {preferred[0].heading!r} and "
                    f"{other.heading!r} give different splits; rename the one to use to 'split'"
                )
    return splits


def has_split_heading(column: CategoricalColumn) -> bool:
    heading = normalize_heading(column.heading)
    return heading in SPLIT_HEADINGS or heading.endswith(("split", "partition"))


def has_split_values(column: CategoricalColumn) -> bool:
    """Return whether the values are split names. An incidental "train" or "test" is not enough."""
    counts = Counter(filter(None, column))
    split_by_cell = {cell: parse_split_name(cell) for cell in counts}
    is_mostly_splits = (
        2 * sum(counts[cell] for cell in counts if split_by_cell[cell]) > counts.total()
    )
    has_held_out_rows = len(split_by_cell) <= MAX_DISTINCT_SPLIT_VALUES and bool(
        {"val", "test"} & set(split_by_cell.values())
    )
    return is_mostly_splits or has_held_out_rows


def read_splits(column: CategoricalColumn, describe_row: Callable[[int], str]) -> list[Split]:
    split_by_cell = {cell: parse_split_name(cell) for cell in set(column)}
    splits = []
    for row_index, cell in enumerate(column):
        if (split := split_by_cell[cell]) is None:
            raise DataError(
                f"{describe_row(row_index)}: the split is {cell.lower()!r}, not train, val or test "
                f"(in the column {column.heading!r})"
            )
        splits.append(split)
    return splits


def read_flag_splits(columns: Sequence[CategoricalColumn]) -> list[Split] | None:
    """Return the splits from boolean columns such as `is_train`, `is_valid` and `test`, or None."""
    flags: dict[Split, list[bool]] = {}
    for column in columns:
        match = FLAG_HEADING.fullmatch(normalize_heading(column.heading))
        if match and {cell.lower() for cell in column} <= TRUE_VALUES | FALSE_VALUES:
            values = [cell.lower() in TRUE_VALUES for cell in column]
            is_validity_flag = match[1] == "valid" and 2 * sum(values) > len(values)
            if any(values) and not is_validity_flag:
                flags[SPLIT_NAMES.get(match[1], "test")] = values
    if not flags:
        return None
    row_count = max(map(len, flags.values()))
    default_split: Split = "test" if "train" in flags else "train"
    precedence: tuple[Split, ...] = ("test", "val", "train")
    return [
        next((split for split in precedence if split in flags and flags[split][row]), default_split)
        for row in range(row_count)
    ]
