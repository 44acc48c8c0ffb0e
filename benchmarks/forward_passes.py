"""Measure the time per forward pass of `predict`, `predict_boxes` and the small-object search."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

import dualview
from benchmarks.scenes.stills import read_backgrounds, sample_box
from benchmarks.tables import publish_table
from benchmarks.workspace import Workspace
from dualview.arrays import Pixels
from dualview.imaging.resample import resize
from dualview.inference.profiling import time_repeatedly

FRAME_SIZES = {"720p": (1280, 720), "4K": (3840, 2160), "24-megapixel": (6000, 4000)}


def measure_passes(workspace: Workspace, bundle: Path) -> None:
    background = np.ascontiguousarray(read_backgrounds()[0][..., ::-1])
    rng = np.random.default_rng(0)
    with dualview.load(bundle) as classifier:
        calls: dict[str, Callable[[], list[dualview.Result]]] = {
            "`predict`, 40 photographs": partial(classifier.predict, workspace.read_images(40))
        }
        for size_name, (width, height) in FRAME_SIZES.items():
            frame: Pixels = resize(background, width, height)
            calls[f"Search, empty {size_name} still"] = partial(classifier.predict, [frame])
            for box_count in (1, 64):
                boxes = [sample_box(frame, height // 4, height // 4, rng) for _ in range(box_count)]
                title = f"`predict_boxes`, {box_count} in a {size_name} frame"
                calls[title] = partial(classifier.predict_boxes, frame, boxes)
        rows = []
        for title, call in calls.items():
            pass_count = sum(result.looks for result in call())
            ms = 1000 * median(time_repeatedly(call, 1))
            rows.append([title, f"{ms:.0f}", pass_count, f"{ms / pass_count:.1f}"])
    header = ["Call", "ms", "Forward passes", "ms per pass"]
    publish_table("passes", header, rows, f"{bundle.name}.")
