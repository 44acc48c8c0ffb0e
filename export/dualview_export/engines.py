"""Build and validate a bundle's TensorRT engines on this machine, without importing torch."""

import logging
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from dualview.errors import BackendError, MissingExtraError
from dualview.formats.bundle import Bundle
from dualview.inference.backends.base import InferenceConfig
from dualview.inference.backends.factory import open_tensorrt
from dualview.inference.backends.onnx_runtime import open_backend
from dualview.inference.backends.tensorrt.library import find_tensorrt_package
from dualview.system.hardware import has_nvidia_gpu
from dualview_export.data import collect_export_data
from dualview_export.validation.accuracy import (
    AccuracyError,
    AccuracyValidator,
    format_accuracy_metrics,
    is_within_tolerance,
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class EngineOptions:
    """The device and batch size to build engines for. `device=None` selects one automatically."""

    device: str | None = None
    max_batch: int = 1  # suits one camera; `dv-run` builds engines for other sizes on demand


def build_engines_if_supported(
    bundle: Bundle, validator: AccuracyValidator | None, max_drop: float, options: EngineOptions
) -> None:
    """Build the engines of a newly exported bundle, if this machine can.

    The bundle may be intended for another machine, so a failed build only logs a warning.

    Raises:
        BackendError, MissingExtraError: The build fails and `options.device` is set.
        AccuracyError: The engines lose more than `max_drop` percentage points.
    """
    if options.device is None and not (has_nvidia_gpu() and find_tensorrt_package()):
        return
    try:
        build_and_validate_engines(bundle, lambda: validator, max_drop, options)
    except (BackendError, MissingExtraError) as error:
        if options.device:
            raise
        log.warning("the bundle is saved, but its engines cannot be built here: %s", error)


def build_engines_for_bundle(
    bundle_directory: Path,
    data: Path | None,
    camera: int | None,
    max_drop: float,
    options: EngineOptions,
) -> None:
    """Build the engines of an existing bundle, and validate them on `data` or `camera` if given.

    The PyTorch model is unavailable, so the bundle's CPU graphs are the accuracy reference.

    Raises:
        BackendError: The engines cannot be built, or the CPU graphs cannot run.
        AccuracyError: The engines lose more than `max_drop` percentage points.
    """
    bundle = Bundle.open(bundle_directory)
    config = InferenceConfig(bundle.manifest.spec)
    log.info("model %s (%s)", bundle_directory, config.spec.name)
    with TemporaryDirectory() as temporary_directory:
        export_data = collect_export_data(data, camera, None, Path(temporary_directory))

        def create_validator() -> AccuracyValidator | None:
            if export_data is None:
                return None
            try:
                reference_backend = open_backend(bundle, config)
            except BackendError as error:
                raise BackendError(f"the engines cannot be validated on images: {error}") from error
            with closing(reference_backend):
                return AccuracyValidator.from_reference(reference_backend, export_data.validation)

        build_and_validate_engines(bundle, create_validator, max_drop, options)


def build_and_validate_engines(
    bundle: Bundle,
    create_validator: Callable[[], AccuracyValidator | None],
    max_drop: float,
    options: EngineOptions,
) -> None:
    """Build the engines, then validate their accuracy if `create_validator` returns a validator.

    The validator is created last so that the engines are cached even if its reference cannot run.
    """
    config = InferenceConfig(bundle.manifest.spec, max_batch=options.max_batch)
    with closing(open_tensorrt(bundle, config, options.device)) as backend:
        log.info("engines ready: backend %s, device %s, %s", *vars(backend.info).values())
        if validator := create_validator():
            metrics = validator.measure_accuracy(backend)
            summary = format_accuracy_metrics(metrics)
            if not is_within_tolerance(metrics, max_drop):
                raise AccuracyError(
                    f"the engines exceed --max-drop {max_drop:g}: {summary}. "
                    "Do not run this bundle on this GPU; export it at a higher precision"
                )
            log.info("engines: %s", summary)
