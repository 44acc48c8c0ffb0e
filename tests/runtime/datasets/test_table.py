"""Reading of CSV files: encodings, layouts, groups and errors."""

import csv
import unicodedata
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dualview.datasets import read_dataset
from dualview.errors import DataError
from dualview_testing.dataset_files import read_csv_text, touch_files

EXPECTED_ROWS = [("a/1.jpg", "Grünfink"), ("a/2.jpg", "007")]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        "path,label\na/1.jpg,Grünfink\na/2.jpg,007\n",
        "a/1.jpg,Grünfink\ra/2.jpg,007",
        "sep=;\r\nBirds,1;;\r\n;;\r\nFile Name;Class;\r\na\\1.jpg;Grünfink;\r\n;;\r\na\\2.jpg;007;",
        'id\tLABEL\tnotes\tImage_Path\n1\t Grünfink \t"x\ny"\ta/1.jpg\n2\t"007"\t\ta/2.jpg\n',
        "Art,Bild\nGrünfink, a/1.jpg\n007, a/2.jpg\n007, a/2.jpg\n",
    ],
)
def test_result_is_independent_of_encoding_and_dialect(text, encoding):
    assert read_csv_text(text, encoding) == EXPECTED_ROWS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.jpg,cat,dog\n", "cannot identify the image and label columns"),
        ("path,label\na.jpg,cat\nb.jpg,Cat\n", "line 3.*letter case.*line 2"),
        ("path,label\na.jpg,cat\na.jpg,dog\n", "line 3: line 2 has this image"),
        ("path,label\na.jpg,\n", "line 2: 'a.jpg' has no label"),
        ("path,label\na.jpg,gull, herring\n", "line 2: 3 cells"),
        ("path,label,split\na.jpg,cat,dev\n", "the split is 'dev'"),
        ("id,image\n1,a.jpg\n", "cannot identify the image and label columns"),
        ("path,split\na.jpg,train\n", "cannot identify the image and label columns"),
        ("file,usage\na.jpg,train\nb.jpg,test\n", "cannot identify the image and label columns"),
        ("path,label,partition\na.jpg,cat,0\nb.jpg,cat,2\n", "the split is '0'.*'partition'"),
        ("path,label,x\na.jpg,cat,\nb.jpg,cat,test\n", "line 2: the split is ''.*'x'"),
        ("path,label,x,y\na.jpg,cat,train,test\n", "'x' and 'y' give different splits"),
        ("path,label\n", "no labelled images"),
        ("PK\3\4\0\0\0", "save it as CSV"),
    ],
)
def test_ambiguous_table_error_states_cause(text, message):
    with pytest.raises(DataError, match=message):
        read_csv_text(text)


@given(st.text("abéЖ鳥 ,;\"'|=<>", min_size=1).map(str.strip).filter(bool), st.sampled_from(",;\t"))
def test_any_label_round_trips(label, separator):
    with open("labels.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator).writerows([("path", "label"), ("a.jpg", label)])
    assert [sample.label for sample in read_dataset(Path("labels.csv"))] == [
        " ".join(label.split())
    ]


@given(st.lists(st.sampled_from(["path", "label", "split", "a.jpg", "x", *',;\t"\n\r\0 '])))
def test_fuzzed_table_parses_or_raises_data_error(tokens):
    with suppress(DataError):
        assert all(label for _, label in read_csv_text("".join(tokens)))


@pytest.mark.parametrize("rows", ["a.jpg,1,\nb.jpg,,1", "a.jpg,1,\nb.jpg,0,1"])
def test_one_hot_columns_may_have_blank_cells(rows):
    assert read_csv_text(f"filename,tit,wren\n{rows}") == [("a.jpg", "tit"), ("b.jpg", "wren")]


@pytest.mark.parametrize(("disk_form", "table_form"), [("NFD", "NFC"), ("NFC", "NFD")])
def test_paths_match_in_any_unicode_normalization_form(disk_form, table_form):
    name = (
        unicodedata.normalize(disk_form, "Grünfink/")
        + "é/"
        + unicodedata.normalize(disk_form, "が.jpg")
    )
    touch_files(name)
    assert read_csv_text(unicodedata.normalize(table_form, f"{name},a\nfehlt/ü.jpg,a"))[0] == (
        name,
        "a",
    )


def test_missing_or_ambiguous_id_is_rejected():
    touch_files("a/1.jpg", "b/1.jpg")
    with pytest.raises(DataError, match=r"line 2: '1' could be a/1\.jpg or b/1\.jpg"):
        read_csv_text("id,label\n1,wren")
    with pytest.raises(DataError, match=r"no image in its directory.*'2'"):
        read_csv_text("id,label\n2,wren")
