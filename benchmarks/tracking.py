"""Measure object tracking on synthetic scenes with ground-truth visits, and on real video."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import dualview
from benchmarks.scenes.cutouts import Cutout
from benchmarks.scenes.scoring import Counts, score_video
from benchmarks.scenes.stills import read_background
from benchmarks.scenes.videos import write_scene
from benchmarks.small_objects import extract_test_cutouts
from benchmarks.tables import CAMERAS_PAGE, format_status, publish_table
from benchmarks.workspace import Workspace
from dualview.default_model import ensure_default_bundle
from dualview.imaging.images import find_images, read_image

BACKGROUND_NAMES = ("Garden", "GreenMeadow", "Storm", "Wood", "RainDrops")
BIRDS_PER_SCENE = 20
OOD_OBJECTS_PER_SCENE = 3


def ensure_scenes(workspace: Workspace, ood_directory: Path) -> list[Path]:
    """Return the paths of the synthetic videos, generating them unless all are cached."""
    output_directory = workspace.cache_directory / "scenes"
    paths = [output_directory / f"{name}.mp4" for name in BACKGROUND_NAMES]
    if not all(path.exists() for path in paths):
        output_directory.mkdir(exist_ok=True)
        rng = np.random.default_rng(0)
        birds = extract_test_cutouts(workspace)
        ood_objects = [create_ood_cutout(path) for path in list(find_images(ood_directory))[:50]]
        for seed, path in enumerate(paths):
            bird_indices = rng.choice(len(birds), BIRDS_PER_SCENE, replace=False)
            cutouts = [birds[index] for index in bird_indices]
            for index in rng.choice(len(ood_objects), OOD_OBJECTS_PER_SCENE, replace=False):
                cutouts.insert(rng.integers(1, len(cutouts)), ood_objects[index])
            write_scene(path, cutouts, read_background(path.stem), seed)
    return paths


def has_ground_truth(video: Path) -> bool:
    """Return whether a JSON file of the same name lists the video's visits."""
    return video.with_suffix(".json").exists()


def create_ood_cutout(path: Path) -> Cutout:
    """Return an unlabelled cutout of an ellipse at the centre of an image."""
    image = read_image(path)
    y, x = (np.linspace(-1, 1, size) for size in image.shape[:2])
    mask = np.hypot(y[:, None], 1.3 * x) < 1
    return Cutout("", np.dstack([image, mask.astype(np.uint8) * 255]))


def format_metrics(counts: Counts) -> dict[str, str]:
    """Return one column of the tracking table, keyed by row title."""

    def compute_ratio(numerator: str, denominator: str) -> float:
        return counts[numerator] / max(counts[denominator], 1)

    def format_count(numerator: str, denominator: str) -> str:
        return f"{counts[numerator]} of {counts[denominator]}"

    def append_status(text: str, is_target_met: bool) -> str:
        return f"{text} ({format_status(is_target_met)})"

    empty_label_rate = compute_ratio("labeled_empty_frames", "empty_frames")
    passes_per_frame = compute_ratio("passes", "frames")
    passes_per_empty_frame = compute_ratio("empty_frame_passes", "empty_frames")
    return {
        "Birds with exactly one visit (at least 95%)": append_status(
            format_count("detected_once", "birds"), compute_ratio("detected_once", "birds") >= 0.95
        ),
        "False visits (at most 5%)": append_status(
            format_count("false_visits", "visits"), compute_ratio("false_visits", "visits") <= 0.05
        ),
        "Birds classified correctly: tracked, and from the ground-truth box (tracked no lower)": (
            append_status(
                f"{counts['correct']}, {counts['correct_from_box']}",
                counts["correct"] >= counts["correct_from_box"],
            )
        ),
        "OOD objects labelled as birds": format_count("labeled_ood_objects", "ood_objects"),
        "Empty frames with a label (at most 1%)": append_status(
            f"{empty_label_rate:.1%}", empty_label_rate <= 0.01
        ),
        "Labels reported within 0.5 s of arrival (all)": append_status(
            format_count("labeled_in_time", "labeled"),
            counts["labeled_in_time"] == counts["labeled"],
        ),
        "Passes per frame (at most 0.15)": append_status(
            f"{passes_per_frame:.3f}", passes_per_frame <= 0.15
        ),
        "Passes per empty frame, after the first (at most 0.03)": append_status(
            f"{passes_per_empty_frame:.3f}", passes_per_empty_frame <= 0.03
        ),
        "Passes to search the first frame": f"{compute_ratio('first_frame_passes', 'scenes'):.0f}",
    }


def measure_scenes(
    workspace: Workspace, backbone: str, ood_directory: Path, videos: Sequence[Path]
) -> None:
    with dualview.load(workspace.ensure_dual_bundle(backbone)) as classifier:
        scenes = ensure_scenes(workspace, ood_directory)
        total: Counts = sum((score_video(classifier, scene) for scene in scenes), Counter())
        counts_by_column = {f"{len(scenes)} scenes": total}
        for video in filter(has_ground_truth, videos):
            counts_by_column[f"`{video.name}`"] = score_video(classifier, video)
    columns = [format_metrics(counts) for counts in counts_by_column.values()]
    rows = [[title, *(column[title] for column in columns)] for title in columns[0]]
    header = ["Metric (target)", *counts_by_column]
    publish_table("watching", header, rows, f"ViT-{backbone.title()}.", CAMERAS_PAGE)


def measure_real_videos(workspace: Workspace, backbone: str, videos: Sequence[Path]) -> None:
    classifier = dualview.load(workspace.ensure_dual_bundle(backbone))
    imagenet_classifier = dualview.load(ensure_default_bundle())
    rows = []
    for video in videos:
        if has_ground_truth(video):
            continue
        stream = classifier.stream(video)
        visits = list(stream.visits())
        tracked_labels, every_frame_labels = (
            [result.label for result in imagenet_classifier.stream(video, every_frame=every_frame)]
            for every_frame in (False, True)
        )
        rows.append(
            [
                f"`{video.name}`",
                len(visits),
                sum(visit.label is not None for visit in visits),
                f"{stream.stats.looks / stream.stats.frames:.2f}",
                f"{np.mean(np.array(tracked_labels) == every_frame_labels):.0%}",
            ]
        )
    header = [
        "Video",
        "Visits",
        "Labelled as birds",
        "Passes per frame",
        "Agreement with `--every-frame`",
    ]
    note = f"ViT-{backbone.title()}; the last column uses the default ImageNet model."
    publish_table("footage", header, rows, note, CAMERAS_PAGE)
