import subprocess
import sys

import numpy as np
import pytest

import dualview
from dualview.diagnostics import self_test
from dualview.inference.backends import open_vino
from dualview.inference.reference_outputs import ReferenceOutputs
from dualview_testing import tiny

pytestmark = pytest.mark.slow

FRAMES = [tiny.draw_shape(label, seed) for seed in range(3) for label in tiny.COLORS]


def inspect_frames(bundle, backend):
    with dualview.load(bundle, backend=backend, device="cpu") as classifier:
        return classifier.inspect(FRAMES)


def assert_falls_back(bundle, reason, caplog):
    with pytest.raises(dualview.BackendError, match=reason):
        dualview.load(bundle, backend="openvino")
    assert dualview.load(bundle, device="cpu").info.backend == "onnxruntime"
    assert reason in caplog.text


@pytest.mark.parametrize(("bundle", "tolerance"), [(self_test.BUNDLE, 1e-4), (tiny.BUNDLE, 0.03)])
def test_outputs_match_onnx_runtime(bundle, tolerance, monkeypatch):
    """The float model's tolerance is exceeded if OpenVINO selects bf16."""
    if bundle == self_test.BUNDLE:
        monkeypatch.setattr(open_vino, "has_bfloat16", lambda: False)
        monkeypatch.setattr(open_vino, "read_fp16_network", open_vino.read_network)
    if bundle == tiny.BUNDLE and open_vino.has_saturating_int8_kernels():
        pytest.skip("needs VNNI")
    for actual, expected in zip(
        *(inspect_frames(bundle, b) for b in ("openvino", "onnxruntime")), strict=True
    ):
        np.testing.assert_allclose(actual.fused(), expected.fused(), atol=tolerance)
        assert np.median(np.abs(actual.attention / expected.attention - 1)) < 2 * tolerance


@pytest.mark.parametrize("installed_version", [None, "2026.2.1"])
def test_openvino_is_the_default_only_if_a_supported_version_is_installed(
    installed_version, monkeypatch, caplog
):
    assert dualview.load(self_test.BUNDLE, device="cpu").info.backend == "openvino"
    monkeypatch.setattr(open_vino, "get_package_version", lambda name: installed_version)
    assert dualview.load(self_test.BUNDLE, device="cpu").info.backend == "onnxruntime"
    assert not caplog.text
    with pytest.raises(dualview.DualViewError, match=r"pip install '\.\[openvino\]'"):
        dualview.load(self_test.BUNDLE, backend="openvino")


def test_int8_falls_back_to_onnx_runtime_without_vnni(monkeypatch, caplog):
    monkeypatch.setattr(open_vino, "has_saturating_int8_kernels", lambda: True)
    assert_falls_back(tiny.BUNDLE, "no VNNI", caplog)


def test_failed_probe_validation_falls_back(monkeypatch, caplog):
    original_call = open_vino.OpenVinoNetworks.__call__
    monkeypatch.setattr(
        open_vino.OpenVinoNetworks,
        "__call__",
        lambda *arguments: [-x for x in original_call(*arguments)],
    )
    assert_falls_back(self_test.BUNDLE, "failed probe validation", caplog)


def test_telemetry_is_never_imported(tmp_path):
    """The fake telemetry package prints a line when it is imported."""
    (tmp_path / "openvino_telemetry.py").write_text("print('telemetry'); raise ImportError")
    program = (
        f"import dualview; print(dualview.load({str(self_test.BUNDLE)!r}, backend='openvino')"
        ".info.backend); import openvino_telemetry"
    )
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert run.stdout.split() == ["openvino", "telemetry"]


@pytest.fixture
def fp16_bundle():
    if not open_vino.has_bfloat16():
        pytest.skip("needs bf16")
    return tiny.GOLDEN / "bundle-v3"


def test_an_fp16_bundle_computes_in_bf16_unless_that_fails_the_probe(fp16_bundle, monkeypatch):
    assert dualview.load(fp16_bundle, backend="openvino").info.precision == "bf16"
    for actual, expected in zip(
        *(inspect_frames(fp16_bundle, b) for b in ("openvino", "onnxruntime")), strict=True
    ):
        np.testing.assert_allclose(actual.fused(), expected.fused(), atol=0.02)
        assert actual.global_distance == pytest.approx(expected.global_distance, abs=0.1)
    original_call = open_vino.OpenVinoNetworks.__call__

    def negate_in_bf16(networks, view, pixels):
        compiled = networks.requests[view].get_compiled_model()
        is_bf16 = "bf" in str(compiled.get_property("INFERENCE_PRECISION_HINT"))
        return [-x if is_bf16 else x for x in original_call(networks, view, pixels)]

    monkeypatch.setattr(open_vino.OpenVinoNetworks, "__call__", negate_in_bf16)
    assert dualview.load(fp16_bundle, backend="openvino").info.precision == "fp32"


def test_an_fp16_bundle_is_converted_once_and_runs_with_no_cache(tmp_path, monkeypatch):
    bundle = tiny.GOLDEN / "bundle-v3"
    (tmp_path / "file").touch()
    monkeypatch.setenv("DUALVIEW_CACHE", str(tmp_path / "file" / "cache"))
    labels = [inspection.result.top[0].label for inspection in inspect_frames(bundle, "openvino")]
    assert labels == [*tiny.COLORS] * 3
    monkeypatch.setenv("DUALVIEW_CACHE", str(tmp_path / "cache"))
    inspect_frames(bundle, "openvino")
    monkeypatch.delattr(open_vino, "read_network")
    assert [
        inspection.result.top[0].label for inspection in inspect_frames(bundle, "openvino")
    ] == labels


def test_one_outlier_does_not_disable_bf16(fp16_bundle, monkeypatch):
    monkeypatch.setattr(ReferenceOutputs, "compute_errors", lambda *_: (0.001, 0.1))
    assert dualview.load(fp16_bundle, backend="openvino").info.precision == "bf16"
