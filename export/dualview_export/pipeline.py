"""The export pipeline: trace, calibrate, convert, validate, write the bundle and build engines."""

import logging
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx

from dualview.errors import DataError, ModelError
from dualview.formats.artifact import check_destination, read_index, write_artifact
from dualview.formats.bundle import Manifest, Precision
from dualview.formats.checkpoint import WEIGHTS, CheckpointConfig
from dualview.inference.backends.onnx_runtime import OnnxNetworks
from dualview.inference.backends.pytorch.backend import TorchNetworks
from dualview.inference.reference_outputs import ReferenceOutputs
from dualview.models.checkpoints import open_network
from dualview_export.candidates import FloatModel, build_validated_bundle
from dualview_export.data import collect_export_data
from dualview_export.destination import compute_origin_hash
from dualview_export.engines import EngineOptions, build_engines_if_supported
from dualview_export.graph.tracing import trace_view
from dualview_export.quantization.calibration import Calibration
from dualview_export.validation.accuracy import AccuracyValidator, create_host_backend
from dualview_training.calibration.imported import calibrate_imported_model

log = logging.getLogger(__name__)
TRACING_TOLERANCE = 1e-5  # cosine distance between the FP32 graphs' outputs and PyTorch's


def export_bundle(
    model: str,
    output_directory: Path,
    precision: Precision = "fp16",
    *,
    data: Path | None = None,
    camera: int | None = None,
    max_drop: float = 1.0,
    engine_options: EngineOptions | None = None,
    ood_data: Path | None = None,
    ood_device: str | None = None,
) -> Manifest:
    """Export `model` as a bundle. Nothing is written unless the graphs pass every check.

    Args:
        model: A checkpoint directory, or a timm model's name or directory.
        output_directory: The bundle's directory. An existing bundle is replaced.
        precision: The precision of the TensorRT graphs. "int8" also quantises the CPU graphs.
        data: Images or a video for calibration and validation. Defaults to the checkpoint's
            training data.
        camera: The index of a camera to record images from, instead of `data`.
        max_drop: The maximum accuracy loss, in percentage points.
        engine_options: If given, TensorRT engines are built after the bundle is written.
        ood_data: A data set to fit the OOD detectors and the threshold of an imported model to.
            It is also the default for `data`.
        ood_device: The PyTorch device for that fit. None selects a GPU if one is usable.

    Returns:
        The manifest of the written bundle.

    Raises:
        DataError: There are too few images, or none for an 8-bit precision.
        ModelError: The model cannot be loaded, is too large, or overflows FP16.
        AccuracyError: The graphs or the engines lose more than `max_drop`.
    """
    check_destination(Manifest, output_directory)
    is_checkpoint = CheckpointConfig.exists_in(Path(model))
    checkpoint = read_index(CheckpointConfig, Path(model)) if is_checkpoint else None
    training = checkpoint.training if checkpoint else None
    if ood_data and checkpoint and checkpoint.spec.open_set:
        raise ModelError(f"{model} already has an OOD detector; omit --fit-unknown")
    with TemporaryDirectory() as temporary_directory:
        export_data = collect_export_data(
            data or ood_data, camera, training, Path(temporary_directory)
        )
        if precision in ("int8", "fp8") and export_data is None:
            raise DataError(
                f"--{precision} requires calibration images: pass --data with a directory, a CSV "
                "file or a video, or --camera N"
            )
        network = open_network(model)
        if ood_data:
            calibrate_imported_model(network, ood_data, ood_device)
        spec = network.spec
        log.info(
            "model %s (%s), backend torch, device cpu, exporting %s", model, spec.name, precision
        )
        graph_paths = {view: Path(temporary_directory, f"{view}.onnx") for view in spec.views}
        for view, path in graph_paths.items():
            onnx.save(trace_view(network, view), path)
        reference_outputs = ReferenceOutputs.record(TorchNetworks(network), spec)
        fp32_networks = OnnxNetworks(graph_paths)
        for view in spec.views:
            for batch_size in (1, 3):
                reference_outputs.check(fp32_networks, spec, view, batch_size, TRACING_TOLERANCE)
        validator = calibration = None
        if export_data:
            validator = AccuracyValidator.from_reference(
                create_host_backend(fp32_networks, spec, "fp32"), export_data.validation
            )
        del fp32_networks  # frees the sessions before calibration
        if export_data and (precision == "int8" or precision == "fp8"):
            log.info("calibrating on %d images", len(export_data.calibration))
            calibration = Calibration(network, export_data.calibration, precision)
        float_model = FloatModel(
            spec,
            precision,
            graph_paths,
            reference_outputs,
            calibration,
            checkpoint_sha256=checkpoint.files[WEIGHTS].sha256 if checkpoint else None,
            origin=compute_origin_hash(model, output_directory),
            seen_images=training.seen_images if training else None,
        )
        bundle = build_validated_bundle(float_model, validator, max_drop)
        contents = {role: bundle.read_file(role) for role in bundle.files}
        write_artifact(bundle.manifest, contents, output_directory)
        description: str = precision
        if calibration:
            description += f", {bundle.manifest.quantized_share:.0%} of Linear operations"
        log.info(
            "saved %s (%s), validated on the probe inputs%s",
            output_directory,
            description,
            f" and {len(validator.samples)} images" if validator else "",
        )
        # After saving: a build takes minutes, and can fail or exhaust a small board's memory.
        if engine_options:
            build_engines_if_supported(bundle, validator, max_drop, engine_options)
    return bundle.manifest
