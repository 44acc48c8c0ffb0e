"""Imports TensorRT or TensorRT for RTX, and configures Polygraphy to use the same package."""

import importlib
import logging
import os
import re
from functools import cache
from importlib.util import find_spec
from typing import Any

from dualview.errors import BackendError, MissingExtraError, get_first_line, import_extra
from dualview.system.hardware import get_gpu_extra

log = logging.getLogger(__name__)
MIN_VERSION = (10, 3)


class LogForwarder(logging.Handler):
    """Passes TensorRT's warnings and errors, which Polygraphy logs, to this package's logger."""

    def emit(self, record: logging.LogRecord) -> None:
        message = re.sub(r"^\[[WE!]\] ", "", record.getMessage())  # Polygraphy's severity prefix
        log.warning("TensorRT: %s", message)


def find_tensorrt_package() -> str | None:
    return next((name for name in ("tensorrt", "tensorrt_rtx") if find_spec(name)), None)


@cache
def load_tensorrt() -> Any:
    name = find_tensorrt_package()
    if name is None:
        raise MissingExtraError("the tensorrt backend", "TensorRT", get_gpu_extra())
    os.environ["POLYGRAPHY_USE_TENSORRT_RTX"] = "1" if name == "tensorrt_rtx" else "0"
    import_extra("cuda.bindings", "the tensorrt backend", get_gpu_extra())
    logger = import_extra("polygraphy.logger", "the tensorrt backend", get_gpu_extra()).G_LOGGER
    logger.module_severity = logger.WARNING
    logger.use_python_logging_system = True  # by default it logs to stdout, among the results
    logger.colors = False
    logger.python_logger.handlers = [LogForwarder()]
    logger.python_logger.propagate = False
    try:
        trt: Any = importlib.import_module(name)
    except (ImportError, OSError) as error:
        raise BackendError(f"{name} cannot be imported: {get_first_line(error)}") from error
    if not is_rtx(trt) and tuple(map(int, trt.__version__.split(".")[:2])) < MIN_VERSION:
        raise BackendError(f"TensorRT is {trt.__version__}; it must be 10.3 or later")
    return trt


def is_rtx(trt: Any) -> bool:
    return bool(trt.__name__ == "tensorrt_rtx")


def require_support(trt: Any, capability: tuple[int, int]) -> None:
    """Raise `BackendError` on GPUs that TensorRT for RTX lacks: Jetsons and most server GPUs."""
    major, minor = capability
    if is_rtx(trt) and not hasattr(trt.ComputeCapability, f"SM{major}{minor}"):
        raise BackendError(
            f"TensorRT for RTX does not run on compute capability {major}.{minor}. "
            f"In the dualview checkout, run: pip install '.[{get_gpu_extra()}]'"
        )
