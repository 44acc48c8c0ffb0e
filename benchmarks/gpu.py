"""Compare the speed of a dual-view model and single-view baselines on a GPU.

`python -m benchmarks.gpu DATA CHECKPOINT` is a short version that trains nothing.

Each model runs in its own process: a baseline's `torch.compile` frees the cuBLAS workspace that
dualview's CUDA graphs still reference.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import fmean
from typing import Any, TypeVar

import click
import numpy as np
import torch

import dualview
from benchmarks.ablations import evaluate_over_seeds
from benchmarks.baselines import create_gpu_predictor
from benchmarks.measurement import Measurement
from benchmarks.speedup import publish_speedups, select_baseline
from benchmarks.tables import format_status, format_table, publish_table
from benchmarks.workspace import BACKBONES, Workspace
from dualview.arrays import Pixels
from dualview.formats.lookup import is_bundle
from dualview.imaging.resample import resize
from dualview.inference.backends.factory import TORCH_BACKENDS
from dualview.inference.backends.tensorrt.library import find_tensorrt_package
from dualview.inference.profiling import time_repeatedly
from dualview.models.checkpoints import load_checkpoint, save_checkpoint
from dualview_training.config import TrainingConfig
from dualview_training.network_factory import create_classifier

Predictor = Callable[[Sequence[Pixels]], object]
PredictorFactory = Callable[[int], Predictor]  # takes the batch size
Value = TypeVar("Value")
TARGET_SPEEDUP = 3
BASELINE_SIZES = 160, 224, 288, 448
THROUGHPUT_IMAGE_COUNT = 1024
LATENCY_FRAME_COUNT = 64
LATENCY_HEADER = ["Metric", "ms", "Target, ms", "Status"]


def run_in_subprocess(function: Callable[..., Value], *arguments: object) -> Value:
    context = get_context("forkserver")  # the server imports torch once, and never initialises CUDA
    context.set_forkserver_preload(["benchmarks.gpu"])
    with ProcessPoolExecutor(1, context) as executor:
        return executor.submit(function, *arguments).result()


def load_dualview_predictor(model: Path, backend: str, batch_size: int) -> Predictor:
    return dualview.load(model, backend=backend, device="cuda", max_batch=batch_size).predict


def load_timm_predictor(checkpoint: Path, batch_size: int) -> Predictor:
    return create_gpu_predictor(load_checkpoint(checkpoint), batch_size)


def find_runtimes(workspace: Workspace, checkpoint: Path) -> dict[str, PredictorFactory]:
    """Return a factory for each runtime that can run `checkpoint` on this machine's GPU.

    Raises:
        click.ClickException: There is no such runtime.
    """
    factories: dict[str, PredictorFactory] = {}
    if torch.cuda.is_available():
        if load_checkpoint(checkpoint).spec.dual_view:
            for backend in TORCH_BACKENDS:
                factories[backend] = partial(load_dualview_predictor, checkpoint, backend)
        else:
            factories["timm with torch.compile"] = partial(load_timm_predictor, checkpoint)
    if find_tensorrt_package():
        bundle = workspace.ensure_bundle(checkpoint, "fp16")
        factories["tensorrt"] = partial(load_dualview_predictor, bundle, "tensorrt")
    if not factories:
        raise click.ClickException("neither PyTorch nor TensorRT can use a GPU on this machine")
    return factories


def read_1080p_frames(workspace: Workspace) -> list[Pixels]:
    return [resize(image, 1920, 1080) for image in workspace.read_images(LATENCY_FRAME_COUNT)]


def measure_batched_ms(
    workspace: Workspace, factory: PredictorFactory, batch_size: int, seconds: float
) -> float:
    """Return the mean time per image at `batch_size`, timed for at least `seconds`."""
    images = workspace.read_images(THROUGHPUT_IMAGE_COUNT)
    durations = time_repeatedly(partial(factory(batch_size), images), seconds)
    return 1000 * fmean(durations) / len(images)


def measure_latency_ms(workspace: Workspace, factory: PredictorFactory, seconds: float) -> float:
    """Return the mean time per 1080p frame at batch size 1, timed for at least `seconds`."""
    frames = read_1080p_frames(workspace)
    predict = factory(1)
    durations = time_repeatedly(lambda: [predict([frame]) for frame in frames], seconds)
    return 1000 * fmean(durations) / len(frames)


def profile_pinned_frame(workspace: Workspace, model: Path, seconds: float) -> dict[str, Any]:
    """Return `Classifier.profile` for a 1080p frame in pinned memory, and the device's name."""
    from dualview_plugins.device import Device

    frame = read_1080p_frames(workspace)[0]
    backend = "tensorrt" if is_bundle(str(model)) else "torch-compile"
    with (
        dualview.load(model, backend=backend, device="cuda", max_batch=1) as classifier,
        closing(Device()) as device,
    ):
        with device.activate():
            pinned_frame = device.allocate_pinned(frame.shape, np.uint8)
        pinned_frame[:] = frame
        profile = classifier.profile([pinned_frame], seconds=seconds)
        return {"device": classifier.info.device, **profile}


def build_latency_rows(
    workspace: Workspace, dual_checkpoint: Path, baseline_checkpoint: Path, seconds: float
) -> tuple[list[list[str]], str]:
    """Return the rows of the latency table, and the GPU's name."""

    def measure_min_latency_ms(checkpoint: Path) -> float:
        return min(
            run_in_subprocess(measure_latency_ms, workspace, factory, seconds)
            for factory in find_runtimes(workspace, checkpoint).values()
        )

    model = dual_checkpoint
    if find_tensorrt_package():
        model = workspace.ensure_bundle(dual_checkpoint, "fp16")
    profile = run_in_subprocess(profile_pinned_frame, workspace, model, seconds)
    stage_ms = profile["stage_ms"]
    overhead_ms = profile["latency_ms"]["sure"]["p50"] - stage_ms["global network"]
    metrics = (
        (
            "Mean latency at 1080p; the target is the baseline's",
            measure_min_latency_ms(dual_checkpoint),
            measure_min_latency_ms(baseline_checkpoint),
        ),
        ("Resampling a 1080p frame", stage_ms["resample"], 0.025),
        ("Region and crop", stage_ms["region and crop"], 0.030),
        ("Latency of a pinned frame, excluding the network", overhead_ms, 0.35),
    )
    rows = [
        [name, f"{ms:.3f}", f"{target_ms:.3f}", format_status(ms <= target_ms)]
        for name, ms, target_ms in metrics
    ]
    return rows, profile["device"]


def measure_speed(workspace: Workspace, backbone: str, seeds: Sequence[int]) -> None:
    measurements = []
    for variant in ("dual", *(f"plain-{size}" for size in BASELINE_SIZES)):
        checkpoint = workspace.ensure_checkpoint(backbone, variant)
        times_ms = {
            f"{runtime}, batch {batch_size}": run_in_subprocess(
                measure_batched_ms, workspace, factory, batch_size, 5
            )
            for runtime, factory in find_runtimes(workspace, checkpoint).items()
            for batch_size in (32, 64, 128)
        }
        print(variant, times_ms, flush=True)
        is_correct = evaluate_over_seeds(workspace, backbone, variant, seeds)["gated"]
        measurements.append(Measurement(variant, "fp16", is_correct, min(times_ms.values())))
    baseline = select_baseline(measurements[0], measurements)
    rows, gpu_name = build_latency_rows(
        workspace,
        workspace.ensure_checkpoint(backbone, "dual"),
        workspace.ensure_checkpoint(backbone, baseline.model),
        seconds=2,
    )
    note = f"ViT-{backbone.title()} on {gpu_name}, {THROUGHPUT_IMAGE_COUNT} test images."
    publish_speedups("gpu", measurements, {"dual": TARGET_SPEEDUP}, note)
    publish_table("gpu-latency", LATENCY_HEADER, rows, note)


@click.command(context_settings={"show_default": True})
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.argument("checkpoint", type=click.Path(exists=True, path_type=Path))
@click.option("--backbone", default=BACKBONES["s"], help="The backbone of CHECKPOINT.")
@click.option("--batch", "batch_size", default=32, help="The batch size for throughput.")
@click.option("--seconds", default=2.0, help="The duration of each measurement.")
def main(data: Path, checkpoint: Path, backbone: str, batch_size: int, seconds: float) -> None:
    """Time CHECKPOINT against an untrained single-view model with twice its input size."""
    workspace = Workspace(data, checkpoint.parent)
    spec = load_checkpoint(checkpoint).spec
    baseline_checkpoint = checkpoint.with_name(f"plain-{2 * spec.input.size}")
    config = TrainingConfig(backbone, 2 * spec.input.size, single_view=True)
    save_checkpoint(create_classifier(config, spec.labels), baseline_checkpoint)
    for name, model in (("dual", checkpoint), (baseline_checkpoint.name, baseline_checkpoint)):
        for runtime, factory in find_runtimes(workspace, model).items():
            ms = run_in_subprocess(measure_batched_ms, workspace, factory, batch_size, seconds)
            print(f"{name} on {runtime}, batch {batch_size}: {ms:.3g} ms per frame", flush=True)
    rows, gpu_name = build_latency_rows(workspace, checkpoint, baseline_checkpoint, seconds)
    print(format_table(LATENCY_HEADER, rows), f"{spec.name} on {gpu_name}", sep="\n\n")


if __name__ == "__main__":
    main()
