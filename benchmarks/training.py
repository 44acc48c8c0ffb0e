"""Measure default training on mirror-image parts, on surface defects, and on added classes."""

import json
import subprocess
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.commands import build_dv_command, run_dv_command
from benchmarks.scenes.brackets import write_brackets
from benchmarks.tables import (
    TRAINING_PAGE,
    format_paired_difference,
    format_status,
    publish_table,
)
from benchmarks.workspace import BACKBONES, Workspace
from dualview.datasets import read_dataset
from dualview.evaluation.csv_output import write_csv
from dualview_training.engine.log_file import LOG_FILE

BACKBONE_OPTIONS = "--backbone", BACKBONES["ti"]
ADDED_CLASS_STRIDE = 4


def measure_training(workspace: Workspace, defect_data: Path | None) -> None:
    """Publish the training tables. Without `defect_data`, the defects table is skipped."""
    measure_mirror_images(workspace.cache_directory)
    if defect_data:
        measure_defects(workspace.cache_directory, defect_data)
    measure_incremental_training(workspace)


def ensure_trained(checkpoint: Path, data: Path, *options: object) -> Path:
    """Run `dv-train` unless `checkpoint` exists, and return `checkpoint`."""
    if not checkpoint.exists():
        run_dv_command("train", data, "--out", checkpoint, "--overwrite", *options)
    return checkpoint


def run_evaluation(model: Path, data: Path, *options: object) -> dict[str, Any]:
    """Return the metrics that `dv-eval --json` prints."""
    command = build_dv_command("eval", data, "--model", model, "--json", *options)
    return dict(json.loads(subprocess.check_output(command)))


def measure_mirror_images(cache_directory: Path) -> None:
    data = cache_directory / "brackets"
    write_brackets(data / "train", 40, seed=0)
    write_brackets(data / "test", 100, seed=1)
    checkpoint = ensure_trained(cache_directory / "ti-brackets", data, *BACKBONE_OPTIONS)
    metrics = run_evaluation(checkpoint, data)
    row = [
        f"{metrics['top1']:.1%}",
        f"{metrics['unknown_rate']:.1%}",
        f"95% {format_status(metrics['top1'] >= 0.95)}",
    ]
    note = f"ViT-Ti, 40 images per class, {metrics['images']} test images."
    publish_table("hands", ["Top-1", "Unknown", "Target"], [row], note, TRAINING_PAGE)


def measure_defects(cache_directory: Path, data: Path) -> None:
    """Publish the defects table. `data` needs a test split; its largest class is the good one."""
    labels = [sample.label for sample in read_dataset(data)]
    good_label = max(set(labels), key=labels.count)
    rows = []
    for name, options in {"dual": [], "plain-224": ["--single-view"]}.items():
        path = cache_directory / f"ti-{data.name}-{name}"
        checkpoint = ensure_trained(path, data, *BACKBONE_OPTIONS, *options)
        metrics = run_evaluation(checkpoint, data, "--good", good_label)
        counts = metrics["inspection"]
        passed_count = counts["rows"][0]["defects_passed"]
        targets = (
            f"80% {format_status(metrics['mean_recall'] >= 0.8)}; "
            f"15 {format_status(passed_count <= 15)}"
        )
        rows.append(
            [
                name,
                *(f"{metrics[key]:.1%}" for key in ("mean_recall", "top1", "unknown_rate")),
                f"{passed_count} of {counts['defect_images']}",
                f"{counts['rows'][0]['good_rejected']} of {counts['good_images']}",
                targets if name == "dual" else "",
            ]
        )
    header = ["Model", "Mean recall", "Top-1", "Unknown", "Defects passed", "Good rejected"]
    note = f"ViT-Ti, seed 0, the test split of `{data.name}`."
    publish_table("defects", [*header, "Targets"], rows, note, TRAINING_PAGE)


def measure_incremental_training(workspace: Workspace) -> None:
    """Compare adding classes with `dv-train --from` against training on all classes at once."""
    directory = workspace.cache_directory
    samples = [sample for sample in read_dataset(workspace.data) if sample.split != "test"]
    labels = sorted({sample.label for sample in samples})
    # Adjacent labels are related species, so most added classes resemble an old one.
    added_labels = labels[::ADDED_CLASS_STRIDE]
    old_csv = directory / "old-classes.csv"
    new_csv = directory / "new-classes.csv"
    for path, is_added in ((old_csv, False), (new_csv, True)):
        csv_rows = (
            [str(sample.path.resolve()), sample.label, sample.split]
            for sample in samples
            if (sample.label in added_labels) == is_added
        )
        write_csv(path, ["path", "label", "split"], csv_rows)
    initial = ensure_trained(directory / "ti-old-classes", old_csv, *BACKBONE_OPTIONS)
    reference = workspace.ensure_checkpoint("ti", "dual")
    with_old_images = ensure_trained(directory / "ti-continued", new_csv, "--from", initial)
    old_csv.unlink()
    without_old_images = ensure_trained(
        directory / "ti-continued-alone", new_csv, "--from", initial
    )
    is_new = np.array([sample.label in added_labels for sample in workspace.list_test_samples()])
    is_reference_correct = workspace.evaluate_model(reference)["gated"]

    def build_row(title: str, checkpoint: Path) -> list[str]:
        is_correct = workspace.evaluate_model(checkpoint)["gated"]
        subsets = is_correct, is_correct[~is_new], is_correct[is_new]
        minutes = read_training_minutes(checkpoint)
        cells = [title, *(f"{subset.mean():.1%}" for subset in subsets), f"{minutes:.1f}"]
        if checkpoint == reference:
            return [*cells, "", ""]
        is_accurate = is_correct.mean() >= is_reference_correct.mean() - 0.015
        is_faster = minutes < read_training_minutes(reference)
        difference = format_paired_difference(is_correct, is_reference_correct)
        return [*cells, difference, format_status(is_accurate and is_faster)]

    rows = [
        build_row("All classes at once", reference),
        build_row("`--from`, old images available", with_old_images),
        build_row("`--from`, old images unavailable", without_old_images),
    ]
    header = [
        "Run",
        "Top-1",
        "Old classes",
        "New classes",
        "Minutes",
        "Top-1 difference, points",
        "Target: within 1.5 points, and faster",
    ]
    note = (
        f"ViT-Ti, seed 0, `--closed-set`: {len(labels) - len(added_labels)} classes and then "
        f"{len(added_labels)} more, on {len(is_new)} test images."
    )
    publish_table("continued", header, rows, note, TRAINING_PAGE)


def read_training_minutes(checkpoint: Path) -> float:
    """Return the time between the first and last lines of the checkpoint's training log."""
    lines = Path(f"{checkpoint}-run", LOG_FILE).read_text().splitlines()
    start, end = (datetime.fromisoformat(line.partition(",")[0]) for line in (lines[0], lines[-1]))
    return (end - start).total_seconds() / 60
