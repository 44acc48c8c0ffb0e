"""Measure the CPU time of tracking, relative to decoding and to a MOG2 baseline."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import av
import cv2
import numpy as np

import dualview
from benchmarks import cpu
from benchmarks.baselines import LabelPredictor
from benchmarks.speedup import select_baseline
from benchmarks.tables import CAMERAS_PAGE, format_status, publish_table
from benchmarks.workspace import Workspace
from dualview.arrays import Box
from dualview.imaging.boxes import expand_box

DOWNSCALE_FACTOR = 8  # matches dualview's motion detector on a 1080p frame
MIN_REGION_AREA = 40  # downscaled pixels
MAX_REGION_COUNT = 4
MOG2_FOREGROUND = 255  # shadows have a lower value
MIN_BASELINE_RATIO = 3
MAX_DECODING_RATIO = 2


def decode_video(video: Path) -> Iterator[av.VideoFrame]:
    """Decode on one thread, which minimises CPU time."""
    with av.open(str(video)) as container:
        container.streams.video[0].codec_context.thread_count = 1
        yield from container.decode(video=0)


def run_tracking(classifier: dualview.Classifier, video: Path) -> None:
    deque(classifier.stream(video).visits(), 0)


class Mog2Detector:
    """Finds the moving regions of one source with OpenCV's MOG2 background subtractor."""

    def __init__(self) -> None:
        self.subtractor = cv2.createBackgroundSubtractorMOG2()

    def detect_regions(self, frame: av.VideoFrame) -> tuple[np.ndarray, list[Box]]:
        """Return `frame` in BGR, and the boxes of its largest regions."""
        kernel = np.ones((3, 3), np.uint8)
        image: np.ndarray = frame.to_ndarray(format="bgr24", threads=1)
        downscaled = cv2.resize(image, None, fx=1 / DOWNSCALE_FACTOR, fy=1 / DOWNSCALE_FACTOR)
        labels = self.subtractor.apply(cv2.GaussianBlur(downscaled, (3, 3), 0))
        opened = cv2.morphologyEx(
            (labels == MOG2_FOREGROUND).view(np.uint8), cv2.MORPH_OPEN, kernel
        )
        mask = cv2.dilate(opened, kernel, iterations=2)
        components = cv2.connectedComponentsWithStats(mask)[2][1:].tolist()
        boxes = []
        for *rectangle, area in sorted(components, key=lambda row: -row[-1])[:MAX_REGION_COUNT]:
            if area >= MIN_REGION_AREA:
                x, y, width, height = (DOWNSCALE_FACTOR * value for value in rectangle)
                boxes.append((x, y, x + width, y + height))
        return image, boxes


def run_mog2_baseline(predict: LabelPredictor, video: Path) -> None:
    detector = Mog2Detector()
    for frame in decode_video(video):
        image, boxes = detector.detect_regions(frame)
        for box in boxes:
            x0, y0, x1, y1 = expand_box(box, (0, 0, frame.width, frame.height))
            predict([image[y0:y1, x0:x1]])


def measure_cpu_seconds(function: Callable[[Path], object], video: Path) -> float:
    started_at = time.process_time()
    function(video)
    return time.process_time() - started_at


def measure_video_cost(bundle: Path, videos: Sequence[Path]) -> None:
    """Compare tracking with decoding alone."""
    rows = []
    with dualview.load(bundle) as classifier:
        for video in videos:
            decoding = measure_cpu_seconds(lambda path: deque(decode_video(path), 0), video)
            total = measure_cpu_seconds(partial(run_tracking, classifier), video)
            status = format_status(total <= MAX_DECODING_RATIO * decoding)
            rows.append(
                [
                    f"`{video.name}`",
                    f"{decoding:.1f}",
                    f"{total:.1f}",
                    f"{total / decoding:.1f}x ({status})",
                ]
            )
    header = ["Video", "Decoding", "dualview", f"Ratio (at most {MAX_DECODING_RATIO}x)"]
    note = f"CPU seconds. ViT-Ti (`--preset fast`) in {classifier.info.precision}."
    publish_table("video-cost", header, rows, note, CAMERAS_PAGE)


def measure_cpu_time(workspace: Workspace, scenes: Sequence[Path]) -> None:
    precision = cpu.get_default_precision()
    baselines = {baseline.name: baseline for baseline in cpu.load_baselines(workspace)}
    checkpoints = cpu.ensure_shared_checkpoints(workspace)
    measurements = cpu.measure_models(
        workspace, precision, checkpoints, list(baselines.values()), 20
    )
    dual = next(item for item in measurements if item.model == "dual ViT-S")
    baseline = baselines[select_baseline(dual, measurements).model]
    bundle = workspace.ensure_dual_bundle("s", cpu.BUNDLE_PRECISIONS[precision])
    functions: list[Callable[[Path], object]] = [
        partial(run_tracking, dualview.load(bundle)),
        partial(run_mog2_baseline, baseline.create_predictor(precision, "whole")),
    ]
    seconds = {
        scene.stem: [measure_cpu_seconds(function, scene) for function in functions]
        for scene in scenes
    }
    seconds["All"] = np.sum(list(seconds.values()), 0).tolist()
    rows = [
        [
            name,
            *(f"{value:.1f}" for value in (vit_s, mog2)),
            f"{mog2 / vit_s:.1f}x ({format_status(mog2 >= MIN_BASELINE_RATIO * vit_s)})",
        ]
        for name, (vit_s, mog2) in seconds.items()
    ]
    header = [
        "Scene",
        "ViT-S",
        "MOG2 baseline",
        f"MOG2 baseline / ViT-S (at least {MIN_BASELINE_RATIO}x)",
    ]
    note = f"CPU seconds, in {precision}. The baseline's classifier is {baseline.name}."
    publish_table("costs", header, rows, note, CAMERAS_PAGE)
