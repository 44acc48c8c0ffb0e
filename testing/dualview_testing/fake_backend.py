"""A classifier with predictable fake networks, which recognise pure red, green and blue discs.

They attend to pixels of those colours. The smaller the fraction of a view that such pixels cover,
the greater the out-of-distribution distance. An "unknown" disc is magenta and matches no class.
"""

import cv2
import numpy as np

import dualview
from dualview.formats.spec import ModelSpec
from dualview.imaging.resample import InputFormat
from dualview.inference.backends.base import BackendInfo, InferenceConfig
from dualview.inference.backends.host import HostBackend

SIZE, GRID = 64, 8
DISC_COLORS = {
    "blue": (255, 0, 0),
    "green": (0, 255, 0),
    "red": (0, 0, 255),
    "unknown": (255, 0, 255),
}
SPEC = ModelSpec(
    name="fake",
    labels=("red", "green", "blue"),
    input=InputFormat(SIZE, (0, 0, 0), (1, 1, 1)),
    grid=GRID,
    open_set=True,
)
MIN_COVERAGE = 0.04  # a view with less coverage is out of distribution


def run_network(view, pixels):
    other_channels = np.stack([np.delete(pixels, channel, 1).max(1) for channel in range(3)], 1)
    is_pure = pixels - other_channels > 0.7
    class_coverage = is_pure.mean((2, 3))
    coverage = class_coverage.sum(1)
    logits = (400 * class_coverage).clip(0, 6).astype(np.float32)
    coverage_ratio = MIN_COVERAGE / (coverage + 1e-9)
    distance = np.clip(coverage_ratio ** np.where(coverage_ratio < 1, 0.3, 0.06), 0.5, 3).astype(
        np.float32
    )
    if view == "local":
        return [logits, distance]
    cells = is_pure.any(1).reshape(-1, GRID, SIZE // GRID, GRID, SIZE // GRID).mean((2, 4))
    return [logits, cells.astype(np.float32) + 1e-4, distance]


def create_fake_classifier(closed_set=False, max_batch=4, batches=None, **spec_changes):
    """Return a classifier on the fake networks, with `spec_changes` applied to `SPEC`.

    If `batches` is a list, each forward pass appends its (view, batch size) to it.
    """

    def run(view, pixels):
        if batches is not None:
            batches.append((view, len(pixels)))
        return run_network(view, pixels)

    config = InferenceConfig(
        SPEC.copy_with(**spec_changes), max_batch=max_batch, closed_set=closed_set
    )
    return dualview.Classifier("fake", HostBackend(run, config, BackendInfo("fake", "cpu", "")))


def draw_background(width=640, height=360, seed=0):
    coarse = np.random.default_rng(seed).integers(70, 170, (height // 20, width // 20, 3), np.uint8)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)


def draw_discs(frame, *discs):
    """Return a copy of `frame` with `discs`, each (colour name, x, y, radius)."""
    frame = frame.copy()
    for name, x, y, radius in discs:
        cv2.circle(frame, (round(x), round(y)), round(radius), DISC_COLORS[name], -1)
    return frame
