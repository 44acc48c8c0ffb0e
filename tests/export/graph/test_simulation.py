from pathlib import Path

import pytest

from dualview_testing import tiny
from dualview_testing.support import run_command

pytestmark = pytest.mark.slow


def test_fp16_overflow_is_detected_without_data(tmp_path):
    tiny.write_timm_directory(
        tmp_path / "m", edit=lambda m: m.blocks[0].mlp.fc1.weight.mul_(5e4), depth=1
    )
    result = run_command("export", "--model", "m")
    assert result.exit_code == 1 and "overflows FP16: encoder.blocks.0.mlp" in result.stderr
    assert not Path("dv-bundle").exists()
