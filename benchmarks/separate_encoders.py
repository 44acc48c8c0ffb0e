"""Compare ViT-Ti and a frozen DINOv2-B local view with single-view DINOv2-B models on a CPU."""

from benchmarks import cpu
from benchmarks.baselines import CpuBaseline, build_timm_model
from benchmarks.frozen_baselines import load_frozen_baseline
from benchmarks.speedup import publish_speedups
from benchmarks.workspace import BACKBONES, Workspace

TARGET_SPEEDUPS = {"dual Ti+DINOv2-B": 4}
BASELINE_SIZES = 182, 224


def load_baseline(workspace: Workspace, size: int) -> CpuBaseline:
    network = load_frozen_baseline(workspace, "dino-b", size)
    model = build_timm_model(network)
    return CpuBaseline(f"DINOv2-B {size}", model, network.spec, workspace, ["center"])


def measure_speed(workspace: Workspace, image_count: int) -> None:
    options = "--local-backbone", BACKBONES["dino-b"], "--size", 182
    checkpoints = {"dual Ti+DINOv2-B": workspace.ensure_trained("separate", *options)}
    baselines = [load_baseline(workspace, size) for size in BASELINE_SIZES]
    measurements = cpu.measure_models(workspace, "fp32", checkpoints, baselines, image_count)
    note = cpu.describe_method(measurements, image_count)
    publish_speedups("separate", measurements, TARGET_SPEEDUPS, note)
