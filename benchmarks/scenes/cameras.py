"""Generate 1080p camera feeds with one visit each, as H.264 with a fixed keyframe interval.

Feeds share the frames of their empty background, and differ in the groups of pictures that
contain their visit.
"""

import math
import pickle
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.scenes.cutouts import Cutout
from benchmarks.scenes.stills import read_background
from benchmarks.scenes.videos import (
    FRAME_RATE,
    TRANSIT_SECONDS,
    GroundTruthVisit,
    SceneObject,
    plan_visits,
    render_frames,
)
from dualview.formats.artifact import replace_atomically
from dualview_testing.rtsp_server import encode_h264

BACKGROUND_NAMES = ("Garden", "GreenMeadow")
KEYFRAME_INTERVAL = 2 * FRAME_RATE  # frames
FIRST_VISIT_SECONDS = 10
VISIT_WINDOW_SECONDS = 60  # the visits start within it, which makes one a minute for each camera
DURATION_SECONDS = 78


class Feed(NamedTuple):
    frames: list[bytes]
    visit: GroundTruthVisit


def render_feeds(background_name: str, cutouts: Sequence[Cutout], seed: int) -> list[Feed]:
    """Return one feed for each cutout, with the visits spread over `VISIT_WINDOW_SECONDS`."""
    background = read_background(background_name)
    rng = np.random.default_rng(seed)

    def encode_frames(scene_objects: Sequence[SceneObject], indices: range) -> list[bytes]:
        scene_rng = np.random.default_rng(seed)  # the same wind and exposure in every feed
        images = render_frames(background, scene_objects, scene_rng, indices, rng)
        frames: list[bytes] = encode_h264(images, FRAME_RATE, KEYFRAME_INTERVAL)
        return frames

    empty_frames = encode_frames([], range(DURATION_SECONDS * FRAME_RATE))
    feeds = []
    for index, planned in enumerate(plan_visits(cutouts, background, False, rng)):
        visit = planned.ground_truth.copy()
        start = FIRST_VISIT_SECONDS + VISIT_WINDOW_SECONDS * (index + rng.random()) / len(cutouts)
        end = min(start + visit["end"] - visit["start"], DURATION_SECONDS - 4)
        visit["start"], visit["end"] = round(start, 1), round(end, 1)
        groups_per_second = FRAME_RATE / KEYFRAME_INTERVAL
        first = KEYFRAME_INTERVAL * int((visit["start"] - TRANSIT_SECONDS) * groups_per_second)
        last = KEYFRAME_INTERVAL * math.ceil((visit["end"] + TRANSIT_SECONDS) * groups_per_second)
        frames = empty_frames.copy()
        frames[first:last] = encode_frames(
            [replace(planned, ground_truth=visit)], range(first, last)
        )
        feeds.append(Feed(frames, visit))
    return feeds


def write_feeds(path: Path, cutouts: Sequence[Cutout]) -> None:
    """Write one feed for each cutout, on alternating backgrounds."""
    count = len(BACKGROUND_NAMES)
    groups = [
        render_feeds(name, cutouts[seed::count], seed) for seed, name in enumerate(BACKGROUND_NAMES)
    ]
    feeds = [feed for group in zip(*groups, strict=False) for feed in group]
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(pickle.dumps(feeds))  # stores each shared frame once


def read_feeds(path: Path) -> list[Feed]:
    feeds: list[Feed] = pickle.loads(path.read_bytes())
    return feeds
