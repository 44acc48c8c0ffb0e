"""The system checks of `dv-doctor`."""

from pathlib import Path

from dualview.diagnostics import system
from dualview.system import hardware


def test_jetson_problems_have_fix_commands(monkeypatch):
    Path("release").write_text("# R36 (release), REVISION: 4.3")
    monkeypatch.setattr(hardware, "JETSON_RELEASE", Path("release"))
    monkeypatch.setattr(system, "get_driver_cuda_version", lambda: (12, 6))
    command_outputs = {"nvpmodel": "NV Power Mode: 15W\n0", "dpkg-query": "6.2+b77"}
    monkeypatch.setattr(
        system, "get_command_output", lambda program, *_: command_outputs.get(program, "")
    )
    versions = {"cuda-bindings": "13.0.1", "opencv-python": "4.12"}
    monkeypatch.setattr(system, "get_package_version", versions.get)
    findings = {finding.topic: finding for finding in system.collect_findings()}
    assert findings["JetPack"].value == "6.2+b77 (Jetson Linux R36)"
    assert findings["Power mode"].value.startswith("15W")
    assert findings["cuda-bindings"].fix == "pip install '.[jetpack6]'"
    assert findings["OpenCV"].fix == "pip uninstall opencv-python"
