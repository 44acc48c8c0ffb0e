"""Reader for directories with label tables, as Roboflow, Kaggle and Label Studio export them."""

import re
from dataclasses import replace
from pathlib import Path

from dualview.datasets.directories import list_subdirectories
from dualview.datasets.sample import SPLIT_NAMES, Sample
from dualview.datasets.table import read_table
from dualview.datasets.table_layout import ROBOFLOW_TABLE
from dualview.errors import DataError
from dualview.imaging.images import is_hidden

# A directory with such a name contains images of all classes.
IMAGE_DIRECTORY_NAME = re.compile(
    rf"({'|'.join(SPLIT_NAMES)})?[-_ ]?(images?|imgs?|photos|upload|media)?"
)
LABEL_TABLE_NAME = re.compile(r"train|(train[-_ ]?)?labels")


def read_export(root: Path) -> list[Sample] | None:
    """Return the samples of an export, or None if `root` is not one.

    Raises:
        DataError: The label table is ambiguous or malformed.
    """
    directories = list_subdirectories(root)
    if (root / ROBOFLOW_TABLE).is_file():
        return read_table(root / ROBOFLOW_TABLE)
    splits = [directory for directory in directories if directory.name.lower() in SPLIT_NAMES]
    if any((split / ROBOFLOW_TABLE).is_file() for split in splits):
        return [
            replace(sample, split=SPLIT_NAMES[split.name.lower()])
            for split in splits
            for sample in read_table(split / ROBOFLOW_TABLE)
        ]
    has_classes = any(map(list_subdirectories, splits)) or not all(
        IMAGE_DIRECTORY_NAME.fullmatch(directory.name.lower()) for directory in directories
    )
    tables = sorted(path for path in root.glob("*.[cC][sS][vV]") if not is_hidden(path.name))
    if has_classes or not tables:
        return None
    tables = [table for table in tables if LABEL_TABLE_NAME.fullmatch(table.stem.lower())] or tables
    if len(tables) > 1:
        raise DataError(
            f"{root} has several CSV files; pass the one with the labels, such as {tables[0]}"
        )
    return read_table(tables[0])
