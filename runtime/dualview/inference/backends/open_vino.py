"""The `openvino` backend, which runs a bundle's CPU graphs faster than ONNX Runtime does."""

import logging
import os
import sys
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any, Literal

import numpy as np
from packaging.version import Version

from dualview.arrays import Floats
from dualview.errors import BackendError, MissingExtraError, get_first_line, import_extra
from dualview.formats.bundle import Bundle, get_graph_role
from dualview.formats.spec import View
from dualview.inference.backends.base import BackendInfo, InferenceConfig
from dualview.inference.backends.host import HostBackend
from dualview.inference.backends.onnx_runtime import has_saturating_int8_kernels
from dualview.inference.reference_outputs import OUTLIER_FACTOR, validate_bundle_outputs
from dualview.system.cache import load_or_build
from dualview.system.hardware import count_usable_cores, get_package_version

log = logging.getLogger(__name__)
ComputePrecision = Literal["f32", "bf16"]
TELEMETRY_MODULE = "openvino_telemetry"
# The tolerance was measured for FP16. bf16 has three fewer mantissa bits, so token pruning diverges
# on single inputs more often. The median error must still meet the tolerance.
BFLOAT16_OUTLIER_FACTOR = 5 * OUTLIER_FACTOR
MIN_VERSION = Version("2026.3")  # earlier versions run the INT8 graphs incorrectly


def is_installed() -> bool:
    """Return whether a supported version is installed. An older version is ignored."""
    return Version(get_package_version("openvino") or "0") >= MIN_VERSION


def load_openvino() -> ModuleType:
    """Import OpenVINO with its telemetry package hidden, or it reports to Google Analytics."""
    if not is_installed():
        raise MissingExtraError("this backend", f"OpenVINO {MIN_VERSION} or later", "openvino")
    telemetry_module = sys.modules.get(TELEMETRY_MODULE)
    sys.modules[TELEMETRY_MODULE] = None  # type: ignore[assignment]
    try:
        return import_extra("openvino", "this backend", "openvino")
    finally:
        del sys.modules[TELEMETRY_MODULE]
        if telemetry_module:
            sys.modules[TELEMETRY_MODULE] = telemetry_module


@cache
def get_core() -> Any:
    return load_openvino().Core()


def has_bfloat16() -> bool:
    return "BF16" in get_core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def read_network(bundle: Bundle, view: View) -> Any:
    """Read a view's graph at batch size 1: on a CPU, static shapes gain more than batching."""
    size = bundle.manifest.spec.get_input_format(view).size
    model = get_core().read_model(bundle.get_graph(view, "cpu"))
    model.reshape([1, 3, size, size])
    return model


def read_fp16_network(bundle: Bundle, view: View) -> Any:
    """Read a view's graph with FP16 weights, through a cached copy in OpenVINO's IR format.

    Reading the ONNX file would keep two FP32 copies of each weight besides the one used for
    inference.
    """
    openvino = load_openvino()

    def load(entry: bytes) -> Any:
        xml, _, weights = entry.partition(b"\0")
        return get_core().read_model(xml, weights)

    def build() -> tuple[bytes, Any]:
        with TemporaryDirectory() as directory:
            path = Path(directory, "network.xml")
            openvino.save_model(read_network(bundle, view), path, compress_to_fp16=True)
            entry = path.read_bytes() + b"\0" + path.with_suffix(".bin").read_bytes()
        return entry, load(entry)

    graph = bundle.manifest.files[get_graph_role(view, "cpu", bundle.manifest.precision)]
    try:
        return load_or_build("openvino", (graph.sha256, openvino.__version__), load, build)
    except OSError:  # the cache is optional, and a service may have no writable directory
        return read_network(bundle, view)


class OpenVinoNetworks:
    def __init__(self, bundle: Bundle, compute_precision: ComputePrecision) -> None:
        settings: dict[str, object] = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_PRECISION_HINT": compute_precision,  # Arm's default is FP16, which overflows
            "ENABLE_CPU_PINNING": False,  # decoders and the application share the cores
        }
        if count_usable_cores() != os.cpu_count():  # its default ignores a container's CPU quota
            settings["INFERENCE_NUM_THREADS"] = count_usable_cores()
        read = read_fp16_network if bundle.manifest.precision == "fp16" else read_network
        self.requests: dict[View, Any] = {}
        for view in bundle.manifest.spec.views:
            try:
                compiled = get_core().compile_model(read(bundle, view), "CPU", settings)
            except RuntimeError as error:
                raise BackendError(
                    f"OpenVINO cannot load a graph: {get_first_line(error)}"
                ) from error
            self.requests[view] = compiled.create_infer_request()

    def __call__(self, view: View, pixels: Floats) -> list[Floats]:
        infer = self.requests[view].infer
        outputs = [infer(frame, share_inputs=True).to_tuple() for frame in pixels[:, None]]
        return [np.concatenate(parts) for parts in zip(*outputs, strict=True)]


def open_backend(bundle: Bundle, config: InferenceConfig) -> HostBackend:
    """Open `bundle`. An FP16 or INT8 bundle uses bf16 arithmetic if the CPU supports it."""
    precision = bundle.manifest.precision
    if precision == "int8" and has_saturating_int8_kernels():
        raise BackendError("OpenVINO's INT8 can overflow on this processor, which has no VNNI")
    if precision in ("fp16", "int8") and has_bfloat16():
        try:
            return open_and_validate(bundle, config, "bf16")
        except BackendError as error:
            log.info("computing in FP32, not bf16: %s", error)
    return open_and_validate(bundle, config, "f32")


def open_and_validate(
    bundle: Bundle, config: InferenceConfig, compute_precision: ComputePrecision
) -> HostBackend:
    """Open `bundle` and validate it on the probe, since export validated another runtime."""
    networks = OpenVinoNetworks(bundle, compute_precision)
    is_bfloat16 = (compute_precision, bundle.cpu_precision) == ("bf16", "fp32")
    validate_bundle_outputs(
        networks, bundle, 1, BFLOAT16_OUTLIER_FACTOR if is_bfloat16 else OUTLIER_FACTOR
    )
    precision = "bf16" if is_bfloat16 else bundle.cpu_precision
    return HostBackend(networks, config, BackendInfo("openvino", "cpu", precision))
