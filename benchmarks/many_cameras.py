"""Measure tracking on many concurrent RTSP cameras, each with one visit a minute."""

import multiprocessing
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import av
import numpy as np
import psutil

import dualview
from benchmarks.scenes.cameras import (
    DURATION_SECONDS,
    KEYFRAME_INTERVAL,
    Feed,
    read_feeds,
    write_feeds,
)
from benchmarks.scenes.cutouts import extract_cutouts
from benchmarks.scenes.scoring import is_match
from benchmarks.scenes.videos import FRAME_RATE
from benchmarks.tables import CAMERAS_PAGE, publish_table
from benchmarks.tracking_cost import Mog2Detector
from benchmarks.workspace import Workspace
from dualview.arrays import Box
from dualview.imaging.lazy_image import LazyImage
from dualview_testing.rtsp_server import Playback, start_rtsp_server
from dualview_testing.support import find_free_port, is_listening, wait_until

CAMERA_COUNTS = 12, 48, 96
BASELINE_CAMERA_COUNTS = 12, 24
FEED_COUNT = 24
SAMPLE_STRIDE = 25  # of the test images, of which about two thirds have a usable mask
MEMORY_SAMPLE_SECONDS = 30  # by then, every camera has allocated its decoder
MAX_DELAY_SECONDS = 5
HEADER = [
    "Design",
    "Cameras",
    "Visits found",
    "Right label",
    "False visits",
    "Start within 0.5 s",
    "Latest start, s",
    "Longest delay, s",
    "Frames analysed",
    "Passes/s per camera",
    "Cores used",
    f"MB at {MEMORY_SAMPLE_SECONDS} s and the end",
]


@dataclass
class RunLog:
    """What one design reported. Times are Unix times."""

    visits: list[tuple[dualview.Visit, float]] = field(default_factory=list)  # with report times
    frame_count: int = 0
    pass_count: int = 0


Design = Callable[[dict[str, str], threading.Event], RunLog]  # takes URLs by name, and a stop event


def run_dualview(
    classifier: dualview.Classifier, urls: dict[str, str], stop_event: threading.Event
) -> RunLog:
    log = RunLog()
    report_times: dict[int, float] = {}
    with classifier.stream([f"{name}={url}" for name, url in urls.items()]) as stream:

        def stop_on_event() -> None:
            stop_event.wait()
            stream.stop()

        threading.Thread(target=stop_on_event, daemon=True).start()
        for event in stream.events():
            if isinstance(event, dualview.Result):
                for sighting in event.subjects:
                    report_times.setdefault(sighting.id, time.time())
            elif isinstance(event, dualview.Visit) and event.finished:
                log.visits.append((event, report_times.get(event.id, time.time())))
        log.frame_count, log.pass_count = stream.stats.frames, stream.stats.looks
    return log


def run_mog2(
    classifier: dualview.Classifier, urls: dict[str, str], stop_event: threading.Event
) -> RunLog:
    """Decode every frame, and classify the moving regions of each camera's newest one.

    It has no tracker, so each classified region is logged as a visit of one frame.
    """
    log = RunLog()
    newest_frames: dict[str, tuple[av.VideoFrame, float]] = {}

    def read_camera(name: str) -> None:
        options = {"rtsp_transport": "tcp", "analyzeduration": "500000", "fpsprobesize": "0"}
        with (
            suppress(av.error.FFmpegError),
            av.open(urls[name], options=options, timeout=10) as container,
        ):
            for frame in container.decode(video=0):
                newest_frames[name] = frame, time.time()
                if stop_event.is_set():
                    return

    readers = [threading.Thread(target=read_camera, args=(name,)) for name in urls]
    for reader in readers:
        reader.start()
    detectors = {name: Mog2Detector() for name in urls}
    while not stop_event.wait(0.005):
        for name in list(newest_frames):
            frame, frame_time = newest_frames.pop(name)
            image, boxes = detectors[name].detect_regions(frame)
            log.frame_count += 1
            log.pass_count += len(boxes)
            for box, result in zip(boxes, classifier.predict_boxes(image, boxes), strict=True):
                log.visits.append((build_visit(name, result, box, frame_time), time.time()))
    for reader in readers:
        reader.join()
    return log


def build_visit(name: str, result: dualview.Result, box: Box, frame_time: float) -> dualview.Visit:
    return dualview.Visit(
        source=name,
        id=0,
        label=result.label,
        class_id=result.class_id,
        confidence=result.confidence,
        top=result.top,
        start=frame_time,
        end=frame_time,
        box=box,
        picture=LazyImage(np.zeros((1, 1, 3), np.uint8)),
    )


def serve_playbacks(playbacks: dict[str, Playback], port: int) -> None:
    with start_rtsp_server(playbacks, port):
        threading.Event().wait()


@contextmanager
def start_cameras(playbacks: dict[str, Playback]) -> Iterator[dict[str, str]]:
    """Serve `playbacks` from another process, and yield their URLs by name."""
    port = find_free_port()
    process = multiprocessing.get_context("fork").Process(
        target=serve_playbacks, args=(playbacks, port)
    )
    process.start()
    try:
        wait_until(lambda: is_listening(port))
        yield {name: f"rtsp://127.0.0.1:{port}/{name}" for name in playbacks}
    finally:
        process.kill()
        process.join()


def score_run(
    log: RunLog, feeds: dict[str, Feed], playbacks: dict[str, Playback], is_tracked: bool
) -> list[object]:
    """Return the cells from "Visits found" to "Longest delay"."""
    correct_count = matched_count = 0
    start_errors = []
    delays = []
    for name, (_, expected) in feeds.items():
        origin = playbacks[name].start_time
        visits = [
            (
                replace(visit, start=(visit.start or 0) - origin, end=(visit.end or 0) - origin),
                at - origin,
            )
            for visit, at in log.visits
            if visit.source == name
        ]
        if matches := [(visit, at) for visit, at in visits if is_match(visit, expected)]:
            matched_count += len(matches)
            best = max((visit for visit, _ in matches), key=lambda visit: visit.confidence)
            correct_count += best.label == expected["label"]
            start = min(visit.start or 0 for visit, _ in matches)
            start_errors.append(start - expected["start"])
            delays.append(min(at for _, at in matches) - expected["start"])
    return [
        f"{len(delays)} ({len(delays) / len(feeds):.0%})",
        correct_count,
        len(log.visits) - matched_count if is_tracked else "",
        sum(abs(error) <= 0.5 for error in start_errors),
        f"{max(start_errors):.1f}" if start_errors else "",
        f"{max(delays):.1f}" if delays else "",
    ]


def measure_design(
    design: Design, all_feeds: Sequence[Feed], camera_count: int, is_tracked: bool = True
) -> list[object]:
    """Run `design` on `camera_count` cameras, and return a table row without its first cell."""
    rng = np.random.default_rng(0)
    # Fewer cameras than feeds take a sample that covers the whole minute.
    order = rng.permutation(len(all_feeds))
    feeds = {
        f"camera{index}": all_feeds[order[index % len(order)]] for index in range(camera_count)
    }
    start_time = time.time() + 1
    playbacks = {
        # The keyframes of real cameras are not synchronised.
        name: Playback(feed.frames, FRAME_RATE, KEYFRAME_INTERVAL, start_time + 2 * rng.random())
        for name, feed in feeds.items()
    }
    stop_event = threading.Event()
    memory_mb: list[float] = []

    def control_run() -> None:
        for seconds in (MEMORY_SAMPLE_SECONDS, DURATION_SECONDS):
            time.sleep(start_time + seconds - time.time())
            memory_mb.append(psutil.Process().memory_info().rss / 1e6)
        stop_event.set()

    with start_cameras(playbacks) as urls:
        threading.Thread(target=control_run, daemon=True).start()
        cpu_seconds_before = time.process_time()
        log = design(urls, stop_event)
        core_usage = (time.process_time() - cpu_seconds_before) / (time.time() - start_time)
    camera_seconds = sum(
        start_time + DURATION_SECONDS - each.start_time for each in playbacks.values()
    )
    row = [
        camera_count,
        *score_run(log, feeds, playbacks, is_tracked),
        f"{log.frame_count / (FRAME_RATE * camera_seconds):.0%}",
        f"{log.pass_count / camera_seconds:.2f}",
        f"{core_usage:.2f}",
        ", ".join(f"{value:.0f}" for value in memory_mb),
    ]
    print(row, flush=True)
    return row


def ensure_feeds(workspace: Workspace) -> list[Feed]:
    path = workspace.cache_directory / "feeds.pickle"
    if not path.exists():
        samples = workspace.list_test_samples()[::SAMPLE_STRIDE]
        write_feeds(
            path, extract_cutouts(samples, workspace.cache_directory / "masks")[:FEED_COUNT]
        )
    return read_feeds(path)


def measure_capacity(workspace: Workspace, bundle: Path) -> None:
    feeds = ensure_feeds(workspace)
    with dualview.load(bundle) as classifier:
        design = partial(run_dualview, classifier)
        rows = [["dualview", *measure_design(design, feeds, count)] for count in CAMERA_COUNTS]
    with dualview.load(bundle, threshold=0, closed_set=True) as classifier:
        design = partial(run_mog2, classifier)
        for count in BASELINE_CAMERA_COUNTS:
            rows.append(["MOG2", *measure_design(design, feeds, count, is_tracked=False)])
    publish_capacity(rows, classifier.info.precision)


def publish_capacity(rows: Sequence[Sequence[object]], precision: str) -> None:
    note = (
        f"ViT-Ti (`--preset fast`) in {precision}, on {os.cpu_count()} cores, which also run the "
        "RTSP server. Targets: 95% of the visits with 48 cameras; with 96, 70% of them, none "
        f"over {MAX_DELAY_SECONDS} s late, and flat memory."
    )
    publish_table("many-cameras", HEADER, rows, note, CAMERAS_PAGE)
