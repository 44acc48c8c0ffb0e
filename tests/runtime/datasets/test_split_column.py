"""Detection of a table's split column."""

import pytest

from dualview_testing.dataset_files import list_samples, read_csv_text


@pytest.mark.parametrize(
    ("heading", "train_cells", "test_cells"),
    [
        ("partition", "train", "test"),
        ("Usage", "Training", "PrivateTest"),
        ("Teilmenge", "TRAIN", "test_set"),
        ("", "train", "test"),
        ("set,data set", "A,train", "B,test"),
        ("split,old", "train,test", "test,train"),
        ("is_training_image", "1", "0"),
        ("is_test", "False", "True"),
        ("train,test", "x,", ",x"),
    ],
)
def test_split_column_is_detected_under_any_heading(heading, train_cells, test_cells):
    read_csv_text(f"path,{heading},label\na.jpg,{train_cells},cat\nb.jpg,{test_cells},cat\n")
    assert list_samples("labels.csv") == [("a.jpg", "cat", "train"), ("b.jpg", "cat", "test")]


@pytest.mark.parametrize("column", ["usage free paid free", "by train bus car", "valid 1 1 0"])
def test_unrelated_columns_are_not_splits(column):
    heading, *cells = column.split()
    read_csv_text(
        f"path,label,{heading}\n" + "".join(f"{n}.jpg,cat,{c}\n" for n, c in enumerate(cells))
    )
    assert [split for *_, split in list_samples("labels.csv")] == ["train"] * 3
