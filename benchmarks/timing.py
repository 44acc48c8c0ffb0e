"""Time functions against each other, and measure the throughput of `dv-run`."""

import os
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import cv2
import psutil

from benchmarks.commands import build_dv_command
from dualview.arrays import Pixels
from dualview.imaging.images import decode_image

MEMORY_SAMPLE_INTERVAL = 8  # frames


class RunMeasurement(NamedTuple):
    """The throughput of one `dv-run` process, and its resident memory near the start and end."""

    frames_per_second: float
    early_megabytes: float
    late_megabytes: float


def time_interleaved(
    functions: Mapping[str, Callable[[Sequence[Pixels]], object]],
    frames: Sequence[Pixels],
    chunk_size: int,
) -> dict[str, float]:
    """Return each function's mean time per frame in milliseconds, after one warm-up call.

    The functions alternate on chunks of `chunk_size` frames, so that a change in the machine's
    load affects them equally.
    """
    seconds = dict.fromkeys(functions, 0.0)
    for start in range(0, len(frames), chunk_size):
        for name, function in functions.items():
            if not start:
                function(frames[:chunk_size])
            time.sleep(0.05)  # lets the previous function's threads stop spinning
            started_at = time.perf_counter()
            function(frames[start : start + chunk_size])
            seconds[name] += time.perf_counter() - started_at
    return {name: 1000 * total / len(frames) for name, total in seconds.items()}


def time_dv_run(*arguments: object) -> RunMeasurement:
    """Run `dv-run`, and measure it from its first result to its exit."""
    timestamps = []
    megabytes = []
    command = build_dv_command("run", "--json", *arguments)
    with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        for index, _ in enumerate(process.stdout):
            timestamps.append(time.perf_counter())
            if index % MEMORY_SAMPLE_INTERVAL == 0:
                with suppress(psutil.Error):
                    megabytes.append(process.memory_info().rss / 1e6)
    frames_per_second = (len(timestamps) - 1) / (time.perf_counter() - timestamps[0])
    return RunMeasurement(frames_per_second, megabytes[len(megabytes) // 5], megabytes[-2])


def write_jpeg_directory(
    output_directory: Path, images: Sequence[Pixels], file_count: int
) -> list[Pixels]:
    """Write `file_count` JPEG files that cycle through `images`, as input for `time_dv_run`.

    Returns:
        The distinct files, decoded as BGR.
    """
    output_directory.mkdir()
    paths = [output_directory / f"{index:05}.jpg" for index in range(file_count)]
    for path, image in zip(paths, images, strict=False):
        cv2.imwrite(str(path), image)
    for path, original in zip(paths[len(images) :], cycle(paths[: len(images)])):
        os.link(original, path)
    return [decode_image(path, "BGR") for path in paths[: len(images)]]
