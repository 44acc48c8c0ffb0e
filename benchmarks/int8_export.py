"""Measure the accuracy loss, time and memory of INT8 exports of timm's ImageNet models."""

import json
import os
import subprocess
import time

from benchmarks.commands import build_dv_command
from benchmarks.tables import publish_table
from benchmarks.workspace import BACKBONES, Workspace
from dualview.formats.bundle import Bundle

IMAGENET_MODELS = BACKBONES | {"b": f"{BACKBONES['b']}_ft_in1k"}


def measure_int8_export(workspace: Workspace) -> None:
    rows = []
    for backbone, timm_name in IMAGENET_MODELS.items():
        bundle_directory = workspace.cache_directory / f"imagenet-{backbone}-int8"
        cost_path = bundle_directory.with_suffix(".json")
        if not cost_path.exists():
            options = "--model", timm_name, "--data", workspace.data, "--out", bundle_directory
            cost_path.write_text(json.dumps(time_export("--int8", *options)))
        manifest = Bundle.open(bundle_directory).manifest
        seconds, peak_gigabytes = json.loads(cost_path.read_text())
        target_metrics = manifest.guard.values()
        rows.append(
            [
                f"ViT-{backbone.title()}",
                f"{manifest.quantized_share:.0%}",
                ", ".join(f"{metrics.expected_drop:.2f}" for metrics in target_metrics),
                ", ".join(f"{metrics.changed_answers:.1%}" for metrics in target_metrics),
                ", ".join(f"{metrics.box_iou:.2f}" for metrics in target_metrics),
                f"{seconds:.0f}",
                f"{peak_gigabytes:.1f}",
            ]
        )
    header = [
        "Model",
        "Linear operations in INT8",
        "Expected drop, points",
        "Changed predictions",
        "Box IoU",
        "Export seconds",
        "Peak memory, GB",
    ]
    note = (
        "In each pair, the first value is for the CPU graphs and the second for the TensorRT "
        "graphs, simulated on the CPU."
    )
    publish_table("int8", header, rows, note)


def time_export(*arguments: object) -> tuple[float, float]:
    """Run `dv-export`, and return its duration in seconds and its peak resident memory in GB."""
    started_at = time.perf_counter()
    with subprocess.Popen(build_dv_command("export", *arguments)) as process:
        usage = os.wait4(process.pid, 0)[2]
    return time.perf_counter() - started_at, usage.ru_maxrss * 1024 / 1e9
