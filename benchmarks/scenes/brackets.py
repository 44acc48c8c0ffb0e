"""Draw left-hand and right-hand brackets, which are mirror images of each other."""

from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from dualview.arrays import Pixels

WIDTH = 400
HEIGHT = 300
MAX_TILT_DEGREES = 25
# The right-hand bracket, in units of half its height.
OUTLINE = np.array([(-0.6, -1), (-0.1, -1), (-0.1, 0.5), (0.7, 0.5), (0.7, 1), (-0.6, 1)])
HOLES = np.array([(-0.35, -0.7), (-0.35, 0), (0.45, 0.75)])


def draw_bracket(hand: str, rng: Generator) -> Pixels:
    background_color = rng.uniform(40, 110) + rng.uniform(-12, 12, 3)
    bracket_color = rng.uniform(150, 220) + rng.uniform(-10, 10, 3)
    image = np.full((HEIGHT, WIDTH, 3), background_color, np.uint8)
    scale = HEIGHT * rng.uniform(0.22, 0.34)
    affine = cv2.getRotationMatrix2D(
        (0, 0), rng.uniform(-MAX_TILT_DEGREES, MAX_TILT_DEGREES), scale
    )
    affine[:, 2] = np.array([WIDTH, HEIGHT]) * rng.uniform(0.42, 0.58, 2)
    outline = cv2.transform(OUTLINE[None], affine).round().astype(np.int32)
    cv2.fillPoly(image, [outline], bracket_color.tolist(), cv2.LINE_AA)
    for hole in cv2.transform(HOLES[None], affine)[0].round().astype(int):
        cv2.circle(
            image, hole.tolist(), round(0.11 * scale), background_color.tolist(), -1, cv2.LINE_AA
        )
    noisy_image = (image + rng.normal(0, 6, image.shape)).clip(0, 255).astype(np.uint8)
    return noisy_image if hand == "right" else np.ascontiguousarray(noisy_image[:, ::-1])


def write_brackets(output_directory: Path, images_per_class: int, seed: int) -> None:
    rng = np.random.default_rng(seed)
    for hand in ("left", "right"):
        (output_directory / hand).mkdir(parents=True, exist_ok=True)
        for index in range(images_per_class):
            cv2.imwrite(str(output_directory / hand / f"{index:03}.jpg"), draw_bracket(hand, rng))
