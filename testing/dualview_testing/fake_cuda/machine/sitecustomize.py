"""Installs the fake TensorRT in every Python process except pytest, which uses a fixture."""

import sys

if "pytest" not in sys.orig_argv and "onnxruntime.InferenceSession" not in " ".join(sys.orig_argv):
    from dualview_testing.fake_cuda.engines import FakeTensorRT

    FakeTensorRT().install(setattr, sys.modules.__setitem__)
