"""Model lookup and backend selection in `dualview.load`."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import dualview
from dualview_testing import tiny


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (tiny.BUNDLE, {"backend": "torch"}, "this is a bundle"),
        (tiny.BUNDLE, {"backend": "onnxruntime", "device": "cuda"}, "does not run on cuda"),
        (tiny.BUNDLE, {"backend": "openvino", "device": "cuda"}, "does not run on cuda"),
        (tiny.BUNDLE, {"backend": "tensorrt", "device": "cuda:99"}, "CUDA|cuDevice|TensorRT"),
        (tiny.CHECKPOINT, {"backend": "onnxruntime"}, "dv-export --model"),
        (tiny.CHECKPOINT, {"device": "cuda:99"}, "cuda:99"),
    ],
)
def test_an_explicit_backend_or_device_never_falls_back(model, options, message):
    with pytest.raises(dualview.DualViewError, match=message):
        dualview.load(model, **options)


def test_the_default_is_the_local_bundle_then_the_local_checkpoint(caplog):
    shutil.copytree(tiny.CHECKPOINT, "dv-checkpoint")
    assert dualview.load(device="cpu").info.backend == "torch"
    shutil.copytree(tiny.BUNDLE, "dv-bundle")
    assert dualview.load(device="cpu").model == "dv-bundle" and "dv-export" not in caplog.text
    assert dualview.load(backend="torch", device="cpu").model == "dv-checkpoint"


def test_without_torch_a_bundle_runs_and_other_models_name_the_extra(monkeypatch):
    monkeypatch.setenv("DUALVIEW_CACHE", str(Path("cache").resolve()))
    program = f"""
import sys; sys.modules.update(torch=None, onnx=None)
import dualview
print(next(dualview.load({str(tiny.BUNDLE)!r}).stream(dualview.SAMPLE_PHOTO)).views)
for model in (None, {str(tiny.CHECKPOINT)!r}):
    try: dualview.load(model)
    except dualview.DualViewError as error: print(error)
"""
    views, default, checkpoint = subprocess.check_output(
        [sys.executable, "-c", program], text=True
    ).splitlines()
    assert views in "12" and "Copy a bundle from a workstation" in default
    assert all("pip install '.[export]'" in message for message in (default, checkpoint))


def test_a_timm_directory_of_pickled_tensors_loads():
    import torch

    model = tiny.write_timm_directory(Path("timm"))
    Path("timm/model.safetensors").unlink()
    torch.save(model.state_dict(), "timm/pytorch_model.bin")
    with dualview.load("timm", device="cpu") as classifier:
        assert classifier.labels == tuple(tiny.COLORS)
