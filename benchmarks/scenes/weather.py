"""Effects on RGB frames: infrared, precipitation, insects, headlights and camera shake."""

import math
from collections.abc import Callable
from functools import cache
from typing import cast

import cv2
import numpy as np
from numpy.random import Generator

from dualview.arrays import Floats, Pixels

Effect = Callable[[Pixels, float], Pixels]  # from a frame and its time in seconds to a new frame


def scale_brightness(frame: Pixels, gain: float) -> Pixels:
    return cast(Pixels, cv2.convertScaleAbs(frame, alpha=gain))


def apply_gain_map(frame: Pixels, gain: Floats) -> Pixels:
    return cast(Pixels, cv2.multiply(frame, cv2.merge([gain] * 3), dtype=cv2.CV_8U))


@cache
def compute_vignette(height: int, width: int, strength: float) -> Floats:
    y, x = (np.linspace(-1, 1, size, dtype=np.float32) for size in (height, width))
    return cast(Floats, 1 - strength * (y[:, None] ** 2 + x**2) / 2)


def create_infrared(rng: Generator) -> Effect:
    """Return a monochrome view with other channel weights, lit from the camera's position."""
    weights = np.tile(rng.dirichlet([4, 3, 2]) * rng.uniform(0.7, 1.2), (3, 1))
    strength = rng.uniform(0.2, 0.8)

    def apply(frame: Pixels, _: float) -> Pixels:
        gray = cast(Pixels, cv2.transform(frame, weights))
        return apply_gain_map(gray, compute_vignette(*frame.shape[:2], strength))

    return apply


def add_overlay(frame: Pixels, overlay: Pixels) -> Pixels:
    return cast(Pixels, cv2.add(frame, cv2.merge([cv2.GaussianBlur(overlay, (3, 3), 0)] * 3)))


def create_rain(rng: Generator) -> Effect:
    """Return bright streaks that are independent from frame to frame."""
    drop_count, slant = rng.integers(8, 45), rng.uniform(-0.3, 0.3)

    def apply(frame: Pixels, _: float) -> Pixels:
        height, width = frame.shape[:2]
        overlay = np.zeros((height, width), np.uint8)
        for x, y, proximity in rng.random((rng.poisson(drop_count), 3)):
            size = 0.2 + 0.8 * proximity**2
            start = np.array([x * width, (y - 0.15) * height])
            end = start + 0.35 * height * size * np.array([slant, 1])
            first, last = (tuple(map(int, point)) for point in (start, end))
            cv2.line(overlay, first, last, (40 + 160 * size,), max(1, round(size * height / 45)))
        return add_overlay(frame, overlay)

    return apply


def create_snow(rng: Generator) -> Effect:
    """Return flakes that fall along smooth paths, the near ones larger and faster."""
    flakes = rng.random((rng.integers(25, 90), 4))
    speed = rng.uniform(0.4, 1.2)  # of the nearest flake, in frame heights per second

    def apply(frame: Pixels, time: float) -> Pixels:
        height, width = frame.shape[:2]
        overlay = np.zeros((height, width), np.uint8)
        for x, y, proximity, phase in flakes:
            size = 0.15 + 0.85 * proximity**3
            fall_count, row = divmod(y + speed * (0.25 + 0.75 * size) * time, 1)
            column = (x + 0.37 * fall_count + 0.015 * math.sin(2 * time + 7 * phase)) % 1
            center = round(column * width), round(row * height)
            cv2.circle(overlay, center, round(size * height / 36), (90 + 110 * size,), -1)
        return add_overlay(frame, overlay)

    return apply


def create_moth(rng: Generator) -> Effect:
    """Return an overexposed, motion-blurred insect that loops in front of the lens."""
    frequencies, phases = rng.uniform(1.2, 3.5, 2), rng.uniform(0, 7, 3)
    thickness = rng.uniform(0.03, 0.07)

    def apply(frame: Pixels, time: float) -> Pixels:
        height, width = frame.shape[:2]
        overlay = np.zeros((height, width), np.uint8)
        if math.sin(1.7 * time + phases[2]) > -0.6:
            positions = (
                0.5 + 0.4 * np.sin(frequencies * t + phases[:2]) for t in (time, time + 0.04)
            )
            first, last = ((round(x * width), round(y * height)) for x, y in positions)
            cv2.line(overlay, first, last, (220,), round(thickness * height))
        return add_overlay(frame, overlay)

    return apply


def create_headlights(rng: Generator, start: float, end: float) -> Effect:
    """Return a soft-edged beam that clips, and crosses the frame from `start` to `end` seconds."""
    peak_gain, row = rng.uniform(4, 12), rng.uniform(0.4, 0.8)
    radii, exponent = rng.uniform((0.1, 0.12), (0.2, 0.3)), rng.uniform(2, 5)

    def apply(frame: Pixels, time: float) -> Pixels:
        y, x = (np.linspace(0, 1, size, dtype=np.float32) for size in frame.shape[:2])
        column = -0.4 + 1.8 * (time - start) / (end - start)
        horizontal, vertical = (
            np.exp(-(np.abs(offsets / radius) ** exponent))
            for offsets, radius in zip((x - column, y - row), radii, strict=True)
        )
        return apply_gain_map(frame, (1 + peak_gain * np.outer(vertical, horizontal)).astype("f"))

    return apply


def create_shake(rng: Generator, start_times: list[float]) -> Effect:
    """Return a damped oscillation of the camera, with some roll, from each of `start_times`."""
    amplitude = rng.uniform(0.005, 0.016)  # in frame widths

    def apply(frame: Pixels, time: float) -> Pixels:
        height, width = frame.shape[:2]
        envelope = sum(math.exp(1.5 * (start - time)) for start in start_times if start <= time)
        x, y, roll = envelope * amplitude * rng.uniform(-1, 1, 3)
        matrix = cv2.getRotationMatrix2D((width / 2, height / 2), 15 * roll, 1)
        matrix[:, 2] += x * width, y * width
        warped = cv2.warpAffine(frame, matrix, (width, height), borderMode=cv2.BORDER_REFLECT)
        return cast(Pixels, warped)

    return apply


def limit_effect(effect: Effect, start: float, end: float = math.inf) -> Effect:
    """Return `effect`, applied only from `start` to `end` seconds."""
    return lambda frame, time: effect(frame, time) if start <= time < end else frame
