"""Incremental training with `dv-train --from`."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

import dualview
from dualview.formats.artifact import read_index
from dualview.formats.checkpoint import CheckpointConfig
from dualview.models.checkpoints import load_checkpoint, save_checkpoint
from dualview_export.data import collect_export_data
from dualview_testing import tiny
from dualview_testing.support import run_command
from dualview_training.calibration.negatives import draw_negative
from dualview_training.config import TrainingConfig
from dualview_training.initial_state import prepare_initial_state
from dualview_training.pipeline import train

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("fast_calibration")]


@pytest.fixture(scope="module")
def parent_run(shapes, backbone, tmp_path_factory, fast_calibration):
    """Return a directory with `data` of green and red only, and a `model` trained on it."""
    directory = tmp_path_factory.mktemp("parent")
    shutil.copytree(shapes, directory / "data", ignore=shutil.ignore_patterns("blue"))
    config = TrainingConfig(
        str(backbone), 64, epochs=8, batch_size=8, backbone_lr=1e-3, flips="none"
    )
    train(directory / "data", directory / "model", config, device="cpu")
    return directory


@pytest.fixture
def blue_data(shapes):
    shutil.copytree(shapes / "blue", "new/blue")
    return Path("new")


def read_training_record(model):
    return read_index(CheckpointConfig, Path(model)).training


def measure_recall(model, label):
    frames = [tiny.draw_shape(label, [7, index]) for index in range(10)]
    with dualview.load(model, device="cpu") as classifier:
        return np.mean([classifier(frame).label == label for frame in frames])


def train_from(data, model, *options):
    result = run_command("train", data, "--from", model, "--device", "cpu", *options)
    assert result.exit_code == 0, result.stderr
    return result.stderr


def copy_without_data(parent_run):
    """Return a copy of the checkpoint as 0.5.0 recorded it, whose training images are missing."""
    record = read_training_record(parent_run / "model")
    recorded = {k: v for k, v in record.figures.items() if not k.startswith("training_images")}
    record = record.model_copy(update={"data": "gone", "figures": recorded})
    save_checkpoint(load_checkpoint(parent_run / "model"), Path("old"), record)
    return Path("old")


def write_corrections(directory, count, seed):
    """Write dim images of green and red, which are outliers to the parent model."""
    for index in range(count):
        label = ("green", "red")[index % 2]
        Path(directory, label).mkdir(parents=True, exist_ok=True)
        image = tiny.draw_shape(label, [9, seed, index]) // 4 * 3
        cv2.imwrite(f"{directory}/{label}/{seed}-{index}.png", image)
    return Path(directory)


def select_rejected_textures(model):
    """Return the few textures that are clearly OOD for the tiny model, which uses only colour."""
    textures = [draw_negative(1000 + index, 72) for index in range(200)]
    with dualview.load(model, device="cpu") as classifier:
        distances = [min(i.global_distance, i.local_distance) for i in classifier.inspect(textures)]
    return [image for image, distance in zip(textures, distances, strict=True) if distance > 1.2]


def read_calibration(model):
    recorded = read_training_record(model).figures
    values = {k: v for k, v in recorded.items() if k.startswith(("temperature", "distance_limit"))}
    return values | {"threshold": read_index(CheckpointConfig, Path(model)).spec.threshold}


@pytest.mark.parametrize("is_data_missing", [True, False])
def test_five_rounds_of_corrections_preserve_ood_rejection(parent_run, is_data_missing):
    original = copy_without_data(parent_run) if is_data_missing else parent_run / "model"
    ood_images = select_rejected_textures(original)
    assert len(ood_images) >= 10
    before = read_calibration(original)
    model = original
    for round_index, count in enumerate((1, 3, 9, 30, 3)):
        data = write_corrections(f"round-{round_index}", count, round_index)
        stderr = train_from(data, model, "--epochs", 1, "--out", "model", "--overwrite")
        model = Path("model")
        if is_data_missing:
            shutil.rmtree(data)
            for name, value in read_calibration(model).items():
                assert value <= before[name] if "limit" in name else value == before[name]
        assert ("only the heads are fitted" in stderr) is is_data_missing
        assert read_training_record(model).held_out == ()
        with dualview.load(model, device="cpu") as classifier:
            assert {result.label for result in classifier.predict(ood_images)} == {None}
        assert min(measure_recall(model, label) for label in ("green", "red")) >= 0.9
        assert f"new training images ({count}): top-1" in stderr and "chance level" not in stderr
        assert "blank and noise images (32): unknown" in stderr


def test_repeating_a_run_counts_no_image_twice(parent_run):
    data = write_corrections("kept", 6, seed=0)
    train_from(data, copy_without_data(parent_run), "--out", "once")
    stderr = train_from(data, "once", "--out", "twice", "--max-escalation", 0.5)
    once, twice = (load_checkpoint(Path(name)) for name in ("once", "twice"))
    torch.testing.assert_close(
        twice.distances.state_dict(), once.distances.state_dict(), atol=1e-3, rtol=1e-3
    )
    assert read_training_record("twice").figures["training_images_0"] == 18 + 3
    assert "--max-escalation is not applied" in stderr and twice.spec == once.spec


def test_an_earlier_validation_image_given_as_a_correction_is_trained_on(parent_run):
    name = read_training_record(parent_run / "model").held_out[0]
    Path("new/red").mkdir(parents=True)
    shutil.copy(parent_run / "data" / name, "new/red/corrected.png")
    splits = prepare_initial_state(
        Path("new"), TrainingConfig(), parent_run / "model", None, None
    ).splits
    assert (len(splits.train), len(splits.val)) == (37, 3)
    assert (splits.train[0].path.name, splits.train[0].label) == ("corrected.png", "red")


def test_new_class_is_trained_with_the_earlier_images(parent_run, blue_data):
    stderr = train_from(
        blue_data, parent_run / "model", "--epochs", 5, "--batch-size", 8, "--lr", 1e-3
    )
    assert "3 classes, 54 training and 6 validation" in stderr and "encoder is frozen" not in stderr
    assert load_checkpoint(Path("dv-checkpoint")).spec.labels == ("green", "red", "blue")
    assert min(measure_recall("dv-checkpoint", label) for label in tiny.COLORS) >= 0.9
    record = read_training_record("dv-checkpoint")
    assert record.earlier[0].held_out == read_training_record(parent_run / "model").held_out
    assert record.recipe["flips"] == "none"
    exported = collect_export_data(None, None, record, Path())
    assert {sample.label for sample in exported.calibration} == tiny.COLORS.keys()


def test_missing_earlier_images_freeze_the_encoder_and_preserve_old_classes(parent_run, blue_data):
    before = load_checkpoint(parent_run / "model")
    stderr = train_from(blue_data, copy_without_data(parent_run))
    assert (
        "gone does not exist" in stderr and "too few images are available for green, red" in stderr
    )
    assert "validation images (2): top-1 0.0% -> 100.0%" in stderr
    after = load_checkpoint(Path("dv-checkpoint"))
    torch.testing.assert_close(after.encoder.state_dict(), before.encoder.state_dict())
    assert after.spec.open_set
    assert min(measure_recall("dv-checkpoint", label) for label in tiny.COLORS) >= 0.8
    evaluation = run_command("eval", parent_run / "data", "--json", "--device", "cpu")
    assert json.loads(evaluation.stdout)["left_out_as_trained_on"] == 36


@pytest.mark.parametrize("version", [1, 2])
def test_older_checkpoint_versions_support_incremental_training(version, monkeypatch):
    monkeypatch.setattr(tiny, "COLORS", {"yellow": (0, 220, 220), **tiny.COLORS})
    shutil.copytree(tiny.write_shapes(Path("all"), 10) / "yellow", "new/yellow")
    train_from("new", tiny.GOLDEN / f"checkpoint-v{version}")
    assert load_checkpoint(Path("dv-checkpoint")).spec.labels == ("blue", "green", "red", "yellow")
    assert min(measure_recall("dv-checkpoint", label) for label in tiny.COLORS) >= 0.8


def test_corrected_label_takes_precedence_and_no_training_image_is_held_out(parent_run):
    held_out = read_training_record(parent_run / "model").held_out
    red_paths = [
        p for p in sorted(parent_run.glob("data/red/*")) if f"red/{p.name}" not in held_out
    ]
    Path("new/green").mkdir(parents=True)
    for path in red_paths[:3]:
        shutil.copy(path, "new/green")
    initial = prepare_initial_state(Path("new"), TrainingConfig(), parent_run / "model", None, None)
    labels = [sample.label for sample in initial.splits.train]
    assert (labels.count("green"), labels.count("red")) == (21, 15)
    assert not initial.is_encoder_frozen
    assert {f"{s.label}/{s.path.name}" for s in initial.splits.val} == set(held_out)


@pytest.mark.parametrize(("added", "expected"), [(10, (47, 4)), (40, (73, 8))])
def test_a_grown_directory_gains_validation_images_only_from_a_bulk_addition(
    parent_run, added, expected
):
    shutil.copytree(parent_run / "data", "grown")
    shutil.copytree(tiny.write_shapes(Path("more"), added, seed=5) / "red", "grown/red/more")
    shutil.copy("more/red/000.png", "grown/red/more/copy.png")
    splits = prepare_initial_state(
        Path("grown"), TrainingConfig(), parent_run / "model", 1, None
    ).splits
    assert (len(splits.train), len(splits.val)) == expected
    assert set(read_training_record(parent_run / "model").held_out) <= set(
        splits.sources[0].held_out
    )


def test_invalid_parent_checkpoints_and_options_are_rejected(parent_run, blue_data, backbone):
    def get_error_output(model, *options):
        result = run_command("train", blue_data, "--from", model, *options)
        assert result.exit_code and not Path("dv-checkpoint-run").exists()
        return result.stderr

    assert "is a bundle" in get_error_output(tiny.BUNDLE)
    assert "pass a pretrained model with --backbone" in get_error_output(backbone)
    assert "the checkpoint sets --size" in get_error_output(parent_run / "model", "--size", 96)
    assert "pass --overwrite" in get_error_output(
        parent_run / "model", "--out", parent_run / "model"
    )
    Path("new/blue").rename("new/Red")
    assert "differs only in letter case" in get_error_output(parent_run / "model")
