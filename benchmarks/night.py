"""Measure accuracy and confident errors on greyscale images, as from a camera in infrared mode."""

from pathlib import Path
from statistics import fmean

import cv2

import dualview
from benchmarks.tables import CAMERAS_PAGE, publish_table
from benchmarks.workspace import Workspace
from dualview.imaging.images import decode_image

HIGH_CONFIDENCE = 0.9


def build_row(workspace: Workspace, bundle: Path, is_grayscale: bool) -> list[str]:
    samples = workspace.list_test_samples()
    results = []
    with dualview.load(bundle) as classifier:
        for sample in samples:
            frame = decode_image(sample.path, "BGR")
            if is_grayscale:
                frame[:] = cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY)[..., None]
            results.append(classifier(frame))
    pairs = list(zip(results, samples, strict=True))
    errors = [result for result, sample in pairs if result.label not in (None, sample.label)]
    fractions = (
        fmean(result.label == sample.label for result, sample in pairs),
        fmean(result.label is None for result in results),
        sum(result.confidence >= HIGH_CONFIDENCE for result in errors) / len(results),
        fmean(result.confidence for result in results),
        fmean(result.views == 2 for result in results),
    )
    return ["Greyscale" if is_grayscale else "Colour", *(f"{100 * x:.1f}" for x in fractions)]


def measure_grayscale(workspace: Workspace) -> None:
    bundle = workspace.ensure_dual_bundle("ti", "fp32")
    header = [
        "Images",
        "Top-1 %",
        "Unknown %",
        f"Wrong at a confidence of {HIGH_CONFIDENCE} or more, %",
        "Mean confidence %",
        "Escalated %",
    ]
    rows = [build_row(workspace, bundle, is_grayscale) for is_grayscale in (False, True)]
    note = f"ViT-Ti, open-set, {len(workspace.list_test_samples())} test images."
    publish_table("night", header, rows, note, CAMERAS_PAGE)
