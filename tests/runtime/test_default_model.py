"""Export of the default bundle, with a fake `dv-export` executable."""

import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from dualview import ModelError, default_model
from dualview.default_model import ensure_default_bundle, find_export_executable
from dualview.formats.bundle import Bundle
from dualview.formats.lookup import DEFAULT_MODEL
from dualview_testing import tiny


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DUALVIEW_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def install_fake_exporter(tmp_path, monkeypatch):
    def install(script):
        executable = tmp_path / "dv-export"
        executable.write_text(f"#!/bin/sh\n{script}\n")
        executable.chmod(0o755)
        monkeypatch.setattr(sysconfig, "get_path", lambda *_: str(tmp_path))

    return install


def test_concurrent_callers_share_one_export_that_writes_only_to_stderr(
    install_fake_exporter, capfd
):
    install_fake_exporter(f'echo "$@"; sleep 0.2; cp -r "{tiny.BUNDLE}" "$4"')
    with ThreadPoolExecutor(3) as pool:
        (directory,) = set(pool.map(lambda _: ensure_default_bundle(), range(3)))
    assert Bundle.open(directory).manifest == Bundle.open(tiny.BUNDLE).manifest
    assert capfd.readouterr() == ("", f"--model {DEFAULT_MODEL} --out {directory} --no-engines\n")


def test_failed_export_raises_model_error(install_fake_exporter):
    install_fake_exporter("exit 3")
    with pytest.raises(ModelError, match=r"Copy a bundle.*exited with status 3"):
        ensure_default_bundle()


def test_missing_module_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(ModelError, match=r"needs onnxscript.*pip install '\.\[export\]'"):
        ensure_default_bundle()


def test_missing_executable_error_names_the_extra(monkeypatch):
    monkeypatch.setattr(default_model, "EXPORT_COMMAND", "dv-absent")
    with pytest.raises(ModelError, match=r"dv-absent command.*pip install '\.\[export\]'"):
        ensure_default_bundle()


def test_executable_is_found_without_path(monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert Path(find_export_executable()).is_file()
