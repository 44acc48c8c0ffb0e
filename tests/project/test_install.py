"""Installed copies, run from outside the checkout on JetPack 6's Python, NumPy and OpenCV."""

import re
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from dualview.diagnostics.self_test import BUNDLE
from dualview_export.pipeline import export_bundle
from dualview_testing import tiny
from dualview_testing.support import ROOT, parse_json_lines, require_dependency, write_video

JETPACK6_PACKAGES = ["numpy==1.23.*", "opencv-python-headless==4.8.*"]


def get_command_output(*command):
    return subprocess.run(
        list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True
    ).stdout


@pytest.fixture(scope="module")
def jetpack6_bin(tmp_path_factory):
    python = ROOT / ".tools/python3.10/bin/python"
    require_dependency(python.exists(), "Python 3.10")
    directory = tmp_path_factory.mktemp("jetpack6")
    get_command_output(python, "-m", "venv", directory)
    get_command_output(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", directory, ROOT)
    get_command_output(
        directory / "bin/pip",
        "install",
        "--no-compile",
        *directory.glob("*.whl"),
        *JETPACK6_PACKAGES,
    )
    return directory / "bin"


def test_the_wheel_runs_a_bundle_that_this_stack_exports(jetpack6_bin, shapes):
    assert "torch" not in get_command_output(jetpack6_bin / "pip", "freeze")
    export_bundle(str(tiny.CHECKPOINT), Path("dv-bundle"), "int8", data=shapes)
    inputs = write_video("a.mp4", ["red"] * 3), shapes / "red"
    lines = parse_json_lines(
        get_command_output(
            jetpack6_bin / "dv-run", *inputs, "--json", "--threshold", 1, "--save", "o"
        )
    )
    assert [(line["label"], line["views"]) for line in lines] == [("red", 2)] * 23
    assert "100.0%" in get_command_output(
        jetpack6_bin / "dv-eval", shapes, "--report", "report.html"
    )
    assert "pass  The CPU" in get_command_output(
        jetpack6_bin / "dv-doctor", "--self-test", "--device", "cpu"
    )
    for command in (["dv-train", shapes], ["dv-export", "--out", "other"]):
        result = subprocess.run(
            [jetpack6_bin / command[0], *command[1:]], capture_output=True, text=True
        )
        assert result.returncode == 1 and "pip install '.[" in result.stderr


def test_an_install_from_git_runs(jetpack6_bin, shapes):
    require_dependency((ROOT / ".git").exists(), "a git checkout")
    get_command_output(
        jetpack6_bin / "pip", "install", "--force-reinstall", "--no-deps", f"git+{ROOT.as_uri()}"
    )
    assert ": blue " in get_command_output(
        jetpack6_bin / "dv-run", shapes / "blue/000.png", "--model", BUNDLE
    )


def test_a_bundle_runs_with_no_network_from_a_read_only_directory(shapes):
    isolate = ["unshare", "--map-root-user", "--net", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*isolate, "true"]).returncode:
        pytest.skip("needs user namespaces")
    shutil.copytree(tiny.BUNDLE, "home/dv-bundle")
    script = 'mount --bind -o ro home home && cd home && ! touch x && HOME=$PWD exec "$@"'
    dv_run = Path(sys.executable).with_name("dv-run")
    command = [*isolate, "env", "-u", "DUALVIEW_CACHE", "sh", "-c", script, "sh", dv_run]
    assert ": red " in get_command_output(*command, shapes / "red/000.png", "--device", "cpu")


@pytest.mark.parametrize(
    ("extra", "python"), [("", "3.10"), ("jetpack6", "3.10"), ("jetpack7", "3.12")]
)
def test_a_jetson_keeps_jetpacks_opencv_numpy_and_tensorrt(extra, python):
    markers = {"sys_platform": "linux", "platform_machine": "aarch64", "python_version": python}
    declared = map(Requirement, metadata.requires("dualview-edge"))
    requirements = [
        r for r in declared if not r.marker or r.marker.evaluate(markers | {"extra": extra})
    ]
    assert not [r for r in requirements if r.name.startswith(("opencv", "tensorrt", "torch"))]
    allowed = [
        v
        for v in ("1.26.4", "2.2.0")
        if all(v in r.specifier for r in requirements if r.name == "numpy")
    ]
    assert allowed == ["1.26.4"]


def test_installing_on_a_newer_python_says_what_to_do():
    Path("runtime").symlink_to(ROOT / "runtime")
    for name in ("pyproject.toml", "hatch_build.py", "README.md"):
        shutil.copy(ROOT / name, name)
    Path(".python-version").write_text(f"3.{sys.version_info.minor - 1}")
    command = [sys.executable, "-m", "pip", "install", "--dry-run", "."]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1 and "make venv" in result.stderr


def test_constraints_pin_every_development_dependency_and_name_no_index():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    assert all(re.fullmatch(r"[a-z0-9-]+==[\w.]+", line) for line in lines)
    pinned = dict(line.split("==") for line in lines)
    for requirement in map(Requirement, metadata.requires("dualview-edge")):
        if not requirement.marker or requirement.marker.evaluate({"extra": "test"}):
            assert pinned[requirement.name] in requirement.specifier
