"""The `dv-export` command."""

from pathlib import Path

import click

from dualview.cli.common import Command, FiniteFloatRange, device_option, max_batch_option
from dualview.errors import import_extra
from dualview.formats.lookup import (
    DEFAULT_MODEL,
    LOCAL_BUNDLE,
    LOCAL_CHECKPOINT,
    is_bundle,
    require_torch_model,
)
from dualview_export.destination import check_overwrite_allowed
from dualview_export.engines import EngineOptions, build_engines_for_bundle


@click.command(cls=Command)
@click.option(
    "--model",
    metavar="CHECKPOINT|TIMM_NAME|BUNDLE",
    help="The model to export. For a bundle, only build its TensorRT engines. "
    "[default: ./dv-checkpoint, or an ImageNet ViT-S]",
)
@click.option("--fp16", is_flag=True, help="Export in FP16. This is the default precision.")
@click.option("--int8", is_flag=True, help="Quantise the Linear layers to INT8. Requires images.")
@click.option(
    "--fp8",
    is_flag=True,
    help="Quantise the Linear layers to FP8, for Ada, Hopper and Thor GPUs. Requires images.",
)
@click.option("--fp32", is_flag=True, help="Export in FP32, for a model that overflows FP16.")
@click.option(
    "--data",
    type=click.Path(path_type=Path),
    help="An image directory, a data set or a video, for calibration and accuracy validation. "
    "[default: the checkpoint's training data]",
)
@click.option(
    "--camera",
    type=click.IntRange(min=0),
    help="Record the images for about 40 s from the camera with this index, instead of --data.",
)
@click.option(
    "--fit-unknown",
    "ood_data",
    type=click.Path(exists=True, path_type=Path),
    metavar="DATA",
    help="Let an imported model answer unknown: fit an OOD detector and the escalation threshold "
    "to this data set, which has the model's classes. The weights and class IDs are unchanged.",
)
@click.option(
    "--out",
    "output_directory",
    type=click.Path(path_type=Path),
    help=f"The directory to write the bundle to. [default: {LOCAL_BUNDLE}]",
)
@click.option(
    "--overwrite", is_flag=True, help="Replace the bundle in --out even if it is another model's."
)
@click.option(
    "--max-drop",
    type=FiniteFloatRange(0, 100),
    default=1.0,
    help="The maximum loss of top-1 accuracy against the FP32 model, in percentage points.",
)
@click.option(
    "--engines/--no-engines",
    default=True,
    help="Build the TensorRT engines after the export, if TensorRT and a GPU are available.",
)
@device_option
@max_batch_option("1, for one camera")
def main(
    model: str | None,
    data: Path | None,
    camera: int | None,
    ood_data: Path | None,
    output_directory: Path | None,
    overwrite: bool,
    max_drop: float,
    engines: bool,
    device: str | None,
    max_batch: int | None,
    **precision_flags: bool,
) -> None:
    """Export a model as a bundle of ONNX graphs, validated against the FP32 model."""
    precisions = [name for name, is_set in precision_flags.items() if is_set]
    if len(precisions) > 1:
        raise click.UsageError("choose one of --fp16, --int8, --fp8 and --fp32")
    if data is not None and camera is not None:
        raise click.UsageError("choose one of --data and --camera")
    if model is None:
        model = LOCAL_CHECKPOINT if Path(LOCAL_CHECKPOINT).exists() else DEFAULT_MODEL
    engine_options = EngineOptions(device, max_batch or EngineOptions.max_batch)
    if is_bundle(model):
        if precisions or output_directory or ood_data or not engines or device == "cpu":
            raise click.UsageError(
                f"--model {model} is already a bundle, so only its engines can be built; "
                "omit the precision, --out, --fit-unknown, --no-engines and --device cpu"
            )
        build_engines_for_bundle(Path(model), data, camera, max_drop, engine_options)
        return
    require_torch_model(model)
    output_directory = output_directory or Path(LOCAL_BUNDLE)
    if not overwrite:
        check_overwrite_allowed(model, output_directory)
    # Imported late: building a bundle's engines must work without torch.
    import_extra("dualview_export.pipeline", "dv-export", "export").export_bundle(
        model,
        output_directory,
        *precisions,
        data=data,
        camera=camera,
        max_drop=max_drop,
        engine_options=engine_options if engines and device != "cpu" else None,
        ood_data=ood_data,
        ood_device="cpu" if device == "cpu" else None,
    )
