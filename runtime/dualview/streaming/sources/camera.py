"""USB and other V4L2 cameras, and a Jetson's CSI cameras."""

import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import cast

import cv2

from dualview.arrays import Pixels
from dualview.errors import SourceError
from dualview.streaming.sources.argus import find_sensor_id
from dualview.streaming.sources.gstreamer import build_csi_pipeline, read_pipeline
from dualview.streaming.sources.pacing import select_capture_fps
from dualview.streaming.sources.parse import Source
from dualview.streaming.sources.source_frame import DecodedFrame, SourceOptions

log = logging.getLogger(__name__)
# Requested in this order. A driver selects the nearest size that it supports.
CAPTURE_SIZES = ((1920, 1080), (1280, 960), (1280, 720), (1024, 768), (800, 600), (640, 480))
DEFAULT_MIN_FPS = 24  # without --fps, the largest size that reaches this rate is selected
FPS_TOLERANCE = 0.99  # accepts 29.97 for 30
MAX_BLANK_FRAMES = 10


def read_camera(source: Source, options: SourceOptions) -> Iterator[DecodedFrame]:
    """Yield frames through V4L2, or through Argus for a Jetson's Bayer sensor.

    Raises:
        SourceError: The camera cannot be opened, or stops delivering frames.
    """
    is_index = not source.location.startswith("/")
    path = f"/dev/video{source.location}" if is_index else os.path.realpath(source.location)
    if (sensor_id := find_sensor_id(Path(path).name)) is not None:
        yield from read_pipeline(source, build_csi_pipeline(str(sensor_id), options), options)
        return
    capture = open_capture(source, path)
    try:
        configure_capture(capture, options)
        while True:
            yield read_next_frame(capture, source, options.timeout), None
    finally:
        capture.release()


def read_next_frame(capture: cv2.VideoCapture, source: Source, timeout_seconds: float) -> Pixels:
    """Return the next frame, skipping the empty or corrupt JPEGs that are common at start-up."""
    deadline = time.monotonic() + timeout_seconds
    for _ in range(MAX_BLANK_FRAMES):
        with suppress(cv2.error):  # an empty buffer
            success, image = capture.read()
            if success:
                return cast(Pixels, image)
        if time.monotonic() > deadline:
            break
    hint = "is it in use, or does its USB bus need a smaller --resolution?"
    raise SourceError(source.name, f"the camera delivers no frames; {hint}")


def open_capture(source: Source, path: str) -> cv2.VideoCapture:
    if sys.platform != "linux":
        capture = cv2.VideoCapture(int(source.location))
    elif not os.path.exists(path):
        raise SourceError(source.name, f"no such camera ({path}); dv-doctor lists the cameras")
    elif not os.access(path, os.R_OK | os.W_OK):
        raise SourceError(source.name, f"no access to {path}: sudo usermod -aG video $USER")
    else:
        capture = cv2.VideoCapture(path, cv2.CAP_V4L2)
    if not capture.isOpened():
        raise SourceError(source.name, "the camera cannot be opened; is it in use?")
    return capture


def configure_capture(capture: cv2.VideoCapture, options: SourceOptions) -> None:
    # Without compression, USB 2 limits 1080p to 5 fps.
    capture.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*"MJPG"))
    size = options.resolution or select_capture_size(capture, options.fps)
    set_mode(capture, size, select_capture_fps(options.fps))
    width, height = options.resolution or (None, None)
    dimensions = (
        ("width", cv2.CAP_PROP_FRAME_WIDTH, width),
        ("height", cv2.CAP_PROP_FRAME_HEIGHT, height),
    )
    for name, property_id, requested in dimensions:
        if requested and round(actual := capture.get(property_id)) != round(requested):
            log.warning("the camera's %s is %g, not %g", name, actual, requested)
    # A higher rate needs no warning, because limit_frame_rate drops the excess frames.
    if options.fps and 0 < (fps := capture.get(cv2.CAP_PROP_FPS)) < FPS_TOLERANCE * options.fps:
        log.warning("the camera's frame rate is %g, not %g", fps, options.fps)


def select_capture_size(capture: cv2.VideoCapture, fps: float | None) -> tuple[int, int]:
    """Return the largest size that reaches `fps`, or else the largest with the highest frame rate.

    OpenCV's default of 640x480 has too little detail for the local view.
    """
    frame_rates = {}
    for size in CAPTURE_SIZES:
        set_mode(capture, size, select_capture_fps(fps))
        frame_rates[size] = capture.get(cv2.CAP_PROP_FPS)
        if frame_rates[size] >= FPS_TOLERANCE * (fps or DEFAULT_MIN_FPS):
            return size
    return max(frame_rates, key=lambda size: frame_rates[size])


def set_mode(capture: cv2.VideoCapture, size: tuple[int, int], fps: float) -> None:
    capture.set(cv2.CAP_PROP_FRAME_WIDTH, size[0])
    capture.set(cv2.CAP_PROP_FRAME_HEIGHT, size[1])
    capture.set(cv2.CAP_PROP_FPS, fps)  # last, because the supported rates depend on the size
