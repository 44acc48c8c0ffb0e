"""The `onnxruntime` backend, which runs a bundle's CPU graphs."""

import importlib
import os
import subprocess
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from dualview.arrays import Floats
from dualview.errors import BackendError, get_first_line
from dualview.formats.bundle import Bundle
from dualview.formats.spec import View
from dualview.inference.backends.base import BackendInfo, InferenceConfig
from dualview.inference.backends.host import HostBackend
from dualview.system.hardware import count_usable_cores, has_offline_cores

INTEGER_PRODUCT = Path(__file__).parents[2] / "data" / "integer-product.onnx"
NO_TELEMETRY = {"ORT_DISABLE_TELEMETRY": "1"}  # its official builds report usage by default
STARTUP_SCRIPT = "import sys, onnxruntime; onnxruntime.InferenceSession(sys.argv[1])"


def load_onnxruntime() -> Any:
    """Import ONNX Runtime on demand, with telemetry disabled. Do not import it elsewhere."""
    os.environ.update(NO_TELEMETRY)
    if has_offline_cores():
        require_onnxruntime_starts()
    return importlib.import_module("onnxruntime")


@cache
def require_onnxruntime_starts() -> None:
    """Start ONNX Runtime in a child process, and raise `BackendError` if it fails.

    Several of its releases abort the process when some CPU cores are offline.
    """
    process = subprocess.run(
        [sys.executable, "-c", STARTUP_SCRIPT, INTEGER_PRODUCT],
        env=os.environ | NO_TELEMETRY | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        cwd=INTEGER_PRODUCT.parent,  # `-c` imports from the working directory
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
    if process.returncode:
        raise BackendError(
            f"ONNX Runtime fails to start on this machine; to fix it: {get_startup_fix()}"
        )


def get_startup_fix() -> str:
    if has_offline_cores():
        return "bring every core online, on a Jetson by selecting MAXN with: sudo nvpmodel -m N"
    return "pip install --force-reinstall onnxruntime"


@cache
def has_saturating_int8_kernels() -> bool:
    """Return whether the default INT8 kernels saturate, as on x86 without VNNI.

    The non-saturating kernels are much slower, so they are used only if this test overflows.
    """
    session = open_session(INTEGER_PRODUCT, reference_mode=True)
    extreme_inputs = {"a": np.full((16, 64), 255, np.uint8), "b": np.full((64, 16), 127, np.int8)}
    return bool((session.run(None, extreme_inputs)[0] != 64 * 255 * 127).any())


def open_session(graph: Path | bytes, reference_mode: bool = False) -> Any:
    """Create an inference session on the CPU.

    `reference_mode` simulates Q/DQ nodes in floating point, and runs nodes in graph order so that
    tensors are freed early.
    """
    onnxruntime = load_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # failures arrive as exceptions
    # Idle workers of one view would otherwise spin on the cores that the other view needs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if not reference_mode and has_saturating_int8_kernels():
        options.add_session_config_entry("session.x64quantprecision", "1")
    if reference_mode:
        options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
        options.enable_cpu_mem_arena = False
        options.add_session_config_entry("session.disable_quant_qdq", "1")
    if count_usable_cores() != os.cpu_count():  # its default ignores CPU affinity and quotas
        options.intra_op_num_threads = count_usable_cores()
    try:
        return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # its errors share no base class
        raise BackendError(f"ONNX Runtime cannot load a graph: {get_first_line(error)}") from error


class OnnxNetworks:
    def __init__(self, graphs: Mapping[View, Path | bytes]) -> None:
        self.sessions = {view: open_session(graph) for view, graph in graphs.items()}

    @classmethod
    def from_bundle(cls, bundle: Bundle) -> "OnnxNetworks":
        return cls({view: bundle.get_graph(view, "cpu") for view in bundle.manifest.spec.views})

    def __call__(self, view: View, pixels: Floats) -> list[Floats]:
        outputs: list[Floats] = self.sessions[view].run(None, {"pixels": pixels})
        return outputs


def open_backend(bundle: Bundle, config: InferenceConfig) -> HostBackend:
    info = BackendInfo("onnxruntime", "cpu", bundle.cpu_precision)
    return HostBackend(OnnxNetworks.from_bundle(bundle), config, info)
