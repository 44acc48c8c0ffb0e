"""Compare the speed of dual-view models and single-view baselines on a CPU.

Each model's accuracy and time are measured on the same deployed function, closed-set.
"""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

import dualview
from benchmarks import convnext
from benchmarks.baselines import CpuBaseline, LabelPredictor, build_timm_model
from benchmarks.measurement import Measurement
from benchmarks.speedup import publish_speedups
from benchmarks.timing import time_interleaved
from benchmarks.workspace import Workspace
from dualview.diagnostics.system import get_cpu_name
from dualview.formats.spec import Framing
from dualview.imaging.images import decode_image
from dualview.inference.backends.open_vino import has_bfloat16
from dualview.models.checkpoints import load_checkpoint

DUAL_BACKBONES = {"dual ViT-Ti": "ti", "dual ViT-S": "s"}
TARGET_SPEEDUPS = {"dual ViT-Ti": 2.2, "dual ViT-S": 3}
BASELINE_SIZES = {"ti": (288, 448), "s": (224, 288, 352)}
# The bundle precision that OpenVINO runs in each compute precision.
BUNDLE_PRECISIONS = {"fp32": "fp32", "bf16": "fp16", "int8": "int8"}


def get_default_precision() -> str:
    return "bf16" if has_bfloat16() else "fp32"


def ensure_shared_checkpoints(workspace: Workspace) -> dict[str, Path]:
    return {
        name: workspace.ensure_checkpoint(backbone, "dual")
        for name, backbone in DUAL_BACKBONES.items()
    }


def load_baselines(workspace: Workspace) -> Iterator[CpuBaseline]:
    """Yield every baseline, training those that are not cached."""
    for backbone, sizes in BASELINE_SIZES.items():
        for size in sizes:
            network = load_checkpoint(workspace.ensure_checkpoint(backbone, f"plain-{size}"))
            name = f"ViT-{backbone.title()} {size}"
            yield CpuBaseline(name, build_timm_model(network), network.spec, workspace)
    yield from load_convnext_baselines(workspace)


def load_convnext_baselines(workspace: Workspace) -> Iterator[CpuBaseline]:
    model, spec = convnext.load_convnext(workspace)
    for size in convnext.INFERENCE_SIZES:
        resized_spec = spec.copy_with(input=replace(spec.input, size=size))
        yield CpuBaseline(f"ConvNeXt-T {size}", model, resized_spec, workspace)


def create_dual_predictor(bundle: Path, closed_set: bool) -> LabelPredictor:
    classifier = dualview.load(bundle, device="cpu", closed_set=closed_set)
    return lambda frames: [classifier(frame).label for frame in frames]


def evaluate_predictor(
    workspace: Workspace, cache_key: str, create_predictor: Callable[[], LabelPredictor]
) -> np.ndarray:
    """Return whether each test image is classified correctly, and cache the result."""
    path = workspace.cache_directory / f"{cache_key}.npy"
    if not path.exists():
        predict = create_predictor()
        samples = workspace.list_test_samples()
        np.save(path, [predict([decode_image(s.path, "BGR")])[0] == s.label for s in samples])
    is_correct: np.ndarray = np.load(path)
    return is_correct


def evaluate_baseline(baseline: CpuBaseline, precision: str, framing: Framing) -> np.ndarray:
    create_predictor = partial(baseline.create_predictor, precision, framing)
    cache_key = f"{baseline.name} {precision} {framing}"
    return evaluate_predictor(baseline.workspace, cache_key, create_predictor)


def select_framing(baseline: CpuBaseline) -> Framing:
    """Return the framing with the higher top-1 on the test images, which favours the baseline."""
    precision = get_default_precision()
    return max(
        baseline.framings,
        key=lambda framing: evaluate_baseline(baseline, precision, framing).mean(),
    )


def measure_models(
    workspace: Workspace,
    precision: str,
    checkpoints: Mapping[str, Path],
    baselines: Sequence[CpuBaseline],
    image_count: int,
) -> list[Measurement]:
    """Measure the dual-view `checkpoints` and `baselines`, timing them on `image_count` images."""
    predictors = {}
    is_correct = {}
    for name, checkpoint in checkpoints.items():
        bundle = workspace.ensure_bundle(checkpoint, BUNDLE_PRECISIONS[precision])
        create_predictor = partial(create_dual_predictor, bundle, closed_set=True)
        is_correct[name] = evaluate_predictor(workspace, f"{name} {precision}", create_predictor)
        predictors[name] = create_predictor()
    for baseline in baselines:
        framing = select_framing(baseline)
        is_correct[baseline.name] = evaluate_baseline(baseline, precision, framing)
        predictors[baseline.name] = baseline.create_predictor(precision, framing)
    times_ms = time_interleaved(predictors, workspace.read_images(image_count), chunk_size=20)
    return [Measurement(name, precision, is_correct[name], ms) for name, ms in times_ms.items()]


def describe_method(measurements: Sequence[Measurement], image_count: int) -> str:
    return (
        f"Top-1 on {len(measurements[0].is_correct)} test images, and mean time on {image_count} "
        f"of them at batch size 1, on {get_cpu_name()} with {os.cpu_count()} cores."
    )


def measure_speed(workspace: Workspace, image_count: int) -> None:
    """Compare the shared-encoder models with the fine-tuned baselines."""
    checkpoints = ensure_shared_checkpoints(workspace)
    baselines = list(load_baselines(workspace))
    measurements = [
        measurement
        for precision in dict.fromkeys(("fp32", get_default_precision(), "int8"))
        for measurement in measure_models(workspace, precision, checkpoints, baselines, image_count)
    ]
    publish_speedups(
        "cpu", measurements, TARGET_SPEEDUPS, describe_method(measurements, image_count)
    )
