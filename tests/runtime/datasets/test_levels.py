"""Selection of the class level in nested directories."""

from pathlib import Path

import pytest

from dualview.datasets import read_dataset
from dualview.errors import DataError
from dualview_testing.dataset_files import touch_files


def test_nesting_is_logged_and_any_level_can_be_selected(caplog):
    for split in ("train", "test"):
        touch_files(
            *(f"d/{split}/{name}/1.jpg" for name in ("tits/parus/great", "tits/blue", "owls/barn"))
        )

    def read_labels(level):
        return {sample.label for sample in read_dataset(Path("d"), level)}

    assert read_labels(1) == {"tits", "owls"} and read_labels(2) == {"parus", "blue", "barn"}
    assert read_labels("last") == {"great", "blue", "barn"} and not caplog.text
    assert read_labels(None) == read_labels(1)
    assert (
        "contain only subdirectories" in caplog.text
        and "--level 2 gives 3, --level last" in caplog.text
    )
    with pytest.raises(DataError, match="has no directory at level 3"):
        read_labels(3)
    touch_files("d/train/owls/great/1.jpg")
    assert len(read_labels("last")) == 3 and "owls/great and tits/parus/great" in caplog.text
