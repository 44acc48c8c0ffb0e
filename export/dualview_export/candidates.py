"""Convert FP32 graphs into candidate bundles, and select the first that passes validation."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

import onnx

from dualview.formats.artifact import describe_files
from dualview.formats.bundle import (
    PROBE,
    AccuracyMetrics,
    Bundle,
    Manifest,
    Precision,
    Target,
    get_graph_role,
)
from dualview.formats.fingerprints import SeenImages
from dualview.formats.spec import ModelSpec, View
from dualview.inference.backends.onnx_runtime import OnnxNetworks
from dualview.inference.reference_outputs import ReferenceOutputs
from dualview_export.graph.fp16 import convert_to_fp16
from dualview_export.graph.simulation import SimulatedNetworks
from dualview_export.quantization.calibration import Calibration, LayerKey
from dualview_export.quantization.qdq import quantize_graph
from dualview_export.validation.accuracy import (
    AccuracyError,
    AccuracyValidator,
    create_host_backend,
    format_accuracy_metrics,
    is_within_tolerance,
)
from dualview_export.validation.tolerance import (
    MIN_TOLERANCE,
    build_engine_reference,
    validate_output_similarity,
)

log = logging.getLogger(__name__)
# For each retry, the maximum fraction of the Linear layers' multiplications left unquantised.
FLOAT_FALLBACK_FRACTIONS = (0.04, 0.1, 0.25, 0.5)


@dataclass(frozen=True)
class FloatModel:
    """The traced FP32 model, and the metadata that every candidate bundle shares.

    Attributes:
        precision: The precision to convert to.
        graph_paths: The FP32 graph of each view. Converted graphs are written to the same
            directory.
        reference_outputs: PyTorch's outputs on the probe inputs.
        calibration: The quantisation scales, or None if `precision` is FP16 or FP32.
        origin: The hash from `compute_origin_hash`.
    """

    spec: ModelSpec
    precision: Precision
    graph_paths: Mapping[View, Path]
    reference_outputs: ReferenceOutputs
    calibration: Calibration | None
    checkpoint_sha256: str | None
    origin: str
    seen_images: SeenImages | None


def build_validated_bundle(
    float_model: FloatModel, validator: AccuracyValidator | None, max_drop: float
) -> Bundle:
    """Return the candidate with the fewest unquantised layers that passes validation.

    Args:
        float_model: The model to convert.
        validator: Measures accuracy on real images. If None, only the probe inputs are checked.
        max_drop: The maximum accuracy loss, in percentage points.

    Raises:
        AccuracyError: No candidate passes.
        ModelError: A graph overflows FP16.
    """
    for float_layers in generate_float_layer_sets(float_model.calibration):
        try:
            return build_candidate(float_model, float_layers, validator, max_drop)
        except AccuracyError as error:
            last_error = error
            log.info("validation failed: %s", error)
    remedy = (
        "--fp32" if float_model.precision == "fp16" else "--fp16, or more representative --data"
    )
    raise AccuracyError(
        f"{float_model.precision.upper()} exceeds --max-drop {max_drop:g}: {last_error}. "
        f"Nothing was written; try {remedy}"
    )


def generate_float_layer_sets(calibration: Calibration | None) -> Iterator[list[LayerKey]]:
    """Yield growing lists of layers to leave unquantised, starting with the empty list."""
    yield []
    if calibration is None:
        return
    ranked_layers = calibration.rank_layers_by_sensitivity()
    cumulative_fractions = list(
        accumulate(calibration.compute_multiplication_fraction([layer]) for layer in ranked_layers)
    )
    previous_count = 0
    for max_fraction in FLOAT_FALLBACK_FRACTIONS:
        layer_count = sum(fraction <= max_fraction for fraction in cumulative_fractions)
        if layer_count > previous_count:
            previous_count = layer_count
            log.info("retrying with the %d most sensitive layers in FP16", layer_count)
            yield ranked_layers[:layer_count]


def build_candidate(
    float_model: FloatModel,
    float_layers: list[LayerKey],
    validator: AccuracyValidator | None,
    max_drop: float,
) -> Bundle:
    """Convert and validate the graphs of every target, leaving `float_layers` unquantised.

    Raises:
        AccuracyError: A target's graphs fail validation.
    """
    spec = float_model.spec
    precision = float_model.precision
    calibration = float_model.calibration
    paths_by_role: dict[str, Path] = {}
    metrics: dict[Target, AccuracyMetrics] = {}
    engine_reference = float_model.reference_outputs
    tolerances = dict.fromkeys(spec.views, MIN_TOLERANCE[precision])
    targets: tuple[Target, ...] = ("cpu",) if precision == "fp32" else ("cpu", "tensorrt")
    for target in targets:
        graph_paths = {
            view: convert_graph(float_model, view, target, float_layers) for view in spec.views
        }
        for view, path in graph_paths.items():
            paths_by_role[get_graph_role(view, target, precision)] = path
        if target == "cpu" and precision != "int8":
            continue  # these graphs are the unmodified FP32 model
        networks = OnnxNetworks(graph_paths) if target == "cpu" else SimulatedNetworks(graph_paths)
        validate_output_similarity(networks, float_model.reference_outputs, spec, precision)
        if target == "tensorrt":
            engine_reference, tolerances = build_engine_reference(
                networks, float_model.reference_outputs, spec, precision
            )
        if validator:
            title = f"{precision} for {target}"
            metrics[target] = validator.measure_accuracy(create_host_backend(networks, spec, title))
            summary = f"{title}: {format_accuracy_metrics(metrics[target])}"
            if not is_within_tolerance(metrics[target], max_drop):
                raise AccuracyError(summary)
            log.info("%s", summary)
        del networks  # frees the sessions before the next target's are loaded
    contents = {role: path.read_bytes() for role, path in paths_by_role.items()}
    contents[PROBE] = engine_reference.to_bytes()
    manifest = Manifest(
        files=describe_files(contents),
        precision=precision,
        probe_tolerance=tolerances,
        guard=metrics,
        quantized_share=(
            1 - calibration.compute_multiplication_fraction(float_layers) if calibration else 0
        ),
        float_layers=tuple(f"{view}:{name}" for view, name in float_layers),
        checkpoint_sha256=float_model.checkpoint_sha256,
        origin=float_model.origin,
        seen_images=float_model.seen_images,
        spec=spec,
    )
    return Bundle(manifest, contents)


def convert_graph(
    float_model: FloatModel, view: View, target: Target, float_layers: list[LayerKey]
) -> Path:
    """Convert one view's FP32 graph for `target`, and return the path of the result."""
    model = onnx.load(float_model.graph_paths[view])
    output_path = float_model.graph_paths[view].with_suffix(f".{target}.onnx")
    if float_model.calibration and (target == "tensorrt" or float_model.precision == "int8"):
        scales_by_layer = {
            name: scales
            for (layer_view, name), scales in float_model.calibration.scales.items()
            if layer_view == view and (view, name) not in float_layers
        }
        model = quantize_graph(model, scales_by_layer, target)
    if target == "tensorrt":
        model = convert_to_fp16(model)
    onnx.save(model, output_path)
    return output_path
