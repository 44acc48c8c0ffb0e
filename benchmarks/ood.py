"""Measure out-of-distribution (OOD) detection on other objects and on empty backgrounds."""

from collections.abc import Iterable
from pathlib import Path
from statistics import fmean

import dualview
from benchmarks.scenes.stills import read_backgrounds, sample_empty_patches
from benchmarks.tables import CAMERAS_PAGE, format_status, publish_table
from benchmarks.workspace import Workspace
from dualview.evaluation.metrics import compute_metrics, compute_ood_metrics
from dualview.evaluation.sample_results import evaluate_others, evaluate_samples, list_others

PATCH_COUNT = 600


def compute_labeled_percent(results: Iterable[dualview.Result]) -> float:
    return 100 * fmean(result.label is not None for result in results)


def measure_ood_detection(workspace: Workspace, backbone: str, ood_directory: Path) -> None:
    backgrounds = read_backgrounds()
    rows = []
    for precision in ("fp16", "int8"):
        bundle = workspace.ensure_dual_bundle(backbone, precision)
        closed_set_top1 = 100 * workspace.evaluate_model(bundle)["gated"].mean()
        with dualview.load(bundle) as classifier:
            metrics = compute_metrics(evaluate_samples(classifier, workspace.list_test_samples()))
            ood_results = evaluate_others(classifier, list_others(ood_directory))
            ood_percent = 100 * compute_ood_metrics(ood_results)["others_labelled"]
            patches = sample_empty_patches(backgrounds, PATCH_COUNT)
            patch_percent = compute_labeled_percent(classifier.predict(patches, color="rgb"))
            empty_results = classifier.predict(backgrounds, color="rgb")
        open_set_top1 = 100 * metrics["top1"]
        labeled_count = sum(result.label is not None for result in empty_results)
        rows.append(
            [
                precision,
                f"{closed_set_top1:.1f}",
                f"{open_set_top1:.1f} ({format_status(closed_set_top1 - open_set_top1 <= 1)})",
                f"{metrics['looks']:.2f}",
                f"{ood_percent:.1f} ({format_status(ood_percent <= 3)})",
                f"{patch_percent:.1f} ({format_status(patch_percent <= 2)})",
                f"{labeled_count} of {len(empty_results)}",
                f"{fmean(result.looks for result in empty_results):.0f}",
            ]
        )
    header = [
        "Bundle",
        "Closed-set top-1 %",
        "Open-set top-1 %",
        "Passes per photograph",
        "OOD images labelled %",
        "Empty patches labelled %",
        "Empty frames labelled",
        "Passes per empty frame",
    ]
    note = (
        f"ViT-{backbone.title()}. Targets: open-set top-1 within 1 point of closed-set; at most 3% "
        "of OOD images and 2% of empty patches labelled."
    )
    publish_table("unknown", header, rows, note, CAMERAS_PAGE)
