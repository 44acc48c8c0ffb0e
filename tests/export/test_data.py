import shutil
from itertools import count
from pathlib import Path

from dualview.formats.checkpoint import TrainingRecord
from dualview_export import frame_sampling
from dualview_export.data import collect_export_data
from dualview_testing import tiny
from dualview_testing.support import write_video


def test_calibration_and_validation_images_are_disjoint(shapes, tmp_path, monkeypatch):
    record = TrainingRecord(data=str(shapes), held_out=("red/003.png",), figures={}, recipe={})
    video = write_video("a.mp4", ["red"] * 500)
    monkeypatch.setattr(frame_sampling, "CAMERA_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(
        "dualview.streaming.sources.camera.read_camera",
        lambda *_: ((tiny.draw_shape("red", n), None) for n in count()),
    )
    cases = [
        (None, None, record),
        (shapes / "red", None, None),
        (video, None, None),
        (None, 0, None),
    ]
    splits = [collect_export_data(*case, tmp_path) for case in cases]
    assert [len(images.calibration) + len(images.validation) for images in splits] == [
        60,
        20,
        250,
        192,
    ]
    assert not any(set(images.calibration) & set(images.validation) for images in splits)
    assert splits[0].validation[0].path == shapes / "red/003.png"


def test_test_split_is_excluded_and_too_few_training_images_return_none(shapes, tmp_path):
    for split in ("train", "test"):
        shutil.copytree(shapes, f"d/{split}")
    shutil.copy(shapes / "red/000.png", "d/preview.png")
    images = collect_export_data(Path("d"), None, None, tmp_path)
    assert {sample.path.parts[1] for sample in images.calibration + images.validation} == {"train"}
    small_directory = str(tiny.write_shapes(Path("few"), 2))
    record = TrainingRecord(data=small_directory, held_out=(), figures={}, recipe={})
    assert collect_export_data(None, None, record, tmp_path) is None
