"""Reading of class and split directories."""

from pathlib import Path

import pytest

from dualview.datasets import read_dataset
from dualview.errors import DataError
from dualview_testing.dataset_files import list_samples, read_csv_text, touch_files


def test_one_directory_per_class(caplog):
    touch_files("d/Blue Jay/1.JPG", "d/Blue Jay/x/2.png", "d/train/3.jpg", "d/empty/Thumbs.db")
    touch_files("d/.DS_Store", "d/notes.txt", "d/train/._3.jpg", "d/__MACOSX/4.jpg")
    samples = read_dataset(Path("d"))
    assert [s.label for s in samples] == ["Blue Jay", "Blue Jay", "train"]
    assert caplog.messages == ["class d/empty has no images and is skipped"]


def test_split_directory_names_are_case_insensitive():
    touch_files("d/Train/a/1.jpg", "d/VALID/a/2.jpg", "d/test/a/3.jpg")
    splits = {s.path.name: s.split for s in read_dataset(Path("d"))}
    assert splits == {"1.jpg": "train", "2.jpg": "val", "3.jpg": "test"}
    touch_files("d/b/4.jpg")
    with pytest.raises(DataError, match="mixes the split directory"):
        read_dataset(Path("d"))


@pytest.mark.parametrize(
    ("link", "target"),
    [
        ("d/train/red/up", ".."),
        ("d/train/red/up", "../../.."),
        ("d/train/red/x/blue", "../../blue"),
        ("d/train/red/more", "../../test/red"),
        ("d/train/all", "."),
        ("d/train/all", ".."),
        ("d/again", "."),
    ],
)
def test_symlink_does_not_duplicate_images_across_classes_or_splits(link, target):
    touch_files("d/train/red/x/1.jpg", "d/train/blue/2.jpg", "d/test/red/3.jpg", "elsewhere/4.jpg")
    expected = list_samples("d")
    Path(link).symlink_to(target)
    assert list_samples("d") == expected


def test_symlinks_to_external_directories_are_followed():
    touch_files("store/red/1.jpg", "store/more/2.jpg", "d/blue/3.jpg")
    Path("d/red").symlink_to("../store/red")
    Path("d/blue/more").symlink_to("../../store/more")
    Path("store/red/back").symlink_to("../../d")
    assert [path for path, *_ in list_samples("d")] == [
        "d/blue/3.jpg",
        "d/blue/more/2.jpg",
        "d/red/1.jpg",
    ]


def test_splits_are_inferred_from_directories_within_classes():
    touch_files("d/cat/test/b.jpg", "d/cat/train/a.jpg")
    read_csv_text("d/cat/test/b.jpg,cat\nd/cat/train/a.jpg,cat\n")
    expected = [("d/cat/test/b.jpg", "cat", "test"), ("d/cat/train/a.jpg", "cat", "train")]
    assert list_samples("d") == list_samples("labels.csv") == expected
