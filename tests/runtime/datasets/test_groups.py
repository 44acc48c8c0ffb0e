"""Grouping of images of the same object."""

from pathlib import Path

import pytest

from dualview.datasets import read_dataset
from dualview.errors import DataError
from dualview_testing.dataset_files import read_csv_text


def test_groups_from_column_or_pattern():
    read_csv_text("path,label,Group\nexp1_7.jpg,cat,x\nexp2_7.jpg,cat,\n")

    def read_groups(pattern):
        return [sample.group for sample in read_dataset(Path("labels.csv"), group=pattern)]

    assert read_groups(None) == ["x", None] and read_groups(r"_(\d+)") == ["7", "7"]
    for pattern, message in [("(", "not a regular expression"), ("z", "matches no image")]:
        with pytest.raises(DataError, match=message):
            read_groups(pattern)
