"""Sample frames from a video or a camera, and save them as unlabelled images."""

import logging
import time
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import cv2
from tqdm import tqdm

from dualview.datasets import Sample
from dualview.streaming.sources import SourceFrame

log = logging.getLogger(__name__)
CAMERA_FRAME_COUNT = 192
CAMERA_INTERVAL_SECONDS = 0.2
WARMUP_INTERVAL_COUNT = 5  # lets automatic exposure converge
UNLABELED = ""


def sample_camera_frames(frames: Iterator[SourceFrame]) -> Iterator[SourceFrame]:
    """Return `CAMERA_FRAME_COUNT` frames, at least `CAMERA_INTERVAL_SECONDS` apart."""
    log.info(
        "recording for %.0f s; point the camera at a representative scene",
        CAMERA_FRAME_COUNT * CAMERA_INTERVAL_SECONDS,
    )

    def throttle_frames() -> Iterator[SourceFrame]:
        next_sample_at = time.monotonic() + WARMUP_INTERVAL_COUNT * CAMERA_INTERVAL_SECONDS
        for frame in frames:
            if time.monotonic() >= next_sample_at:
                next_sample_at = time.monotonic() + CAMERA_INTERVAL_SECONDS
                yield frame

    return islice(throttle_frames(), CAMERA_FRAME_COUNT)


def save_frames(
    frames: Iterable[SourceFrame], output_directory: Path, max_count: int
) -> list[Sample]:
    """Save at most `max_count` evenly spaced frames as JPEG files, which bounds memory use.

    The total frame count is unknown, so the stride doubles whenever `max_count` is exceeded.
    """
    samples: list[Sample] = []
    stride = 1
    for index, frame in enumerate(tqdm(frames, "reading frames", disable=None, leave=False)):
        if index % stride:
            continue
        path = output_directory / f"{index}.jpg"
        path.write_bytes(cv2.imencode(".jpg", frame.image, [cv2.IMWRITE_JPEG_QUALITY, 98])[1].data)
        samples.append(Sample(path, UNLABELED))
        if len(samples) > max_count:
            for dropped in samples[1::2]:
                dropped.path.unlink()
            samples = samples[::2]
            stride *= 2
    return samples
