"""Selects the backend for a bundle. Each backend is imported only when it is selected."""

import logging

from dualview.errors import BackendError, MissingExtraError
from dualview.formats.bundle import Bundle
from dualview.inference.backends.base import Backend, ConfigFactory, InferenceConfig
from dualview.system.hardware import has_nvidia_gpu, parse_gpu_index

log = logging.getLogger(__name__)
CPU_BACKENDS = ("openvino", "onnxruntime")
TORCH_BACKENDS = ("torch", "torch-compile")
BACKENDS = ("auto", "tensorrt", *CPU_BACKENDS, *TORCH_BACKENDS)


def open_bundle(
    bundle: Bundle, backend: str, device: str | None, config_factory: ConfigFactory
) -> Backend:
    """Open `bundle` on `backend` and `device`. Only unspecified choices fall back."""
    is_gpu_requested = device not in (None, "cpu")
    if backend in TORCH_BACKENDS:
        raise BackendError(f"{backend} runs checkpoints and timm models, and this is a bundle")
    if (backend in CPU_BACKENDS and is_gpu_requested) or (backend, device) == ("tensorrt", "cpu"):
        raise BackendError(f"{backend} does not run on {device}")
    is_gpu_required = backend == "tensorrt" or is_gpu_requested
    if is_gpu_required or (backend == "auto" and device is None and has_nvidia_gpu()):
        config = config_factory(bundle.manifest.spec, True)
        try:
            return open_tensorrt(bundle, config, device)
        except (BackendError, MissingExtraError) as error:
            if is_gpu_required:
                raise
            log.warning("running on the CPU, not the GPU: %s", error)
    return open_on_cpu(bundle, backend, config_factory(bundle.manifest.spec, False))


def open_on_cpu(bundle: Bundle, backend: str, config: InferenceConfig) -> Backend:
    from dualview.inference.backends import onnx_runtime, open_vino

    if backend == "openvino" or (backend == "auto" and open_vino.is_installed()):
        try:
            return open_vino.open_backend(bundle, config)
        except (BackendError, MissingExtraError) as error:
            if backend == "openvino":
                raise
            log.warning("running on ONNX Runtime, not OpenVINO: %s", error)
    return onnx_runtime.open_backend(bundle, config)


def open_tensorrt(bundle: Bundle, config: InferenceConfig, device: str | None) -> Backend:
    from dualview.inference.backends.tensorrt.library import load_tensorrt

    load_tensorrt()  # raises MissingExtraError, unlike the import below
    from dualview.inference.backends.tensorrt.backend import TensorRTBackend

    return TensorRTBackend(bundle, config, parse_gpu_index(device))
