"""Label normalisation, and matching against a model's labels."""

import csv
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dualview.datasets import read_dataset
from dualview.datasets.labels import create_label_matcher, normalize_label
from dualview_testing.dataset_files import touch_files

SPELLINGS = [
    "Blue Jay",
    "Blue\u00a0Jay",
    "Blue\tJay",
    "Blue\r\nJay",
    "Blue  Jay",
    "Blue\u3000Jay ",
    "\ufeffBlue\u202f\u200bJay\u200e",
]


def read_labels(path, **options):
    return sorted(sample.label for sample in read_dataset(Path(path), **options))


def test_whitespace_variants_are_one_class_in_a_table():
    with open("labels.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows((f"{i}.jpg", label) for i, label in enumerate(SPELLINGS))
    assert read_labels("labels.csv") == ["Blue Jay"] * len(SPELLINGS)


def test_whitespace_variants_are_one_class_in_directories():
    touch_files(*(f"data/{label}/1.jpg" for label in SPELLINGS), "data/Blue%09Jay/1.jpg")
    assert read_labels("data") == ["Blue Jay"] * (len(SPELLINGS) + 1)


@pytest.mark.parametrize("model_label", [*SPELLINGS, "Blue%09Jay"])
def test_labels_use_model_spelling(model_label):
    touch_files("data/Blue Jay/1.jpg", "data/Blue\u00a0Jay/1.jpg", "data/new\tclass/1.jpg")
    labels = read_labels("data", model_labels=["wren", model_label])
    assert labels == sorted([model_label, model_label, "new class"])


@pytest.mark.parametrize("step", [1, -1])
def test_normalized_model_label_has_precedence_among_duplicates(step):
    assert create_label_matcher(SPELLINGS[::step])("Blue\tJay") == "Blue Jay"


@given(st.text("ae\u0301\u00a0\u200b\u200c\t\n "))
def test_normalization_is_idempotent_and_keeps_joiners(label):
    normalized = normalize_label(label)
    assert normalize_label(normalized) == normalized
    assert normalized.count("\u200c") == label.count("\u200c")


@pytest.mark.parametrize(
    ("destination", "level"),
    [("photos", None), ("photos/train", None), ("photos/door", 2), ("photos/door", "last")],
)
def test_snapshot_directory_gives_same_labels_after_copying(destination, level):
    touch_files("kept/.dualview-kept")  # as released versions wrote it
    touch_files(
        *(f"kept/{name}/1.jpg" for name in ("_unknown", "M6%2F20", "milk 3%25", "%5Funknown"))
    )
    shutil.copytree("kept", destination, ignore=shutil.ignore_patterns(".*"))
    touch_files("photos/_unknown/2.jpg")
    expected = ["M6/20", "_unknown", "milk 3%"]
    assert read_labels("kept") == read_labels("photos", level=level) == expected
