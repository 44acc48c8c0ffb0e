"""Compare outputs on the probe inputs, and derive the tolerance that engines must meet.

Every error and tolerance in this module is a cosine distance, 1 - cosine similarity.
"""

import numpy as np

from dualview.arrays import Floats
from dualview.formats.bundle import Precision
from dualview.formats.spec import ModelSpec, View
from dualview.inference.backends.host import RunNetwork
from dualview.inference.reference_outputs import OUTLIER_FACTOR, ReferenceOutputs
from dualview_export.validation.accuracy import AccuracyError

# These allow for differences between an engine and the CPU simulation that cannot be simulated.
MIN_TOLERANCE: dict[Precision, float] = {"fp32": 1e-3, "fp16": 5e-3, "int8": 0.03, "fp8": 0.03}
# The probe inputs differ from the calibration data, so a correct 8-bit graph has a large error.
MAX_COSINE_DISTANCE: dict[Precision, float] = {"fp16": 5e-3, "int8": 0.3, "fp8": 0.3}
TOLERANCE_SAFETY_FACTOR = 3
INPUT_NOISE_STD = 2e-3  # in normalised pixel values: a few FP16 rounding steps


def validate_output_similarity(
    networks: RunNetwork, reference: ReferenceOutputs, spec: ModelSpec, precision: Precision
) -> None:
    """Raise `AccuracyError` if a view's median error exceeds `MAX_COSINE_DISTANCE`."""
    for view in spec.views:
        median_error, _ = reference.compute_errors(networks, spec, view, 1)
        if median_error > MAX_COSINE_DISTANCE[precision]:
            raise AccuracyError(
                f"the {view} graph's cosine distance on the probe inputs is {median_error:.2g}, "
                f"and the maximum is {MAX_COSINE_DISTANCE[precision]:g}"
            )


def build_engine_reference(
    simulation: RunNetwork, fp32_reference: ReferenceOutputs, spec: ModelSpec, precision: Precision
) -> tuple[ReferenceOutputs, dict[View, float]]:
    """Return the outputs that a TensorRT engine must reproduce, and each view's tolerance.

    For an 8-bit precision the outputs are the simulation's. A correct engine differs from the
    simulation only in rounding. Input noise randomises every rounding and every near tie in token
    pruning, so the error that it causes estimates that difference.
    """
    reference = fp32_reference if precision == "fp16" else ReferenceOutputs.record(simulation, spec)
    rng = np.random.default_rng(0)
    tolerances = {}

    def run_with_noise(view: View, pixels: Floats) -> list[Floats]:
        noise = INPUT_NOISE_STD * rng.standard_normal(pixels.shape, np.float32)
        return simulation(view, pixels + noise)

    for view in spec.views:
        median_error, max_error = reference.compute_errors(run_with_noise, spec, view, 1)
        error = max(median_error, max_error / OUTLIER_FACTOR)
        tolerances[view] = max(MIN_TOLERANCE[precision], TOLERANCE_SAFETY_FACTOR * error)
    return reference, tolerances
