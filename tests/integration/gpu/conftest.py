"""These tests run on a GPU (`make gpu-report`) or on `dualview_testing.fake_cuda`."""

import ctypes
import os
import sys
from functools import partial
from importlib.util import find_spec

import pytest

from dualview.diagnostics.self_test import BUNDLE
from dualview.inference.backends.tensorrt.library import find_tensorrt_package
from dualview_plugins.device import Device
from dualview_plugins.launcher import Kernels
from dualview_testing import tiny

FAKE_DRIVER = os.environ.get("DUALVIEW_FAKE_CUDA")


@pytest.fixture
def device():
    cuda_device = Device()
    with cuda_device.activate():
        yield cuda_device
    cuda_device.close()


@pytest.fixture
def stream(device):
    return device.create_stream()


@pytest.fixture
def kernels(device):
    return Kernels(device)


@pytest.fixture
def fake_driver():
    if not FAKE_DRIVER:
        pytest.skip("needs the fake driver's counters and fault injection")
    library = ctypes.CDLL(FAKE_DRIVER)
    yield library
    library.fake_cuda_fail_with(0)
    library.fake_cuda_reverse_threads(0)
    library.fake_cuda_on_capture(None)


@pytest.fixture
def plugin_module(monkeypatch):
    if not find_spec("tensorrt"):  # for this test alone: the lean runtime has no builder
        monkeypatch.setitem(sys.modules, "tensorrt", pytest.importorskip("tensorrt_lean"))
    from dualview_plugins import crop_plugin

    return crop_plugin


@pytest.fixture
def engines(fake_driver, monkeypatch, tmp_path):
    from dualview_testing.fake_cuda.engines import FakeTensorRT

    monkeypatch.setenv("DUALVIEW_CACHE", str(tmp_path / "cache"))
    library = FakeTensorRT()
    library.install(monkeypatch.setattr, partial(monkeypatch.setitem, sys.modules))
    return library


@pytest.fixture(params=["tensorrt"] if FAKE_DRIVER else ["torch", "tensorrt"])
def model(request):
    """The arguments of `dualview.load` for each GPU backend that can run here."""
    if request.param == "torch":
        if FAKE_DRIVER:
            from dualview_testing.fake_cuda.pytorch import FakeTorch

            FakeTorch(request.getfixturevalue("monkeypatch"))
        elif not pytest.importorskip("torch").cuda.is_available():
            pytest.skip("this PyTorch has no GPU")
        return {"model": tiny.CHECKPOINT, "backend": "torch"}
    if FAKE_DRIVER:
        request.getfixturevalue("engines")
    elif not find_tensorrt_package():
        pytest.skip("TensorRT is not installed")
    return {"model": BUNDLE, "backend": "tensorrt"}


@pytest.fixture(autouse=True)
def check_tensorrt_module_is_restored():
    """Fail if an earlier test left the lean runtime, which has no builder, as `tensorrt`."""
    name = getattr(sys.modules.get("tensorrt"), "__name__", "tensorrt")
    assert name == "tensorrt"
