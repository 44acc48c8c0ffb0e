"""Generate synthetic video from a fixed camera, with ground-truth visits."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import TypedDict, cast

import av
import cv2
import numpy as np
from numpy.random import Generator

from benchmarks.scenes.cutouts import Cutout
from benchmarks.scenes.stills import HEIGHT, WIDTH, composite_foreground, resize_cutout, sample_box
from dualview.arrays import Box, Pixels
from dualview.formats.artifact import replace_atomically
from dualview.imaging.boxes import compute_gap

FRAME_RATE = 10
TRANSIT_SECONDS = 0.3  # to move between off-screen and the resting position
OBJECT_SIZE_RANGE = 160, 400  # pixels
DWELL_SECONDS_RANGE = 1.5, 4.0
STATIONARY_DWELL_SECONDS = 7.0
GAP_SECONDS_RANGE = 1.5, 3.5
STATIONARY_PERIOD = 5  # every nth object is stationary
OVERLAP_PERIOD = 6  # every nth object arrives while the previous one is present
WIND_AMPLITUDE_PIXELS = 3.0
NOISE_STD = 3.0  # 8-bit levels
ILLUMINATION_DRIFT_AMPLITUDE = 0.12
EXPOSURE_GAIN_RANGE = 0.8, 1.2
EXPOSURE_INTERVAL_SECONDS = 17


class GroundTruthVisit(TypedDict):
    """One object's visit. `start` and `end` are in seconds, and exclude its entry and exit.

    `label` is None for an out-of-distribution object, and `still` is True for a stationary one.
    """

    label: str | None
    start: float
    end: float
    still: bool
    box: Box


@dataclass(frozen=True)
class SceneObject:
    """An object that enters the scene, rests at its ground-truth box, and exits."""

    ground_truth: GroundTruthVisit
    pixels: Pixels  # RGBA
    entry_position: tuple[float, float]
    exit_position: tuple[float, float]

    def compute_position(self, time: float, rng: Generator) -> tuple[float, float] | None:
        """Return the top left corner at `time` seconds, or None outside the visit."""
        position = np.array(self.ground_truth["box"][:2], float)
        entry_offset = (self.ground_truth["start"] - time) / TRANSIT_SECONDS
        exit_offset = (time - self.ground_truth["end"]) / TRANSIT_SECONDS
        if max(entry_offset, exit_offset) >= 1:
            return None
        if entry_offset > 0:
            position += entry_offset * (self.entry_position - position)
        elif exit_offset > 0:
            position += exit_offset * (self.exit_position - position)
        elif not self.ground_truth["still"]:
            position += 6 * np.sin([5 * time, 3 * time]) + rng.normal(0, 1.5, 2)
        return position[0], position[1]


def plan_visits(
    cutouts: Sequence[Cutout], background: Pixels, starts_occupied: bool, rng: Generator
) -> list[SceneObject]:
    """Schedule one visit per cutout. With `starts_occupied`, the first begins at time 0."""
    scene_objects: list[SceneObject] = []
    last_end = 0.0
    for ordinal, cutout in enumerate(cutouts, 1):
        pixels = resize_cutout(cutout, int(rng.integers(*OBJECT_SIZE_RANGE)))
        box = sample_box(background, pixels.shape[1], pixels.shape[0], rng)
        start = last_end + rng.uniform(*GAP_SECONDS_RANGE)
        if ordinal % OVERLAP_PERIOD == 0:
            start = scene_objects[-1].ground_truth["start"] + 1
            while compute_gap(box, scene_objects[-1].ground_truth["box"]) < 150:
                box = sample_box(background, pixels.shape[1], pixels.shape[0], rng)
        elif ordinal == 1 and starts_occupied:
            start = 0
        is_stationary = ordinal % STATIONARY_PERIOD == 0
        end = start + (
            STATIONARY_DWELL_SECONDS if is_stationary else rng.uniform(*DWELL_SECONDS_RANGE)
        )
        last_end = max(last_end, end)
        ground_truth = GroundTruthVisit(
            label=cutout.label or None,
            start=round(start, 1),
            end=round(end, 1),
            still=is_stationary,
            box=box,
        )
        scene_objects.append(
            SceneObject(
                ground_truth,
                pixels,
                sample_off_screen_position(rng),
                sample_off_screen_position(rng),
            )
        )
    return scene_objects


def sample_off_screen_position(rng: Generator) -> tuple[float, float]:
    max_size = OBJECT_SIZE_RANGE[1]
    return int(rng.choice([-max_size, WIDTH])), rng.uniform(-max_size, HEIGHT / 2)


def render_frames(
    background: Pixels,
    scene_objects: Sequence[SceneObject],
    rng: Generator,
    indices: range | None = None,
    jitter_rng: Generator | None = None,
) -> Iterator[Pixels]:
    """Yield RGB frames with wind, sensor noise, illumination drift and exposure steps.

    Args:
        background: The empty scene.
        scene_objects: The objects that visit it.
        rng: Determines the wind, noise and exposure.
        indices: The frames to render. By default all, until 3 s after the last visit.
        jitter_rng: Replaces `rng` for the movement of the objects.
    """
    grid = np.dstack(np.meshgrid(np.arange(WIDTH), np.arange(HEIGHT))).astype(np.float32)
    wind_fields = [
        cv2.resize(
            rng.normal(0, WIND_AMPLITUDE_PIXELS / 2, (9, 16, 2)).astype(np.float32), (WIDTH, HEIGHT)
        )
        for _ in range(2)
    ]
    noise = rng.normal(0, NOISE_STD, (7, HEIGHT, WIDTH, 3)).round().astype(np.int8)
    exposure = 1.0
    if indices is None:
        last_end = max(scene_object.ground_truth["end"] for scene_object in scene_objects)
        indices = range(round(FRAME_RATE * (last_end + 3)))
    for frame_index in range(indices.stop):
        time = frame_index / FRAME_RATE
        positions = [each.compute_position(time, jitter_rng or rng) for each in scene_objects]
        if frame_index and frame_index % (FRAME_RATE * EXPOSURE_INTERVAL_SECONDS) == 0:
            exposure = rng.uniform(*EXPOSURE_GAIN_RANGE)
        if frame_index not in indices:
            continue
        displacement = cv2.addWeighted(
            wind_fields[0], math.sin(2.3 * time), wind_fields[1], math.sin(5.1 * time), 0
        )
        frame = cv2.remap(
            background, grid + displacement, None, cv2.INTER_LINEAR, None, cv2.BORDER_REFLECT
        )
        for scene_object, position in zip(scene_objects, positions, strict=True):
            if position:
                composite_foreground(
                    cast(Pixels, frame), scene_object.pixels, round(position[0]), round(position[1])
                )
        gain = exposure * (1 + ILLUMINATION_DRIFT_AMPLITUDE * math.sin(time / 11))
        yield cv2.addWeighted(frame, gain, noise[frame_index % len(noise)], 1, 0, dtype=cv2.CV_8U)  # type: ignore[misc]


def write_scene(path: Path, cutouts: Sequence[Cutout], background: Pixels, seed: int) -> None:
    """Write an H.264 video, and its ground truth as a JSON file of the same name.

    With an odd `seed`, the first object is present in the first frame.
    """
    rng = np.random.default_rng(seed)
    scene_objects = plan_visits(cutouts, background, seed % 2 == 1, rng)
    path.with_suffix(".json").write_text(
        json.dumps([scene_object.ground_truth for scene_object in scene_objects])
    )
    encode_video(path, render_frames(background, scene_objects, rng), (WIDTH, HEIGHT), FRAME_RATE)


def encode_video(
    path: Path, frames: Iterator[Pixels], size: tuple[int, int], frame_rate: float
) -> None:
    """Write RGB `frames` of the given (width, height) as H.264."""
    options = {"preset": "superfast", "crf": "26"}
    with replace_atomically(path) as temporary_path, av.open(str(temporary_path), "w") as container:
        stream = container.add_stream("libx264", Fraction(frame_rate), options)
        stream.codec_context.width, stream.codec_context.height = size
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode(None))
