"""Out-of-distribution metrics in `dv-eval`."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest

from dualview.diagnostics.self_test import BUNDLE
from dualview_testing.support import run_command

CHECKERBOARD = np.kron(np.indices((12, 16)).sum(0) % 2 * 255, np.ones((8, 8))).astype(np.uint8)


def test_eval_counts_unknown_as_wrong_and_scores_others(shapes):
    shutil.copytree(shapes, "data")
    Path("others").mkdir()
    for path in ("data/red/checkerboard.png", "others/a.png"):
        cv2.imwrite(path, CHECKERBOARD)
    shutil.copy(shapes / "red/000.png", "others/b.png")
    arguments = "data", "--model", BUNDLE, "--others", "others", "--json"
    metrics = json.loads(run_command("eval", *arguments).stdout)
    assert (metrics["others"], metrics["others_labelled"]) == (2, 0.5)
    assert metrics["unknown_rate"] == pytest.approx(1 - metrics["top1"]) != 0
    closed = json.loads(run_command("eval", *arguments, "--closed-set").stdout)
    assert (closed["unknown_rate"], closed["others_labelled"]) == (0, 1)
