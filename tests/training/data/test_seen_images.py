"""Duplicate images: split_warning the splits, and between training and evaluation."""

import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

from dualview.formats import artifact
from dualview.formats.bundle import Bundle
from dualview.formats.checkpoint import CheckpointConfig, TrainingRecord
from dualview.models.checkpoints import load_checkpoint, save_checkpoint
from dualview_testing import tiny
from dualview_testing.support import run_command
from dualview_training.config import TrainingConfig
from dualview_training.data.splits import prepare_splits
from dualview_training.pipeline import train


@pytest.fixture(scope="module")
def checkpoint(shapes, backbone, tmp_path_factory, fast_calibration):
    directory = tmp_path_factory.mktemp("trained") / "checkpoint"
    train(
        shapes,
        directory,
        TrainingConfig(str(backbone), 64, epochs=1, single_view=True),
        device="cpu",
    )
    return directory


def evaluate_image_counts(data, model, *options):
    result = run_command("eval", data, "--model", model, "--device", "cpu", "--json", *options)
    assert result.exit_code == 0, result.stderr
    metrics = json.loads(result.stdout)
    return [metrics[k] for k in ("images", "trained_on", "validated_on", "left_out_as_trained_on")]


def write_renamed_duplicates(source, target):
    for path in source.glob("*/*.png"):
        Path(target, path.parent.name).mkdir(parents=True, exist_ok=True)
        Image.open(path).save(Path(target, path.parent.name, f"copy of {path.stem}.bmp"))


def test_duplicates_stay_in_one_split(shapes):
    shutil.copytree(shapes, "d")
    write_renamed_duplicates(shapes, "d")
    for seed in range(3):
        splits = prepare_splits(Path("d"), seed)
        held_out = {(s.label, s.path.stem[-3:]) for s in splits.val}
        assert (len(splits.train), len(splits.val), len(held_out)) == (108, 6, 6)
        assert not held_out & {(s.label, s.path.stem[-3:]) for s in splits.train}


def test_duplicates_alone_leave_no_validation_images():
    for path in list(tiny.write_shapes(Path("d"), 1).glob("*/*")):
        shutil.copy(path, path.with_name("copy.png"))
    result = run_command("train", "d")
    assert result.exit_code == 1 and "only one distinct image" in result.stderr
    assert "      2     0  red" in result.stderr


def test_image_in_two_classes_or_splits_is_reported(shapes, caplog):
    shutil.copytree(shapes, "d/train")
    tiny.write_shapes(Path("d/val"), 1, seed=2)
    tiny.write_shapes(Path("d/test"), 1, seed=3)
    shutil.copy("d/train/red/000.png", "d/train/blue/x.png")
    shutil.copy("d/train/red/001.png", "d/val/red/y.png")
    shutil.copy("d/train/red/002.png", "d/test/red/z.png")
    splits = prepare_splits(Path("d"), 0)
    class_warning, split_warning = caplog.messages
    assert (
        "two classes (1 in" in class_warning
        and "d/train/blue/x.png = d/train/red/000.png" in class_warning
    )
    assert (
        "two splits (2 in" in split_warning
        and "y.png" in split_warning
        and "z.png" in split_warning
    )
    assert [sample.path.name for sample in splits.val] == ["000.png"] * 3


def test_evaluation_excludes_duplicates_of_training_images(shapes, checkpoint):
    write_renamed_duplicates(shapes, "copy")
    assert evaluate_image_counts("copy", checkpoint, "--report", "a.html") == [6, 0, 6, 54]
    assert "54 images that were trained on are excluded" in Path("a.html").read_text()
    assert evaluate_image_counts(shapes, checkpoint, "--split", "all", "--report", "a.html") == [
        60,
        54,
        6,
        0,
    ]
    assert "54 of the 60 images were trained on" in Path("a.html").read_text()


def test_new_images_with_old_file_names_are_evaluated(shapes, checkpoint):
    tiny.write_shapes(Path("d/test"), 2, seed=9)
    assert evaluate_image_counts("d", checkpoint) == [6, 0, 0, 0]
    trained = prepare_splits(shapes, 0).train[0]
    shutil.copy(trained.path, f"d/test/{trained.label}/leaked.png")
    assert evaluate_image_counts("d", checkpoint) == [6, 0, 0, 1]


def test_bundle_records_digests_but_no_file_names(shapes, checkpoint):
    seen_images = artifact.read_index(CheckpointConfig, checkpoint).training.seen_images
    bundle = Bundle.open(tiny.BUNDLE)
    contents = {role: bundle.read_file(role) for role in bundle.files}
    artifact.write_artifact(
        bundle.manifest.model_copy(update={"seen_images": seen_images}), contents, Path("b")
    )
    assert evaluate_image_counts(shutil.copytree(shapes, "copy"), "b") == [6, 0, 6, 54]
    assert ".png" not in Path("b/manifest.json").read_text()


def test_record_without_digests_still_detects_duplicates(shapes):
    original = Path(shutil.copytree(shapes, "original")).resolve()
    record = TrainingRecord(data=str(original), held_out=("red/003.png",), figures={}, recipe={})
    save_checkpoint(load_checkpoint(tiny.CHECKPOINT), Path("old"), record)
    shutil.copytree(shapes / "red", "part/red")
    assert evaluate_image_counts("original", "old") == [1, 0, 1, 59]
    assert evaluate_image_counts("part", "old") == [1, 0, 1, 19]
    original.rename("moved")
    assert evaluate_image_counts("moved", "old") == [1, 0, 1, 59]
    assert evaluate_image_counts(tiny.write_shapes(Path("other"), 2, seed=9), "old") == [
        6,
        None,
        None,
        0,
    ]
