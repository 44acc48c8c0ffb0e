"""Compare tracking with `every_frame`, for a model that classifies the state of a whole frame."""

from contextlib import closing
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

import dualview
from benchmarks.commands import run_dv_command
from benchmarks.tables import CAMERAS_PAGE, format_status, publish_table
from benchmarks.workspace import BACKBONES, Workspace
from dualview.arrays import Pixels
from dualview.imaging.images import SAMPLE_PHOTO, decode_image
from dualview.streaming.sinks.video_file import VideoFile

STATES = ("shut", "open")
IMAGES_PER_STATE = 20
EPOCH_COUNT = 20
FRAMES_PER_INTERVAL = 37
INTERVAL_COUNT = 8
MAX_DELAY_FRAMES = 3


def get_state(frame_index: int) -> str:
    return STATES[frame_index // FRAMES_PER_INTERVAL % 2]


def render_frame(background: Pixels, state: str, rng: Generator) -> Pixels:
    """Draw a hatch on 5% of the sample photograph, and add noise."""
    frame = background.copy()
    cv2.rectangle(frame, (470, 30), (570, 150), (150, 170, 180), -1)
    if state == "open":
        cv2.rectangle(frame, (478, 38), (545, 142), (25, 25, 30), -1)
    noisy_frame: Pixels = (frame + rng.normal(0, 3, frame.shape)).clip(0, 255).astype(np.uint8)
    return noisy_frame


def write_dataset_and_video(output_directory: Path) -> None:
    background = decode_image(SAMPLE_PHOTO, "BGR")
    rng = np.random.default_rng(0)
    for state in STATES:
        class_directory = output_directory / "data" / state
        class_directory.mkdir(parents=True, exist_ok=True)
        for index in range(IMAGES_PER_STATE):
            cv2.imwrite(str(class_directory / f"{index}.jpg"), render_frame(background, state, rng))
    with closing(VideoFile(output_directory / "states.mp4", background, 0)) as video:
        for index in range(INTERVAL_COUNT * FRAMES_PER_INTERVAL):
            frame = render_frame(background, get_state(index), rng)
            gain = 1 + 0.15 * np.sin(index / 50)
            video.write(np.asarray(cv2.convertScaleAbs(frame, alpha=gain)), index / 10)


def measure_frame_states(workspace: Workspace, backbone: str) -> None:
    directory = workspace.cache_directory / f"{backbone}-states"
    checkpoint = directory / "checkpoint"
    if not checkpoint.exists():
        write_dataset_and_video(directory)
        options = "--backbone", BACKBONES[backbone], "--epochs", EPOCH_COUNT, "--resume"
        run_dv_command("train", directory / "data", "--out", checkpoint, *options)
    with dualview.load(workspace.ensure_bundle(checkpoint, "fp16")) as classifier:
        events = list(classifier.stream(directory / "states.mp4").events())
        every_frame_results = list(classifier.stream(directory / "states.mp4", every_frame=True))
    tracked_results = [event for event in events if isinstance(event, dualview.Result)]
    visits = [event for event in events if isinstance(event, dualview.Visit) and event.finished]
    mismatch_indices = [
        tracked.frame
        for tracked, reference in zip(tracked_results, every_frame_results, strict=True)
        if tracked.label != reference.label
    ]
    is_in_time = all(index % FRAMES_PER_INTERVAL < MAX_DELAY_FRAMES for index in mismatch_indices)
    correct_count = sum(result.label == get_state(result.frame) for result in tracked_results)
    row = [
        f"{correct_count} of {len(tracked_results)}",
        f"{len(mismatch_indices)} ({format_status(is_in_time)})",
        f"{len(visits)} for {INTERVAL_COUNT} intervals",
        ", ".join(
            f"{np.mean([result.looks for result in results]):.2f}"
            for results in (tracked_results, every_frame_results)
        ),
    ]
    header = [
        "Correct frames",
        "Frames that differ from `--every-frame`",
        "Visits",
        "Passes per frame: default, `--every-frame`",
    ]
    note = (
        f"ViT-{backbone.title()}. Target: labels differ only within {MAX_DELAY_FRAMES} frames of "
        "a state change."
    )
    publish_table("states", header, [row], note, CAMERAS_PAGE)
