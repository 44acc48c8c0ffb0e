"""The `dv-train` command."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, get_args

import click
from click.core import ParameterSource

from dualview.cli.common import Command, FiniteFloatRange, detections_option, device_option
from dualview.datasets.levels import parse_level
from dualview.errors import import_extra
from dualview.formats.lookup import LOCAL_CHECKPOINT
from dualview_training.config import (
    ARCHITECTURE_FIELDS,
    SHARED_ENCODER_FIELDS,
    Flips,
    TrainingConfig,
)
from dualview_training.presets import PRESETS, build_config

POSITIVE_INTEGER = click.IntRange(min=1)
AUGMENTATION_DEFAULT = "[default: selected by the invariance test]"


@click.command(cls=Command)
@click.argument("data", type=click.Path(path_type=Path))
@click.option(
    "--from",
    "parent_checkpoint",
    type=click.Path(exists=True, path_type=Path),
    metavar="CHECKPOINT",
    help="Continue training this checkpoint with more images, more classes or both. The "
    "checkpoint sets the architecture and the default augmentation options.",
)
@click.option(
    "--check",
    is_flag=True,
    help="Print the classes, image counts and problems of the data set, and exit without training.",
)
@click.option(
    "--level",
    type=parse_level,
    metavar="N|last",
    help="Depth of the nested directories that are the classes; 1 is the top level.",
)
@click.option(
    "--group",
    metavar="REGEX",
    help="Pattern whose capture groups identify the object in an image's path relative to DATA. "
    "All images of one object go in the same split.",
)
@detections_option("Each image is cropped to its most confident animal, or skipped if it has none.")
@click.option(
    "--preset",
    type=click.Choice(list(PRESETS)),
    help="A measured network: fast is ViT-Ti, and balanced is ViT-S. [default: balanced]",
)
@click.option(
    "--backbone",
    metavar="NAME",
    help="Pretrained ViT, DeiT or DINOv2: a timm model name, hf-hub:OWNER/NAME, or a timm or "
    "transformers model directory. [default: ViT-S, or ViT-Ti with --local-backbone]",
)
@click.option(
    "--local-backbone",
    metavar="NAME",
    help="Give the local view its own encoder, named as --backbone is. It stays frozen unless "
    "validation shows that it needs fine-tuning.",
)
@click.option(
    "--size",
    type=POSITIVE_INTEGER,
    metavar="PIXELS",
    help="Input side of the local view, or of a single-view model. Must be a multiple of "
    f"its backbone's patch size. [default: {TrainingConfig.size}, or the preset's]",
)
@click.option(
    "--global-size",
    type=POSITIVE_INTEGER,
    metavar="PIXELS",
    help="Input side of the global view: a multiple of the patch size and, with a shared "
    "encoder, at most --size. [default: 6/7 of --size if shared, else 192]",
)
@click.option(
    "--epochs",
    type=POSITIVE_INTEGER,
    metavar="N",
    help="Number of passes over the training images. "
    "[default: 8, or up to 60 for a small data set; half as many with --from]",
)
@click.option("--single-view", is_flag=True, help="Train a standard ViT, without a local view.")
@click.option(
    "--out",
    "output_directory",
    type=click.Path(path_type=Path),
    default=LOCAL_CHECKPOINT,
    help="Checkpoint directory to write. The logs and the resume state go in PATH-run.",
)
@click.option(
    "--resume", is_flag=True, help="Continue an unfinished run from its last completed epoch."
)
@click.option(
    "--overwrite", is_flag=True, help="Replace an existing checkpoint or an unfinished run."
)
@click.option(
    "--max-escalation",
    type=FiniteFloatRange(0, 1),
    metavar="FRACTION",
    help="Set the escalation threshold so that at most this fraction of the validation images "
    "use the local view. [default: the lowest threshold that preserves accuracy]",
)
@click.option(
    "--batch-size",
    type=POSITIVE_INTEGER,
    metavar="N",
    help="Images per optimiser step, summed over all processes. "
    "[default: 32, or 16 for under 1,000 training images]",
)
@click.option(
    "--lr",
    "backbone_lr",
    type=FiniteFloatRange(0, 1),
    metavar="RATE",
    help="Peak learning rate of the backbone. [default: 4e-5, or 1e-4 for crop-sensitive classes]",
)
@click.option(
    "--seed",
    type=click.IntRange(0, 2**32),
    metavar="N",
    default=TrainingConfig.seed,
    help="Random seed for the validation split, the batch order and augmentation.",
)
@click.option(
    "--flips",
    type=click.Choice(get_args(Flips)),
    help=f"Directions in which training images are randomly flipped. {AUGMENTATION_DEFAULT}",
)
@click.option(
    "--crop",
    type=FiniteFloatRange(0.05, 1),
    metavar="FRACTION",
    help="Minimum fraction of each side that a random crop keeps; 1 disables cropping. "
    f"{AUGMENTATION_DEFAULT}",
)
@click.option(
    "--camera-effects/--no-camera-effects",
    "camera",
    default=None,
    help="Augment with exposure jitter, zoom-out and degradation (blur, noise and JPEG "
    f"compression). --no-camera-effects also disables grayscale. {AUGMENTATION_DEFAULT}",
)
@click.option(
    "--rotation",
    type=FiniteFloatRange(0, 180),
    metavar="DEGREES",
    help="Rotate training images randomly by up to this angle in either direction. "
    "[default: no rotation]",
)
@click.option(
    "--filtering/--no-filtering",
    default=True,
    help="Token pruning: drop the patches with the least attention between encoder blocks.",
)
@click.option(
    "--enhancement/--no-enhancement",
    default=True,
    help="Feature enhancement: add attention-weighted patch tokens to the local view's embedding.",
)
@click.option(
    "--contrastive/--no-contrastive",
    default=True,
    help="Add a contrastive loss over the embeddings of both views.",
)
@click.option(
    "--distillation/--no-distillation",
    default=True,
    help="Add a loss that distils the local view's embedding into the global view's.",
)
@click.option(
    "--workers",
    "worker_count",
    type=click.IntRange(min=0),
    metavar="N",
    help="Number of processes that decode and augment images; 0 uses the main process. "
    "[default: 0 on a CPU; with a GPU, the usable cores minus one, up to 12]",
)
@device_option
def main(
    data: Path, output_directory: Path, check: bool, preset: str | None, **options: Any
) -> None:
    """Train a classifier on DATA and save a checkpoint.

    DATA is a directory with one subdirectory per class, a CSV file of paths and labels, a
    Roboflow, Label Studio or Kaggle export, or a data set in the CUB or NABirds layout.
    """
    if parent_checkpoint := options["parent_checkpoint"]:
        reject_options(("preset", *ARCHITECTURE_FIELDS), "with --from, the checkpoint sets {}")
    if options["single_view"]:
        if options["global_size"]:
            raise click.UsageError("--global-size cannot be used with --single-view; use --size")
        reject_options(("preset", "local_backbone"), "{} cannot be used with --single-view")
    config_fields = options.keys() & vars(TrainingConfig()).keys()
    values = {name: options.pop(name) for name in config_fields}
    config = build_config(preset, {name: values[name] for name in values if is_given(name)})
    if config.local_backbone:
        reject_options(SHARED_ENCODER_FIELDS, "{} applies only to a shared encoder")
    pipeline = import_extra("dualview_training.pipeline", "dv-train", "train")
    if check:
        reader_options = (options[name] for name in ("level", "group", "detections"))
        pipeline.check_data(data, config, parent_checkpoint, *reader_options)
    else:
        pipeline.train(data, output_directory, config, **options)


def is_given(name: str) -> bool:
    return click.get_current_context().get_parameter_source(name) is not ParameterSource.DEFAULT


def reject_options(names: Iterable[str], reason: str) -> None:
    """Raise a usage error if one of `names` is given. `reason` has a field for the option."""
    for name in filter(is_given, names):
        raise click.UsageError(f"{reason.format('--' + name.replace('_', '-'))}; omit the option")
