"""Generate camera-trap sites: bursts of stills, hours apart, with and without an animal."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import cast

import cv2
import numpy as np
from numpy.random import Generator

from benchmarks.scenes.cutouts import Cutout
from benchmarks.scenes.stills import composite_foreground, resize_cutout
from benchmarks.scenes.weather import apply_gain_map, create_infrared
from dualview.arrays import Floats, Pixels
from dualview.imaging.boxes import compute_area, compute_intersection
from dualview.imaging.resample import resize
from dualview_testing.traps import write_still

WIDTH, HEIGHT = 1280, 720
FRAME_COUNT_RANGE = 3, 8
OBJECT_SIZE_RANGE = 120, 400  # the longer side, in pixels
EMPTY_FRACTION, UNKNOWN_FRACTION = 0.45, 0.1  # of the bursts; the rest show a known class
NIGHT_FRACTION = 0.25
STATIONARY_FRACTION = 0.2  # of the animals
BLURRED_FRACTION = 0.3  # of a moving animal's frames
MAX_CAMERA_SHIFT_PIXELS = 6
SWAY_PIXELS = 2.5  # the standard deviation of the vegetation's displacement
NOISE_LEVELS = 3
BANNER_HEIGHT = 28
MIN_VISIBLE_FRACTION = 0.5  # of the animal's box, for a still to count as showing it


@dataclass(frozen=True)
class Burst:
    """The ground truth of one trigger. `label` is None if it is empty, and "" if it is unknown."""

    label: str | None
    is_night: bool
    names: list[str]
    visible_names: list[str]  # the stills that show the animal


def create_smooth_field(rng: Generator, column_count: int) -> Floats:
    """Return a frame-sized field that interpolates a grid of standard normal values."""
    grid = rng.standard_normal((column_count * HEIGHT // WIDTH, column_count), np.float32)
    return cast(Floats, cv2.resize(grid, (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC))


def transform_animal(pixels: Pixels, is_moving: bool, rng: Generator) -> Pixels:
    """Return an RGBA cutout rotated, rescaled and perhaps motion-blurred, for one frame."""
    margin = max(pixels.shape[:2]) // 5
    padded = np.pad(pixels, ((margin, margin), (margin, margin), (0, 0)))
    height, width = padded.shape[:2]
    amount = 1 if is_moving else 0.1
    angle, scale = amount * rng.uniform(-20, 20), 1 + amount * rng.uniform(-0.2, 0.1)
    matrix = cv2.getRotationMatrix2D((width / 2, height / 2), angle, scale)
    transformed = cv2.warpAffine(padded, matrix, (width, height))
    if is_moving and rng.random() < BLURRED_FRACTION:
        transformed = cv2.blur(transformed, (int(rng.integers(5, 17)), 1))
    return cast(Pixels, transformed)


def render_burst(
    background: Pixels, cutout: Cutout | None, is_night: bool, rng: Generator
) -> Iterator[tuple[Pixels, bool]]:
    """Yield each RGB frame, and whether it shows the animal.

    Exposure, white balance, shadows and the camera's position differ from burst to burst.
    Vegetation sways and noise changes from frame to frame.
    """
    levels = (np.arange(256)[:, None] / 255) ** rng.uniform(0.8, 1.25)
    gains = 255 * rng.uniform(0.65, 1.2) * rng.uniform(0.92, 1.08, 3)
    tone_curve = (levels * gains).clip(0, 255).astype(np.uint8)[:, None]
    shadows = 1 - rng.uniform(0, 0.3) * create_smooth_field(rng, 7).clip(0, 1)
    infrared = create_infrared(rng)
    shift = rng.uniform(-MAX_CAMERA_SHIFT_PIXELS, MAX_CAMERA_SHIFT_PIXELS, 2).astype(np.float32)
    rows, columns = np.indices((HEIGHT, WIDTH), np.float32)
    size = int(rng.integers(*OBJECT_SIZE_RANGE))
    animal = resize_cutout(cutout, size) if cutout else None
    is_moving = rng.random() >= STATIONARY_FRACTION
    frame_count = int(rng.integers(*FRAME_COUNT_RANGE))
    trigger_index = rng.integers(2)  # the frame in which the animal is at `center`
    center = rng.uniform(0.2, 0.8, 2) * (WIDTH, HEIGHT)
    velocity = is_moving * rng.normal(0, (0.1 * WIDTH, 0.04 * HEIGHT))
    for index in range(frame_count):
        x, y = (
            grid + offset + SWAY_PIXELS * create_smooth_field(rng, 16)
            for grid, offset in zip((columns, rows), shift, strict=True)
        )
        frame = cast(
            Pixels, cv2.remap(background, x, y, cv2.INTER_LINEAR, None, cv2.BORDER_REFLECT)
        )
        is_visible = False
        if animal is not None:
            foreground = transform_animal(animal, is_moving, rng)
            height, width = foreground.shape[:2]
            position = center + (index - trigger_index) * velocity
            left, top = (position - (width / 2, height / 2)).astype(int).tolist()
            composite_foreground(frame, foreground, left, top)
            box = left, top, left + width, top + height
            visible_area = compute_area(compute_intersection(box, (0, 0, WIDTH, HEIGHT)))
            is_visible = visible_area >= MIN_VISIBLE_FRACTION * width * height
        frame = apply_gain_map(cast(Pixels, cv2.LUT(frame, tone_curve)), shadows)
        frame = infrared(frame, 0) if is_night else frame
        noise = NOISE_LEVELS * (1 + is_night) * rng.standard_normal((HEIGHT, WIDTH), np.float32)
        yield cast(Pixels, cv2.add(frame, cv2.merge([noise] * 3), dtype=cv2.CV_8U)), is_visible


def write_site(
    site_directory: Path,
    background: Pixels,
    birds: Iterator[Cutout],
    unknown_objects: Sequence[Cutout],
    burst_count: int,
    rng: Generator,
) -> list[Burst]:
    """Write one camera's JPEG files, each with a capture time and an information banner."""
    background = resize(background, WIDTH, HEIGHT)
    time = datetime(2026, 5, 4)
    bursts: list[Burst] = []
    file_count = 0
    for _ in range(burst_count):
        time += timedelta(seconds=int(rng.integers(120, 6 * 3600)))
        draw, cutout = rng.random(), None
        if draw >= EMPTY_FRACTION + UNKNOWN_FRACTION:
            cutout = next(birds)
        elif draw >= EMPTY_FRACTION:
            cutout = unknown_objects[int(rng.integers(len(unknown_objects)))]
        burst = Burst(cutout.label if cutout else None, rng.random() < NIGHT_FRACTION, [], [])
        for frame, is_visible in render_burst(background, cutout, burst.is_night, rng):
            time += timedelta(seconds=1)
            file_count += 1
            frame[-BANNER_HEIGHT:] = 0
            cv2.putText(
                frame, str(time), (8, HEIGHT - 7), cv2.FONT_HERSHEY_SIMPLEX, 0.7, (255,) * 3
            )
            name = f"{site_directory.name}/DCIM/IMG_{file_count:04}.JPG"
            write_still(site_directory.parent / name, frame[..., ::-1], time)
            burst.names.append(name)
            burst.visible_names.extend([name] if is_visible else [])
        bursts.append(burst)
    return bursts
