"""The data set summary that `dv-train --check` prints."""

import shutil
from pathlib import Path

from dualview_testing.support import run_command


def test_check_prints_the_summary_and_writes_nothing(shapes):
    shutil.copytree(shapes, "d")
    for path in sorted(Path("d/red").iterdir())[4:]:
        path.unlink()
    result = run_command("train", "d", "--check", "--backbone", "not_a_model")
    assert result.exit_code == 0 and list(Path().iterdir()) == [Path("d")]
    assert "     18     2  blue" in result.stderr and "      3     1  red" in result.stderr
    assert "imbalance: blue has 5 or more times the images of red" in result.stderr
    assert (
        "too few to train reliably: red" in result.stderr
        and "too few to measure recall: blue, green, red" in result.stderr
    )
