"""Parsing of the label cells that labelling tools write: one-hot columns and choice lists."""

import json
from collections.abc import Mapping
from contextlib import suppress

from dualview.errors import DataError

ONE_HOT_VALUES = {
    "1": True,
    "1.0": True,
    "true": True,
    "0": False,
    "0.0": False,
    "false": False,
    "": False,
}
UNLABELED_COLUMN = "unlabeled"  # Roboflow's column for images without a class


def parse_one_hot_label(cells: Mapping[str, str], location: str) -> str:
    """Return the class whose one-hot cell is set, or "". `location` prefixes error messages."""
    for label, cell in cells.items():
        if cell.lower() not in ONE_HOT_VALUES:
            raise DataError(f"{location}: the column {label!r} has {cell!r}, not 0 or 1")
    set_labels = [label for label, cell in cells.items() if ONE_HOT_VALUES[cell.lower()]]
    return get_single_label(
        [label for label in set_labels if label.lower() != UNLABELED_COLUMN], location
    )


def parse_choice_label(cell: str, location: str) -> str:
    """Return the label in a Label Studio cell, which is plain text, or JSON for several choices."""
    if cell.startswith('{"choices"'):
        with suppress(ValueError, TypeError):
            return get_single_label(
                [str(choice) for choice in json.loads(cell)["choices"]], location
            )
    return cell


def get_single_label(labels: list[str], location: str) -> str:
    if len(labels) > 1:
        raise DataError(
            f"{location}: the image has the labels {labels[0]!r} and {labels[1]!r}; "
            "multi-label data is unsupported, so keep one or make the pair a class"
        )
    return labels[0] if labels else ""
