import shutil
from pathlib import Path

from dualview_export.destination import check_overwrite_allowed
from dualview_testing import tiny
from dualview_testing.support import run_command


def test_default_model_does_not_replace_trained_bundle():
    shutil.copytree(tiny.BUNDLE, "dv-bundle")
    result = run_command("export")
    assert result.exit_code == 1 and "contains the bundle of a model other than" in result.stderr


def test_only_same_model_replaces_bundle_without_overwrite(cached_tracing):
    def run_export(name, *options):
        return run_command("export", "--model", name, "--fp32", *options).exit_code

    shutil.copytree(tiny.CHECKPOINT, "mine")
    shutil.copytree(tiny.GOLDEN / "checkpoint-v1", "other")
    assert run_export("mine") == 0
    original = Path("dv-bundle/manifest.json").read_bytes()
    assert run_export("other") == 1 and Path("dv-bundle/manifest.json").read_bytes() == original
    shutil.copytree("mine", "copy")
    check_overwrite_allowed("copy", Path("dv-bundle"))
    shutil.rmtree("mine")
    shutil.copytree("other", "mine")  # simulates retraining at the same path
    check_overwrite_allowed("mine", Path("dv-bundle"))
    shutil.copytree(tiny.GOLDEN / "bundle-v1", "old")
    assert run_export("copy", "--out", "old") == 1
    assert run_export("copy", "--out", "old", "--overwrite") == 0
