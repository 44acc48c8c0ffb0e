"""Generate a small data set and a video from the sample photograph.

Usage: `python -m benchmarks.sample_data OUTPUT_DIRECTORY`
"""

import sys
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np

from dualview.formats.artifact import replace_atomically
from dualview.imaging.images import SAMPLE_PHOTO, decode_image
from dualview.imaging.resample import resize
from dualview.streaming.sinks.video_file import VideoFile

IMAGES_PER_CLASS = {"train": 24, "test": 4}
VIDEO_FRAME_COUNT = 30


def write_sample_data(output_directory: Path) -> None:
    """Write `data/`, whose classes are the photograph's thirds, and `pan.mp4`, which pans it."""
    image = decode_image(SAMPLE_PHOTO, "BGR")
    height, width = image.shape[:2]
    rng = np.random.default_rng(0)
    for split, image_count in IMAGES_PER_CLASS.items():
        for class_index, label in enumerate(("left", "middle", "right")):
            class_directory = output_directory / "data" / split / label
            class_directory.mkdir(parents=True)
            for index in range(image_count):
                left = class_index * width // 3 + rng.integers(width // 12)
                top = rng.integers(height // 4)
                crop = image[top : top + height * 3 // 4, left : left + width // 4]
                cv2.imwrite(str(class_directory / f"{index}.jpg"), crop)
    offsets = np.linspace(0, width // 3, VIDEO_FRAME_COUNT).astype(int)
    frames = [resize(image[:, left : left + 2 * width // 3], 640, 480) for left in offsets]
    with closing(VideoFile(output_directory / "pan.mp4", frames[0], 0)) as video:
        for index, frame in enumerate(frames):
            video.write(frame, index / 10)


if __name__ == "__main__":
    with replace_atomically(Path(sys.argv[1])) as temporary_path:
        write_sample_data(temporary_path)
