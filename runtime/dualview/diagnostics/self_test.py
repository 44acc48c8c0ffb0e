"""An acceptance test for a machine, using a small bundle that ships with the package."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from dualview.classifier import Classifier
from dualview.errors import BackendError, DualViewError, import_extra
from dualview.formats.bundle import Bundle
from dualview.inference.backends.base import InferenceConfig
from dualview.inference.backends.onnx_runtime import OnnxNetworks
from dualview.inference.reference_outputs import build_probe_images, validate_bundle_outputs
from dualview.loading import load
from dualview.results import Result
from dualview.system.hardware import get_gpu_extra, parse_gpu_index

BUNDLE = Path(__file__).parents[1] / "data" / "self-test"
# The CPU's results are stored so that the GPU checks can run where ONNX Runtime cannot start.
EXPECTED_RESULTS_PATH = BUNDLE.with_name("self-test-results.json")
MAX_BATCH = 4
SETTINGS: dict[str, Any] = {"threshold": 1, "closed_set": True, "max_batch": MAX_BATCH}
CONFIDENCE_TOLERANCE = 0.05
MIN_AGREEMENT = 0.6  # FP16 can shift a box by one grid cell, which changes the result


def run_self_test(device: str | None) -> Iterator[tuple[str, str | None]]:
    """Yield each check's name and its error message, which is None if it passed."""
    checks: dict[str, Callable[[str | None], None]] = {
        "The CPU reproduces the reference outputs": check_cpu
    }
    if device != "cpu":
        checks["The CUDA kernels' crops match the CPU's"] = check_kernels
        checks["The TensorRT engines build and reproduce the reference outputs"] = check_engines
        checks["The GPU cascade's results match the CPU's"] = check_cascade
    with use_empty_cache():
        for name, check in checks.items():
            try:
                check(device)
            except DualViewError as error:
                yield name, str(error)
            else:
                yield name, None


@contextmanager
def use_empty_cache() -> Iterator[None]:
    """Use an empty cache directory, so that all kernels and engines are built."""
    previous_directory = os.environ.get("DUALVIEW_CACHE", "")
    with TemporaryDirectory() as directory:
        os.environ["DUALVIEW_CACHE"] = directory
        try:
            yield
        finally:
            os.environ["DUALVIEW_CACHE"] = previous_directory


def check_cpu(device: str | None) -> None:
    bundle = Bundle.open(BUNDLE)
    validate_bundle_outputs(OnnxNetworks.from_bundle(bundle), bundle, MAX_BATCH)
    with load(BUNDLE, backend="onnxruntime", **SETTINGS) as classifier:
        validate_results(classifier)


def check_kernels(device: str | None) -> None:
    import_extra("cuda.bindings", "the GPU", get_gpu_extra())
    from dualview.inference.backends.cuda.validation import check_crop
    from dualview.inference.backends.cuda.workspace import Workspace

    config = InferenceConfig(Bundle.open(BUNDLE).manifest.spec, max_batch=MAX_BATCH)
    with closing(Workspace(config, parse_gpu_index(device))) as workspace, workspace.session():
        check_crop(workspace, workspace.bind_crop)


def load_on_gpu(device: str | None) -> Classifier:
    return load(BUNDLE, backend="tensorrt", device=device, **SETTINGS)


def check_engines(device: str | None) -> None:
    load_on_gpu(device).close()


def check_cascade(device: str | None) -> None:
    """Check the GPU's results, using the engines that `check_engines` cached."""
    with load_on_gpu(device) as classifier:
        validate_results(classifier)


def classify_frames(classifier: Classifier) -> Sequence[Result]:
    """Classify the probe images, cropped so that each batch has several frame sizes."""
    images = build_probe_images(480)
    return classifier.predict([image[: 200 + 30 * n, n:] for n, image in enumerate(images)])


def validate_results(classifier: Classifier) -> None:
    pairs = zip(
        classify_frames(classifier), json.loads(EXPECTED_RESULTS_PATH.read_text()), strict=True
    )
    agreement = np.mean(
        [
            result.class_id == expected["class_id"]
            and result.box == tuple(expected["box"])
            and abs(result.confidence - expected["confidence"]) < CONFIDENCE_TOLERANCE
            for result, expected in pairs
        ]
    )
    if agreement < MIN_AGREEMENT:
        raise BackendError(
            f"{agreement:.0%} of the results match the expected results; "
            f"at least {MIN_AGREEMENT:.0%} must match"
        )
