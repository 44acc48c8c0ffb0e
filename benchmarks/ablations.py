"""Measure the top-1 accuracy of the dual-view model and of its ablations."""

from collections.abc import Sequence

import numpy as np

from benchmarks.tables import format_paired_difference, publish_table
from benchmarks.workspace import FRAMINGS, Workspace

ABLATIONS = (
    "dual",
    "no-filtering",
    "no-enhancement",
    "no-contrastive",
    "no-distillation",
    "global-224",
)
# Each key of `Workspace.evaluate_model` that the table shows, and its header.
COLUMNS = {
    "gated": "Top-1 %",
    "global": "Global view %",
    "local": "Local view %",
    "fused": "Both views %",
    "escalated": "Escalated %",
}


def evaluate_over_seeds(
    workspace: Workspace, backbone: str, variant: str, seeds: Sequence[int]
) -> dict[str, np.ndarray]:
    """Return the numeric arrays of `Workspace.evaluate_model`, averaged over `seeds`.

    A single-view variant uses the framing with the higher top-1.
    """
    candidates = []
    for framing in FRAMINGS if variant.startswith("plain") else FRAMINGS[:1]:
        results = [
            workspace.evaluate_model(workspace.ensure_checkpoint(backbone, variant, seed), framing)
            for seed in seeds
        ]
        keys = [key for key in results[0] if key != "label"]
        candidates.append({key: np.mean([result[key] for result in results], 0) for key in keys})
    return max(candidates, key=lambda result: result["gated"].mean())


def measure_ablations(workspace: Workspace, backbone: str, seeds: Sequence[int]) -> None:
    results = {
        variant: evaluate_over_seeds(workspace, backbone, variant, seeds) for variant in ABLATIONS
    }
    is_dual_correct = results["dual"]["gated"]
    rows = [
        [
            variant,
            *(f"{100 * result[key].mean():.1f}" for key in COLUMNS),
            format_paired_difference(is_dual_correct, result["gated"]) if variant != "dual" else "",
        ]
        for variant, result in results.items()
    ]
    header = ["Model", *COLUMNS.values(), "`dual` minus model, points"]
    note = f"ViT-{backbone.title()}, seeds {list(seeds)}, {len(is_dual_correct)} test images."
    publish_table("accuracy", header, rows, note)
