"""`--version` of every command."""

import os
import subprocess

import pytest

from dualview.system.version import VERSION
from dualview_testing.support import ROOT, build_command_line

PACKAGE_DIRECTORIES = ("runtime", "training", "export", "trt_plugins")
HIDE_TORCH_AND_METADATA = """
import sys
from importlib import metadata

def find_distribution(name, original=metadata.Distribution.from_name):
    if name.startswith("dualview"):
        raise metadata.PackageNotFoundError(name)
    return original(name)

metadata.Distribution.from_name = find_distribution
sys.modules["torch"] = None
"""


@pytest.mark.parametrize("name", ["bench", "doctor", "eval", "export", "run", "train"])
def test_version_needs_neither_torch_nor_package_metadata(name, monkeypatch):
    paths = [str(ROOT / directory) for directory in PACKAGE_DIRECTORIES]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(paths))
    command = build_command_line(name, "--version")
    command[2] = HIDE_TORCH_AND_METADATA + command[2]
    assert subprocess.check_output(command, text=True) == f"dualview {VERSION}\n"
