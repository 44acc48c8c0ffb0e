"""Render clips of birds that arrive and leave, under a sequence of effects."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import cycle
from typing import TypedDict, cast

import cv2
import numpy as np
from numpy.random import Generator

from benchmarks.scenes.cutouts import Cutout
from benchmarks.scenes.stills import composite_foreground, resize_cutout
from benchmarks.scenes.videos import NOISE_STD, GroundTruthVisit, SceneObject
from benchmarks.scenes.weather import Effect
from dualview.arrays import Box, Pixels

ANY_LABEL = "*"  # also matches unknown
MIN_RESTLESS_SIZE = 100  # pixels; the fixed jitter of a resting bird is too large for a smaller one


class ExpectedVisit(TypedDict):
    """An entry of `expected.json`. Times are in seconds."""

    label: str
    start: float
    end: float


@dataclass
class Clip:
    """A clip's content. `has_color` is False if the birds' labels cannot be expected."""

    background: Pixels  # RGB
    duration_seconds: float = 12
    frame_rate: float = 10
    birds: list[SceneObject] = field(default_factory=list)
    effects: list[Effect] = field(default_factory=list)
    has_color: bool = True
    has_flights: bool = True  # False in a time-lapse

    def list_expected_visits(self) -> list[ExpectedVisit]:
        return [
            ExpectedVisit(
                label=truth["label"] if self.has_color and truth["label"] else ANY_LABEL,
                start=truth["start"],
                end=min(truth["end"], self.duration_seconds),
            )
            for truth in (bird.ground_truth for bird in self.birds)
        ]

    def render_frames(self, rng: Generator) -> Iterator[Pixels]:
        noise = cycle(
            rng.normal(0, NOISE_STD, (7, *self.background.shape[:2], 1))
            .astype(np.int8)
            .repeat(3, 3)
        )
        margin = 1 if self.has_flights else 0.01
        for index in range(round(self.frame_rate * self.duration_seconds)):
            time = index / self.frame_rate
            frame = self.background.copy()
            for bird in self.birds:
                truth = bird.ground_truth
                is_near = truth["start"] - margin <= time <= truth["end"] + margin
                if is_near and (position := bird.compute_position(time, rng)):
                    composite_foreground(frame, bird.pixels, *map(round, position))
            for effect in self.effects:
                frame = effect(frame, time)
            yield cast(Pixels, cv2.add(frame, next(noise), dtype=cv2.CV_8U))


def create_bird(
    cutout: Cutout, size: int, bounds: Box, interval: Sequence[float], rng: Generator
) -> SceneObject:
    """Return a bird of `size` pixels that rests inside `bounds` during `interval`, in seconds."""
    pixels = resize_cutout(cutout, size)
    height, width = pixels.shape[:2]
    left = int(rng.integers(bounds[0], bounds[2] - width))
    top = int(rng.integers(bounds[1], bounds[3] - height))
    truth = GroundTruthVisit(
        label=cutout.label,
        start=interval[0],
        end=interval[1],
        still=size < MIN_RESTLESS_SIZE or rng.random() < 0.5,
        box=(left, top, left + width, top + height),
    )
    entry, exit_ = ((left + rng.uniform(-2, 2) * size, -size) for _ in range(2))
    return SceneObject(truth, pixels, entry, exit_)
