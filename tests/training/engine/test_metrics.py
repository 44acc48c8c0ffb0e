import shutil
from pathlib import Path

from dualview_testing import tiny
from dualview_testing.support import run_command


def test_chance_level_model_is_reported_on_stderr_and_in_the_log(backbone, fast_calibration):
    for label, seed in (("a", 1), ("b", 2)):  # both labels have the same distribution
        shutil.copytree(tiny.write_shapes(Path(label), 10, seed) / "red", f"d/train/{label}")
    for label in "ab":
        shutil.copytree("a/green", f"d/val/{label}")
    options = (
        "--backbone",
        backbone,
        "--size",
        64,
        "--epochs",
        1,
        "--single-view",
        "--device",
        "cpu",
    )
    stderr = run_command("train", "d", *options).stderr
    for text in (stderr, Path("dv-checkpoint-run/train.log").read_text()):
        assert "2 classes, 20 training" in text and "epoch 1/1" in text
        assert "mean recall 50.0%" in text and "majority-class baseline 50.0%" in text
        assert "close to chance level" in text and "Low-recall classes: " in text
