import shutil
from dataclasses import replace
from itertools import count
from pathlib import Path

import pytest

from dualview.formats.bundle import Bundle
from dualview_export.quantization import calibration
from dualview_export.quantization.scales import search_scales
from dualview_testing import tiny
from dualview_testing.support import run_command

pytestmark = pytest.mark.slow


def export_tiny_checkpoint(*options):
    return run_command("export", "--model", tiny.CHECKPOINT, "--no-engines", *options)


def corrupt_scales(monkeypatch, should_corrupt):
    call_indices = count()

    def search_corrupt_scales(*arguments, **options):
        scales = search_scales(*arguments, **options)
        return replace(scales, input_scale=1e-4) if should_corrupt(next(call_indices)) else scales

    monkeypatch.setattr(calibration, "search_scales", search_corrupt_scales)


def test_manifest_stores_metrics_of_both_targets(get_bundle):
    manifest = get_bundle("int8").manifest
    assert set(manifest.guard) == {"cpu", "tensorrt"} and manifest.quantized_share == 1
    for metrics in manifest.guard.values():
        assert (metrics.images, metrics.top1, metrics.changed_answers) == (30, 1, 0)
        assert metrics.box_iou > 0.9


def test_corrupt_scales_fail_and_preserve_existing_bundle(cached_tracing, shapes, monkeypatch):
    original = Bundle.open(Path(shutil.copytree(tiny.BUNDLE, "dv-bundle"))).manifest
    corrupt_scales(monkeypatch, lambda _: True)
    result = export_tiny_checkpoint("--int8", "--data", shapes)
    assert result.exit_code == 1 and "INT8 exceeds --max-drop 1" in result.stderr
    assert Bundle.open(Path("dv-bundle")).manifest == original


def test_sensitive_layer_falls_back_to_float(cached_tracing, shapes, monkeypatch):
    corrupt_scales(monkeypatch, lambda call_index: call_index in (0, 4, 8))
    assert export_tiny_checkpoint("--int8", "--data", shapes).exit_code == 0
    manifest = Bundle.open(Path("dv-bundle")).manifest
    assert manifest.float_layers[0] in [f"global:encoder.blocks.{n}.attn.qkv" for n in range(3)]
    assert 0.5 < manifest.quantized_share < 1


def test_fp32_targets_use_the_same_graphs(cached_tracing):
    assert export_tiny_checkpoint("--fp32").exit_code == 0
    bundle = Bundle.open(Path("dv-bundle"))
    assert bundle.get_graph("local", "tensorrt") == bundle.get_graph("local", "cpu")
