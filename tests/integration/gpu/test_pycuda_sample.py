import os
import runpy
import shutil
import sys
from types import SimpleNamespace

import cv2
import pytest

from dualview.diagnostics.self_test import BUNDLE
from dualview_testing import tiny
from dualview_testing.support import ROOT


def test_the_pycuda_sample(request, stream, monkeypatch, capsys):
    if "DUALVIEW_FAKE_CUDA" in os.environ:
        request.getfixturevalue("engines")
        pycuda = SimpleNamespace(
            autoprimaryctx=None,
            driver=SimpleNamespace(Stream=lambda: stream),
            gpuarray=SimpleNamespace(to_gpu_async=lambda array, stream: stream.to_device(array)),
        )
        for name in ("", ".autoprimaryctx", ".driver", ".gpuarray"):
            monkeypatch.setitem(sys.modules, f"pycuda{name}", pycuda)
    else:
        pytest.importorskip("pycuda")
    shutil.copytree(BUNDLE, "dv-bundle")
    cv2.imwrite("image.png", tiny.draw_shape("green", 0))
    monkeypatch.setattr(sys, "argv", ["pycuda_app", "image.png"])
    runpy.run_path(str(ROOT / "samples/pycuda_app.py"))
    assert capsys.readouterr().out.startswith("green ")
