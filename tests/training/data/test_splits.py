import shutil
from pathlib import Path

import pytest

from dualview_testing import tiny
from dualview_training.data.splits import prepare_splits


def test_splits_are_seeded_and_stratified_and_unreadable_images_are_reported(shapes, caplog):
    shutil.copytree(shapes, "d/train")
    for name in ("train/red/bad.jpg", "train/void/a.png", "train/blue/Thumbs.db", "test/red/x.jpg"):
        Path("d", name).parent.mkdir(parents=True, exist_ok=True)
        Path("d", name).touch()
    splits = prepare_splits(Path("d"), 0)
    assert [s.label for s in splits.val] == ["blue", "blue", "green", "green", "red", "red"]
    assert len(splits.train) == 54 and not set(splits.train) & set(splits.val)
    assert "bad.jpg" in caplog.text and "class void has no readable" in caplog.text
    assert "Thumbs.db" not in caplog.text and "x.jpg" not in caplog.text
    assert splits == prepare_splits(Path("d"), 0) != prepare_splits(Path("d"), 1)


@pytest.mark.parametrize("seed", range(3))
def test_group_stays_in_one_split_across_classes(shapes, seed):
    splits = prepare_splits(shapes, seed, group=r"(\d)\.png")  # two images of each class
    assert len(splits.val) == 6 and len({sample.group for sample in splits.val}) == 1
    assert splits.val[0].group not in {sample.group for sample in splits.train}


def test_group_in_two_predefined_splits_is_reported_and_excluded_from_validation(shapes, caplog):
    shutil.copytree(shapes, "d/train")
    tiny.write_shapes(Path("d/val"), 21, seed=2)
    splits = prepare_splits(Path("d"), 0, group=r"\d+")
    assert [sample.path.name for sample in splits.val] == ["020.png"] * 3
    assert "a group is in two splits (20 in all)" in caplog.text
