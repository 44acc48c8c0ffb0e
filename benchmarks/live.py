"""Measure the latency, reconnection time and resource leaks of live streams."""

import gc
import time
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from statistics import median
from unittest.mock import patch

import numpy as np
import psutil

import dualview
from benchmarks.tables import format_status, publish_table
from dualview.diagnostics.self_test import BUNDLE
from dualview.inference.profiling import time_repeatedly
from dualview.streaming.sources import Source, SourceOptions, readers
from dualview.streaming.sources.source_frame import DecodedFrame
from dualview_testing.servers import start_rtsp_camera
from dualview_testing.support import find_free_port

FRAMES_PER_RESTART = 5000


def measure_live_streams(bundle: Path, frame_count: int) -> None:
    rows = [measure_latency(bundle), measure_reconnection(), measure_leaks(frame_count)]
    note = (
        "The RTSP server is mediamtx, fed by ffmpeg. Memory includes the benchmark's own imports."
    )
    publish_table("live", ["Metric", "Result", "Target"], rows, note)


def measure_latency(bundle: Path) -> list[str]:
    """Return a table row for the latency of results, in multiples of the inference time."""
    image = dualview.read_image(dualview.SAMPLE_PHOTO)
    with dualview.load(bundle, threshold=1) as classifier:
        inference_seconds = median(time_repeatedly(lambda: classifier(image), 1))

        def generate_frames(source: Source, options: SourceOptions) -> Iterator[DecodedFrame]:
            while True:
                time.sleep(inference_seconds / 10)
                yield image, None

        with patch.object(readers, readers.decode_frames.__name__, generate_frames):
            results = islice(classifier.stream(0, every_frame=True), 400)
            latencies_ms = np.array([result.latency_ms for result in results])
    latencies = latencies_ms / 1000 / inference_seconds
    early = np.median(latencies[:100])
    late = np.median(latencies[-100:])
    return [
        "Latency in inference times, with a source 10x faster than the model",
        f"{early:.2f} early, {late:.2f} late, {latencies.max():.2f} maximum",
        f"2.1 {format_status(latencies.max() <= 2.1)}",
    ]


def measure_reconnection() -> list[str]:
    """Return a table row for the longest delay from a server restart to a new result."""
    port = find_free_port()
    delays = []
    with (
        dualview.load(BUNDLE) as classifier,
        classifier.stream(f"rtsp://127.0.0.1:{port}/cam") as stream,
    ):
        for outage_seconds in (0, 1, 4, 8):
            time.sleep(outage_seconds)
            with start_rtsp_camera(port):
                restarted_at = time.time()
                next(result for result in stream if (result.time or 0) > restarted_at)
                delays.append(time.time() - restarted_at)
    return [
        "Time to the first result after an RTSP server restarts",
        f"{max(delays):.1f} s maximum",
        f"5 s {format_status(max(delays) < 5)}",
    ]


def measure_leaks(frame_count: int) -> list[str]:
    """Return a table row for resource growth over `frame_count` frames, with server restarts."""
    port = find_free_port()
    process = psutil.Process()
    samples = []
    with dualview.load(BUNDLE) as classifier, ExitStack() as server:
        stream = classifier.stream([f"rtsp://127.0.0.1:{port}/cam"] * 4, smooth=0.5)
        for _ in range(frame_count // FRAMES_PER_RESTART):
            server.enter_context(start_rtsp_camera(port, rate=250))
            for _ in islice(stream, FRAMES_PER_RESTART):
                pass
            gc.collect()
            samples.append(
                (round(process.memory_info().rss / 1e6), process.num_threads(), process.num_fds())
            )
            server.close()
        reconnect_count = sum(
            snapshot.reconnect_count for snapshot in stream.source_registry.get_snapshots()
        )
    early, late = (np.max(window, 0) for window in (samples[2:5], samples[-3:]))
    is_stable = bool((late - early <= [10, 0, 0]).all())
    return [
        f"MB, threads and file descriptors over {stream.stats.frames:,} frames and "
        f"{reconnect_count} reconnects",
        f"{early.tolist()} early, {late.tolist()} late",
        f"no growth {format_status(is_stable)}",
    ]
