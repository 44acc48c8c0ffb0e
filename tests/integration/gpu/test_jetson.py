"""Jetson constraints: limited memory, a CUDA 12 driver, and offline CPU cores."""

import os
import re
import subprocess
from pathlib import Path

import pytest

import dualview
from dualview.diagnostics.self_test import BUNDLE
from dualview.errors import UnusableSourceError
from dualview_testing import tiny
from dualview_testing.support import (
    ROOT,
    build_command_line,
    parse_json_lines,
    run_command,
    wait_until,
)

FULL_HD = tiny.draw_shape("red", 0, 1920, 1080)


def read_documented_mib(case):
    row = re.search(rf"\| {case} \| (\d+) \| (\d+) \|", (ROOT / "docs/jetson.md").read_text())
    return [int(row[1]), int(row[2])]


@pytest.fixture
def get_allocated_mib(fake_driver):
    """Count this test's allocations only: those of a test that corrupts the context stay held."""
    initial = [fake_driver.fake_cuda_held_mib(pinned) for pinned in (0, 1)]
    return lambda: [fake_driver.fake_cuda_held_mib(pinned) - initial[pinned] for pinned in (0, 1)]


def test_one_camera_uses_few_graphs_and_the_documented_memory(
    engines, fake_driver, get_allocated_mib, monkeypatch
):
    snapshots = []

    def read_fake_camera(source, options):
        for _ in range(5):
            uploaded = fake_driver.fake_cuda_uploaded_kib()
            snapshots.append((fake_driver.fake_cuda_graphs(), get_allocated_mib()))
            yield FULL_HD, None
            wait_until(lambda before=uploaded: fake_driver.fake_cuda_uploaded_kib() > before + 6000)
        raise UnusableSourceError(source.name, "unplugged")

    monkeypatch.setattr("dualview.streaming.sources.camera.read_camera", read_fake_camera)
    graphs = fake_driver.fake_cuda_graphs()
    result = run_command(
        "run", "--camera", 0, "--model", BUNDLE, "--threshold", 1, "--json", "--every-frame"
    )
    assert "device cuda:0" in result.stderr and parse_json_lines(result.stdout)[0]["label"] == "red"
    assert (
        fake_driver.fake_cuda_graphs() == snapshots[0][0] == graphs + 5
    )  # 3 of them check new engines
    assert snapshots[-1][1] == read_documented_mib("One 1080p camera")


def test_a_long_predict_uses_the_documented_memory(engines, get_allocated_mib):
    with dualview.load(BUNDLE, threshold=0, max_batch=16) as gpu:
        assert {result.label for result in gpu.predict([FULL_HD] * 45)} == {"red"}
        assert get_allocated_mib() == pytest.approx(read_documented_mib("At most"), abs=1)


def test_the_kernels_load_on_a_cuda_12_driver(engines, monkeypatch):
    import torch  # noqa: F401  (it loads NVRTC 13, as it does in dv-export)

    monkeypatch.setenv("FAKE_CUDA_CUDA_VERSION", "12060")
    with dualview.load(BUNDLE, device="cuda", max_batch=1) as gpu:
        assert gpu(tiny.draw_shape("red", 0)).label == "red"


def test_the_doctor_loads_and_launches_a_kernel(engines, fake_driver, monkeypatch):
    from dualview.diagnostics import system
    from dualview_plugins import compiler

    launches = fake_driver.fake_cuda_launches()
    assert next(f for f in system.check_gpu() if f.topic == "GPU").fix is None
    assert fake_driver.fake_cuda_launches() > launches
    monkeypatch.setenv("FAKE_CUDA_CUDA_VERSION", "12060")
    monkeypatch.setattr(system, "get_package_version", lambda _: "12.9.0")
    newest = compiler.load_nvrtc(13)
    monkeypatch.setattr(compiler, "load_nvrtc", lambda _: newest)
    finding = next(f for f in system.check_gpu() if f.topic == "GPU")
    assert "INVALID_IMAGE" in finding.value and "tensorrt-cu12" in finding.fix


def test_the_tensorrt_path_needs_no_onnx_runtime(fake_driver, shapes, tmp_path):
    Path("onnxruntime.py").write_text("import os; os.abort()")
    Path("present").write_text("0-11\n")
    Path("online").write_text("0-7\n")
    environment = os.environ | {
        "PYTHONPATH": f"{tmp_path}{os.pathsep}{os.environ['PYTHONPATH']}",
        "FAKE_CUDA_ENGINES": "openvino",
        "DUALVIEW_CACHE": str(tmp_path / "cache"),
    }

    def run(*arguments):
        python, flag, launch, *rest = build_command_line(*arguments)
        offline = "import pathlib, dualview.system.hardware as h; h.CPUS = pathlib.Path(); "
        command = [python, flag, offline + launch, *rest]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    doctor = run("doctor", "--self-test")
    statuses = re.findall(r"^(pass|FAIL) ", doctor.stdout, re.M)
    assert statuses == ["FAIL", "pass", "pass", "pass"], doctor.stdout
    assert doctor.stdout.count("sudo nvpmodel") == 2
    export = run("export", "--model", BUNDLE, "--data", shapes)
    assert "engines ready" in export.stderr and "sudo nvpmodel" in export.stderr
    assert ": red " in run("run", shapes / "red/000.png", "--model", BUNDLE).stdout
    cpu_run = run("run", shapes, "--model", BUNDLE, "--backend", "onnxruntime")
    assert cpu_run.returncode == 1 and "sudo nvpmodel" in cpu_run.stderr
