"""`dv-bench`."""

import json
from pathlib import Path

from dualview.diagnostics import self_test
from dualview.inference.backends.open_vino import has_bfloat16
from dualview_testing import tiny
from dualview_testing.support import run_command


def test_bench_compares_bundles(shapes):
    models = ["--model", self_test.BUNDLE, "--model", tiny.BUNDLE]
    result = run_command("bench", shapes, *models, "--device", "cpu", "--seconds", 0, "--json")
    report = json.loads(result.stdout)
    fp16_compute_precision = "bf16" if has_bfloat16() else "fp32"
    assert [model["precision"] for model in report["models"]] == [fp16_compute_precision, "int8"]
    for model in report["models"]:
        assert set(model["latency_ms"]) == {"sure", "unsure"} and len(model["stage_ms"]) == 6
        assert model["frames_per_second"]["8"] > 0 and model["peak_memory_mb"] > 20
    assert "onnxruntime" in report["system"]


def test_bench_names_a_missing_extra_in_one_line(tmp_path, monkeypatch):
    Path("torch.py").write_text("raise ModuleNotFoundError(name='torch')")
    monkeypatch.syspath_prepend(tmp_path)  # which its child process inherits
    result = run_command("bench", "--model", tiny.CHECKPOINT, "--seconds", 0)
    assert result.exit_code == 1 and result.stderr.count("\n") == 1
    assert "pip install '.[export]'" in result.stderr
