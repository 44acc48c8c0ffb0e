"""Measure accuracy and speed on small objects in synthetic 1080p stills."""

import time
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path
from statistics import fmean

import numpy as np

import dualview
from benchmarks import cpu
from benchmarks.baselines import LabelPredictor
from benchmarks.measurement import Measurement
from benchmarks.plots import save_accuracy_plot
from benchmarks.scenes.cutouts import Cutout, extract_cutouts
from benchmarks.scenes.stills import OBJECT_SIZES, Scene, generate_scenes, read_backgrounds
from benchmarks.tables import CAMERAS_PAGE, format_status, publish_table
from benchmarks.timing import time_interleaved
from benchmarks.workspace import Workspace
from dualview.arrays import Pixels
from dualview.imaging.boxes import expand_box

TEST_SAMPLE_STRIDE = 3
CHUNK_SIZE = 20  # the models alternate after this many frames
BOX_COUNT = 16


def extract_test_cutouts(workspace: Workspace) -> list[Cutout]:
    samples = workspace.list_test_samples()[::TEST_SAMPLE_STRIDE]
    return extract_cutouts(samples, workspace.cache_directory / "masks")


def evaluate_on_frames(
    workspace: Workspace, predictors: dict[str, LabelPredictor], precision: str
) -> list[Measurement]:
    """Measure each predictor on whole frames. `is_correct` has one row per object size."""
    cutouts = extract_test_cutouts(workspace)
    backgrounds = read_backgrounds()
    predictions: dict[str, list[str | None]] = {name: [] for name in predictors}
    seconds = dict.fromkeys(predictors, 0.0)
    for object_size in OBJECT_SIZES:
        scenes = generate_scenes(cutouts, backgrounds, object_size)
        while frames := [scene.frame[..., ::-1].copy() for scene in islice(scenes, CHUNK_SIZE)]:
            for name, predict in predictors.items():
                started_at = time.perf_counter()
                predictions[name] += predict(frames)
                seconds[name] += time.perf_counter() - started_at
    expected_labels = [cutout.label for cutout in cutouts]
    measurements = []
    for name, labels in predictions.items():
        is_correct = np.array(labels).reshape(len(OBJECT_SIZES), -1) == expected_labels
        ms_per_frame = 1000 * seconds[name] / len(labels)
        measurements.append(Measurement(name, precision, is_correct, ms_per_frame))
    return measurements


def evaluate_on_ground_truth_boxes(workspace: Workspace, bundle: Path) -> list[float]:
    """Return the top-1 of `predict_boxes` at each object size, in percent."""
    cutouts = extract_test_cutouts(workspace)
    backgrounds = read_backgrounds()
    with dualview.load(bundle) as classifier:

        def is_correct(scene: Scene) -> bool:
            (result,) = classifier.predict_boxes(scene.frame, [scene.box], color="rgb")
            return result.label == scene.label

        return [
            100 * fmean(map(is_correct, generate_scenes(cutouts, backgrounds, object_size)))
            for object_size in OBJECT_SIZES
        ]


def measure_wide_frames(workspace: Workspace) -> None:
    precision = cpu.get_default_precision()
    bundles = {
        name: workspace.ensure_dual_bundle(backbone, cpu.BUNDLE_PRECISIONS[precision])
        for name, backbone in cpu.DUAL_BACKBONES.items()
    }
    predictors = {
        name: cpu.create_dual_predictor(bundle, closed_set=False)
        for name, bundle in bundles.items()
    }
    for baseline in cpu.load_baselines(workspace):
        predictors[baseline.name] = baseline.create_predictor(precision, "whole")
    measurements = evaluate_on_frames(workspace, predictors, precision)
    rows = []
    for measurement in measurements:
        frame_top1 = 100 * measurement.is_correct.mean(1)
        frame_cells = (f"{top1:.1f}" for top1 in frame_top1)
        rows.append([measurement.model, *frame_cells, f"{measurement.ms_per_frame:.0f}"])
        if measurement.is_dual:
            box_top1 = evaluate_on_ground_truth_boxes(workspace, bundles[measurement.model])
            ratios = frame_top1 / np.array(box_top1)
            box_cells = (f"{top1:.1f} ({format_status(top1 >= 80)})" for top1 in box_top1)
            ratio_cells = (f"{ratio:.0%} ({format_status(ratio >= 0.9)})" for ratio in ratios)
            rows.append(["… given the ground-truth box (target 80)", *box_cells, ""])
            rows.append(["… frame / box ratio (target 90%)", *ratio_cells, ""])
    note = (
        f"Top-1 % on {measurements[0].is_correct.shape[1]} birds, in {precision}; unknown counts "
        "as incorrect.\n\n![Top-1 accuracy against time per 1080p frame](wide-frames.svg)"
    )
    header = ["Model", *(f"{size} px" for size in OBJECT_SIZES), "ms per frame"]
    publish_table("wide-frames", header, rows, note, CAMERAS_PAGE)
    save_accuracy_plot(measurements, "wide-frames.svg")


def measure_boxes(workspace: Workspace, backbone: str) -> None:
    cutouts = extract_test_cutouts(workspace)[:BOX_COUNT]
    scenes = list(generate_scenes(cutouts, read_backgrounds()[:1], OBJECT_SIZES[-1]))
    frame = scenes[0].frame.copy()
    for scene in scenes:
        x0, y0, x1, y1 = scene.box
        frame[y0:y1, x0:x1] = scene.frame[y0:y1, x0:x1]
    boxes = [scene.box for scene in scenes]
    rois = [expand_box(box, (0, 0, frame.shape[1], frame.shape[0])) for box in boxes]
    crops = [frame[y0:y1, x0:x1].copy() for x0, y0, x1, y1 in rois]
    with dualview.load(workspace.ensure_dual_bundle(backbone)) as classifier:
        calls: dict[str, Callable[[Sequence[Pixels]], object]] = {
            "`predict_boxes`": lambda _: classifier.predict_boxes(frame, boxes, color="rgb"),
            "`predict` on pre-cropped images": lambda _: classifier.predict(crops, color="rgb"),
        }
        times_ms = time_interleaved(calls, [frame] * 30, chunk_size=1)
    rows = [[name, f"{ms:.1f}"] for name, ms in times_ms.items()]
    note = f"{BOX_COUNT} boxes in one 1080p frame."
    publish_table("boxes", ["Call", "ms"], rows, note, CAMERAS_PAGE)
