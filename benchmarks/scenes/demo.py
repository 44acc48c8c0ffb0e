"""Generate the demo video, in which the sample photograph's cup moves onto a drawn table.

Usage: `python -m benchmarks.scenes.demo FILE`
"""

import sys
from pathlib import Path

import cv2
import numpy as np

from benchmarks.scenes.cutouts import Cutout
from benchmarks.scenes.stills import HEIGHT, WIDTH
from benchmarks.scenes.videos import write_scene
from dualview.arrays import Pixels
from dualview.imaging.images import SAMPLE_PHOTO, read_image

VISIT_COUNT = 3


def create_cup_cutout() -> Cutout:
    image = read_image(SAMPLE_PHOTO)
    height, width = image.shape[:2]
    mask = np.zeros((height, width), np.uint8)
    center = round(0.47 * width), round(0.51 * height)
    cv2.ellipse(mask, center, (round(0.35 * width), round(0.48 * height)), 0, 0, 360, [255], -1)
    x, y, box_width, box_height = cv2.boundingRect(mask)
    return Cutout("cup", np.dstack([image, mask])[y : y + box_height, x : x + box_width].copy())


def draw_table() -> Pixels:
    grain = np.random.default_rng(0).normal(0, 9, (160, 6)).astype(np.float32)
    planks = cv2.resize(grain, (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)
    planks[np.arange(HEIGHT) % 216 < 5] -= 60
    wood: Pixels = (planks[..., None] + (190, 160, 120)).clip(0, 255).astype(np.uint8)
    return wood


if __name__ == "__main__":
    write_scene(Path(sys.argv[1]), [create_cup_cutout()] * VISIT_COUNT, draw_table(), seed=0)
