"""`dv-train --detections`: training, continued training and export see the same crops."""

from pathlib import Path

from dualview.formats.artifact import read_index
from dualview.formats.checkpoint import CheckpointConfig, TrainingRecord
from dualview_export.data import collect_training_data, list_samples
from dualview_testing import tiny
from dualview_testing.traps import BACKGROUND, write_detections, write_still
from dualview_training.augmentation.transforms import Augmentation
from dualview_training.data.incremental import prepare_incremental_data
from dualview_training.data.loader import BatchDataset
from dualview_training.data.splits import prepare_splits

BOX = 0.25, 0.25, 0.5, 0.5


def test_crops_reach_the_loader_and_are_recorded_for_later_runs(shapes):
    write_detections("md.json", {str(path): [("1", 0.9, BOX)] for path in shapes.glob("*/*")})
    splits = prepare_splits(shapes, 0, detections=Path("md.json"))
    checkpoint = read_index(CheckpointConfig, tiny.CHECKPOINT)
    dataset = BatchDataset(splits.train, checkpoint.spec, 0, Augmentation.create_identity())
    assert dataset[[(None, 0)]].shapes.tolist() == [[60, 80]]

    record = TrainingRecord(**dict(splits.sources[0]), figures={}, recipe={})
    assert {sample.crop for sample in collect_training_data(record).calibration} == {BOX}
    parent = checkpoint.model_copy(update={"training": record})
    new_data = tiny.write_shapes(Path("new"), 2, seed=5)
    merged = prepare_incremental_data(new_data, 0, None, None, parent, None).splits
    crops = {(sample.path.is_relative_to(new_data), sample.crop) for sample in merged.train}
    assert crops == {(True, None), (False, BOX)}


def test_export_crops_a_directory_without_class_subdirectories():
    write_still("photos/a.jpg", BACKGROUND)
    write_detections("md.json", {"a.jpg": [("1", 0.9, BOX)]})
    (sample,) = list_samples(Path("photos"), detections=Path("md.json"))
    assert sample.crop == BOX
