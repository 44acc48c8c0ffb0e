"""Tables that are longer than the rows sampled to detect their layout."""

import tracemalloc
from pathlib import Path

import pytest

from dualview.datasets import read_dataset
from dualview.datasets.table_layout import SAMPLE_ROW_COUNT
from dualview.datasets.table_rows import MAX_DISTINCT_CELLS
from dualview.errors import DataError

ROW_COUNT = 2 * max(SAMPLE_ROW_COUNT, MAX_DISTINCT_CELLS)


def write_table(header, row_format, last_row, name="labels.csv", encoding="utf-8"):
    rows = [header, *map(row_format.format, range(ROW_COUNT)), last_row]
    Path(name).write_text("\n".join(rows), encoding)
    return Path(name)


def test_peak_memory_is_a_small_multiple_of_the_file_size():
    table = write_table("path,label,notes", "{0}.jpg,wren,{0}" + " note" * 1000, "z.jpg,tit")
    tracemalloc.start()
    try:
        samples = read_dataset(table)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(samples) == ROW_COUNT + 1
    assert peak_bytes < 3 * table.stat().st_size


def test_last_row_can_determine_split_column_and_encoding():
    header, last_row = "id;path;label;usage;group", "x;z.jpg;Grünfink;test;z"
    table = write_table(header, "{0};{0}.jpg;wren;train;{0}", last_row, encoding="cp1252")
    *others, last = read_dataset(table)
    assert (last.label, last.split) == ("Grünfink", "test")
    assert [(s.split, s.group) for s in others] == [("train", str(i)) for i in range(ROW_COUNT)]


@pytest.mark.parametrize("name", ["labels.csv", "_classes.csv"])
def test_text_after_sampled_rows_excludes_one_hot_column(name):
    table = write_table("filename,tit,wren,notes", "{}.jpg,0,1,", "z.jpg,1,0,blurred", name)
    assert [sample.label for sample in read_dataset(table)] == ["wren"] * ROW_COUNT + ["tit"]


def test_error_after_sampled_rows_reports_line_number():
    table = write_table("path,label,split", "{}.jpg,wren,train", "z.jpg,wren,dev")
    with pytest.raises(DataError, match=f"line {ROW_COUNT + 2}: the split is 'dev'"):
        read_dataset(table)
