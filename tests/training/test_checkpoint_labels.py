"""`dv-train --from` matches the data's labels to the checkpoint's spelling."""

import shutil
from pathlib import Path

from dualview.models.checkpoints import load_checkpoint, save_checkpoint
from dualview_testing import tiny
from dualview_testing.support import run_command


def test_a_whitespace_variant_of_a_checkpoint_label_adds_no_class(shapes):
    network = load_checkpoint(tiny.CHECKPOINT)
    network.spec = network.spec.model_copy(update={"labels": ("blue", "green", "red\u00a0disc")})
    save_checkpoint(network, Path("checkpoint"))
    shutil.copytree(shapes / "red", "data/red disc")
    result = run_command("train", "data", "--from", "checkpoint", "--check")
    assert result.exit_code == 0 and "3 classes keep their ids; new: none" in result.stderr
