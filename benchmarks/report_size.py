"""Measure the size of the evaluation report for a large data set in which every image is wrong."""

import json
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from bs4 import BeautifulSoup

import dualview
from benchmarks.tables import format_status, publish_table
from benchmarks.workspace import Workspace
from dualview.evaluation.metrics import compute_metrics
from dualview.evaluation.report import write_report
from dualview.evaluation.sample_results import evaluate_samples
from dualview_testing import tiny

IMAGE_COUNT = 50_000
TARGET_BYTES = 20_000_000
SETTINGS = {
    "split": "test",
    "trained_on": 0,
    "min_confidence": 0,
    "closed_set": True,
    "threshold": 1,
    "framing": "whole",
    "detections": None,
}


def measure_report_size(workspace: Workspace) -> None:
    """Repeat the test images, with random confidences, for a model that has none of the classes."""
    with dualview.load(tiny.BUNDLE, threshold=1) as classifier:
        distinct = evaluate_samples(classifier, workspace.list_test_samples()[::5])
    rng = np.random.default_rng(0)
    results = [
        replace(result, confidence=rng.random()) for result in islice(cycle(distinct), IMAGE_COUNT)
    ]
    metrics = compute_metrics(results) | SETTINGS
    with TemporaryDirectory() as temporary_directory:
        path = Path(temporary_directory, "report.html")
        write_report(path, classifier, workspace.data, results, metrics, [])
        page = path.read_bytes()
    scripts = BeautifulSoup(page, "html.parser").select("script[type='application/json']")
    data, thumbnails = (json.loads(str(script.string)) for script in scripts)
    size = f"{len(page) / 1e6:.1f} (20 {format_status(len(page) < TARGET_BYTES)})"
    row = [f"{IMAGE_COUNT:,}", f"{len(data['entries']):,}", len(thumbnails), size]
    note = "The test images are repeated, and every one is a mistake."
    header = ["Images", "Listed", "Thumbnails", "Size, MB"]
    publish_table("report-size", header, [row], note, "evaluating.md")
