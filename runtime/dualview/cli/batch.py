"""The `dv-batch` command: resumable classification of directories of stills and clips."""

import os
import sys
from functools import partial
from pathlib import Path
from typing import Any

import click

from dualview.batch.job import Executor, run_job
from dualview.batch.output import OUTPUT_SUFFIXES
from dualview.batch.ray_executor import LOCAL_ADDRESS, run_tasks_on_ray
from dualview.batch.records import JobConfig
from dualview.batch.worker import read_model_digest, run_tasks_locally
from dualview.cli.common import (
    Command,
    FiniteFloatRange,
    detections_option,
    max_batch_option,
    model_options,
)
from dualview.datasets.detections import read_detector_info
from dualview.default_model import resolve_default_model
from dualview.formats.labels import read_class_names
from dualview.formats.lookup import is_bundle, require_torch_model

DEFAULT_SEQUENCE_GAP_SECONDS = 60
SECONDS_PER_DAY = 86_400


@click.command(cls=Command)
@click.argument(
    "directories",
    metavar="DIRECTORY...",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    nargs=-1,
    required=True,
)
@click.option(
    "--out",
    "output_path",
    type=click.Path(dir_okay=False, path_type=Path),
    required=True,
    help="The results, as .csv, .parquet or MegaDetector's .json. The job's state is kept beside "
    "it, with the suffix .dv-batch.",
)
@detections_option("Its animal boxes are classified, instead of the regions that dv-batch locates.")
@click.option(
    "--sequence-gap",
    "sequence_gap_seconds",
    type=FiniteFloatRange(0, SECONDS_PER_DAY),
    default=DEFAULT_SEQUENCE_GAP_SECONDS,
    metavar="SECONDS",
    help="Stills of one directory that are less than this apart get one label. 0 labels each "
    "still separately.",
)
@click.option(
    "--background/--no-background",
    default=True,
    help="Locate animals and recognise empty stills by comparison with the site's other stills.",
)
@model_options
@click.option("--min-confidence", type=FiniteFloatRange(0, 1), default=0.0, help="As for dv-run.")
@click.option(
    "--classes", type=click.Path(exists=True, dir_okay=False, path_type=Path), help="As for dv-run."
)
@max_batch_option("32 on a GPU, 4 on a CPU")
@click.option(
    "--ray",
    "ray_address",
    is_flag=False,
    flag_value=LOCAL_ADDRESS,
    metavar="[ADDRESS]",
    help="Run on the Ray cluster at ADDRESS (HOST:PORT or auto), or on a new one on this machine.",
)
@click.option(
    "--worker-cores",
    "worker_core_count",
    type=click.IntRange(min=1),
    metavar="N",
    help="With --ray, the number of cores for each classifier. [default: 1, or a GPU's share of "
    "its node]",
)
@click.option(
    "--overwrite",
    is_flag=True,
    help="Replace an output that this job did not write, and discard stored results that are "
    "from other settings or other files.",
)
def main(
    directories: tuple[Path, ...],
    output_path: Path,
    detections: Path | None,
    sequence_gap_seconds: float,
    background: bool,
    model: str | None,
    classes: Path | None,
    ray_address: str | None,
    worker_core_count: int | None,
    overwrite: bool,
    **load_options: Any,
) -> None:
    """Classify every image and video below each DIRECTORY, such as a camera trap's.

    Repeat the command to resume it, or to add new and changed files.

    The exit status is 0 on success, 1 if a file or the job failed, and 2 for a usage error.
    """
    if output_path.suffix.lower() not in OUTPUT_SUFFIXES:
        message = f"{output_path} must end in one of {', '.join(OUTPUT_SUFFIXES)}"
        raise click.BadParameter(message, param_hint="--out")
    if detections and detections.resolve() == output_path.resolve():
        raise click.UsageError("--detections and --out must be different files")
    executor = select_executor(ray_address, worker_core_count, load_options["device"])
    model = model or resolve_default_model(load_options["backend"])
    if not is_bundle(model):
        require_torch_model(model)  # before the scan, which can take minutes
    model = os.path.abspath(model) if os.path.exists(model) else model
    absolute_directories = [Path(os.path.abspath(directory)) for directory in directories]
    config = JobConfig(
        root=Path(os.path.commonpath(absolute_directories)),
        model=model,
        model_digest=read_model_digest(model),
        load_options=load_options | {"classes": classes and sorted(read_class_names(classes))},
        sequence_gap_seconds=sequence_gap_seconds,
        uses_background=background and not detections,
        detector=read_detector_info(detections) if detections else None,
    )
    failed_count = run_job(
        config,
        absolute_directories,
        output_path,
        executor,
        detections=detections,
        overwrite=overwrite,
    )
    sys.exit(1 if failed_count else 0)


def select_executor(
    ray_address: str | None, core_count: int | None, device: str | None
) -> Executor:
    if ray_address is None:
        if core_count:
            raise click.UsageError("--worker-cores needs --ray")
        return run_tasks_locally
    if device and ":" in device:
        raise click.UsageError(f"Ray assigns the GPUs; use --device cuda instead of {device}")
    return partial(run_tasks_on_ray, address=ray_address, core_count=core_count)
