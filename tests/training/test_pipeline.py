import json
import shutil
from pathlib import Path

import pytest

from dualview_testing.support import (
    parse_json_lines,
    run_command,
)
from dualview_testing.training import build_training_options

pytestmark = pytest.mark.usefixtures("fast_calibration")


@pytest.fixture
def options(backbone):
    return build_training_options(backbone)


@pytest.mark.slow
@pytest.mark.parametrize("view_options", [[], ["--single-view"]])
def test_train_export_run_and_eval_chain_with_default_paths(shapes, options, view_options):
    assert run_command("train", shapes, *options, *view_options, "--epochs", 10).exit_code == 0
    assert list(Path("dv-checkpoint-run").glob("events.out.tfevents*"))
    exported = run_command("export", "--no-engines", *(["--int8"] if view_options else []))
    assert exported.exit_code == 0 and "top-1" in exported.stderr
    run = run_command(
        "run", shapes / "green/001.png", "--json", "--threshold", 1, "--device", "cpu"
    )
    assert [(r["label"], r["views"]) for r in parse_json_lines(run.stdout)] == [
        ("green", 2 - len(view_options))
    ]
    # A processor without VNNI gets a warning about the INT8 backend, whatever the model.
    warnings = [
        line for line in run.stderr.splitlines() if "warning" in line and "VNNI" not in line
    ]
    assert "model dv-bundle" in run.stderr and not warnings
    metrics = json.loads(run_command("eval", shapes, "--json").stdout)
    assert (metrics["images"], metrics["top1"]) == (6, 1)  # the validation images
    assert run_command("train", shapes, *options, "--epochs", 1, "--overwrite").exit_code == 0
    assert "run dv-export" in run_command("run", shapes / "red/001.png").stderr


def test_invalid_data_and_output_directories_are_rejected(shapes, options):
    shutil.copytree(shapes / "red", "one/red")
    assert "needs 2 or more" in run_command("train", "one", *options).stderr
    assert (
        "is not a dualview checkpoint"
        in run_command("train", shapes, *options, "--out", "one", "--overwrite").stderr
    )
    assert run_command("train", "gone").exit_code == 1
