"""Measure the overhead of `dv-run` and `stream` over `predict`, and the start-up cost."""

import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from statistics import fmean, harmonic_mean, median
from tempfile import TemporaryDirectory
from unittest.mock import patch

import cv2

import dualview
from benchmarks.tables import format_status, publish_table
from benchmarks.timing import time_dv_run, write_jpeg_directory
from benchmarks.workspace import Workspace
from dualview.arrays import Pixels
from dualview.imaging.resample import resize
from dualview.inference.profiling import time_repeatedly
from dualview.streaming.sources import Source, SourceOptions, open_frames, readers
from dualview.streaming.sources.source_frame import DecodedFrame

FULL_DECODE_OPTIONS = "--roi", "0,0,1,1"  # an ROI disables reduced JPEG decoding
STARTUP_PROGRAM = """
import sys, time; started_at = time.perf_counter()
import dualview; classifier = dualview.load(backend=sys.argv[1])
seconds = time.perf_counter() - started_at
from dualview.diagnostics.timing import get_peak_memory; print(seconds, get_peak_memory() / 1e6)
"""


def measure_predict_rate(bundle: Path, frames: Sequence[Pixels]) -> float:
    """Return the frames per second of `predict`, after a warm-up."""
    with dualview.load(bundle) as classifier:
        classifier.predict(frames[:8])
        started_at = time.perf_counter()
        classifier.predict(frames)
        return len(frames) / (time.perf_counter() - started_at)


def compare_with_predict(
    title: str, bundle: Path, frames: Sequence[Pixels], *arguments: object
) -> list[str]:
    """Return a table row that compares `dv-run` on `arguments` with `predict` on `frames`."""
    # `predict` is timed before and after, to cancel a change in the machine's load.
    rate_before = measure_predict_rate(bundle, frames)
    run = time_dv_run("--model", bundle, "--every-frame", *arguments)
    predict_rate = harmonic_mean([rate_before, measure_predict_rate(bundle, frames)])
    return [
        title,
        f"{predict_rate:.1f}",
        f"{run.frames_per_second:.1f}",
        f"{run.frames_per_second / predict_rate:.0%}",
        f"{run.early_megabytes:.0f}, {run.late_megabytes:.0f}",
    ]


def measure_overhead(
    workspace: Workspace, backbone: str, videos: Sequence[Path], photograph_count: int
) -> None:
    checkpoint = workspace.ensure_checkpoint(backbone, "dual")
    images = workspace.read_images(200)
    bundle = workspace.ensure_bundle(checkpoint, "fp16")
    padded_checkpoint = workspace.ensure_padded_checkpoint(checkpoint, 10_000)
    padded_bundle = workspace.ensure_bundle(padded_checkpoint, "fp16")
    rows = []

    def add_row(title: str, frames: Sequence[Pixels], *arguments: object) -> None:
        rows.append(compare_with_predict(title, bundle, frames, *arguments))

    with TemporaryDirectory() as temporary_directory, dualview.load(bundle) as classifier:
        save_options = "--save", Path(temporary_directory, "saved")
        cases = {
            f"{photograph_count:,} photographs": (images, photograph_count),
            "64 px thumbnails": ([resize(image, 64, 64) for image in images], 400),
            "4K JPEGs": ([resize(image, 3840, 2160) for image in images[::20]], 100),
            "24-megapixel JPEGs": ([resize(image, 6000, 4000) for image in images[::40]], 60),
        }
        for index, (title, (case_images, file_count)) in enumerate(cases.items()):
            directory = Path(temporary_directory, str(index))
            decoded = write_jpeg_directory(directory, case_images, file_count)
            frames = list(islice(cycle(decoded), min(file_count, 400)))
            add_row(title, frames, directory)
            if title.endswith("JPEGs"):
                add_row(f"{title}, full decode", frames, directory, *FULL_DECODE_OPTIONS)
        directory = Path(temporary_directory, "classes")
        frames = write_jpeg_directory(directory, images, 400)
        rows.append(
            compare_with_predict("Photographs, 10,000 classes", padded_bundle, frames, directory)
        )
        add_row("Photographs, --save", frames, directory, *save_options)
        for video in videos:
            frames = [frame.image for frame in open_frames(video, SourceOptions())]
            title = f"{frames[0].shape[1]}x{frames[0].shape[0]} video"
            add_row(title, frames, video)
            add_row(f"{title}, --save", frames, video, *save_options)
        stream_ratio = measure_stream_ratio(classifier, images)
        note = (
            f"{bundle.name} on {classifier.info.backend}, {classifier.info.device}. The target "
            "ratio for photographs or video on a CPU is 85%.\n\n"
            f"- `stream` on 32 live sources, without decoding, reaches {stream_ratio:.0%} of "
            f"`predict` (90% {format_status(stream_ratio >= 0.9)}).\n"
            f"- {count_matching_labels(classifier, images)} of {len(images)} 4K JPEGs get the same "
            "label from a reduced and a full decode.\n"
            "- `import dualview` and loading the default bundle, with targets of 1.5 s and 400 MB "
            f"peak memory: {measure_startup('onnxruntime')}; {measure_startup('openvino')}."
        )
    header = [
        "Input",
        "`predict`, frames/s",
        "`dv-run`, frames/s",
        "Ratio",
        "Memory early and late, MB",
    ]
    publish_table("interfaces", header, rows, note)


def count_matching_labels(classifier: dualview.Classifier, images: Sequence[Pixels]) -> int:
    """Count the images that, as 4K JPEGs, get the same label from a reduced and a full decode."""
    match_count = 0
    with TemporaryDirectory() as temporary_directory:
        path = Path(temporary_directory, "large.jpg")
        for image in images:
            cv2.imwrite(str(path), resize(image, 3840, 2160))
            (reduced_result,) = classifier.stream(path)
            if reduced_result.label == classifier(reduced_result.image).label:
                match_count += 1
    return match_count


def measure_stream_ratio(classifier: dualview.Classifier, images: Sequence[Pixels]) -> float:
    """Return the throughput of `stream` on up to 32 fake cameras, relative to `predict`.

    Together, the cameras produce frames twice as fast as the model processes them.
    """
    frames = images[::6][:32]
    predict_rate = len(frames) / fmean(time_repeatedly(partial(classifier.predict, frames), 4))

    def generate_frames(source: Source, options: SourceOptions) -> Iterator[DecodedFrame]:
        while True:
            time.sleep(len(frames) / predict_rate / 2)
            yield frames[int(source.name)], None

    with (
        patch.object(readers, readers.decode_frames.__name__, generate_frames),
        classifier.stream(range(len(frames)), every_frame=True) as stream,
    ):
        timestamps = [time.perf_counter() for _ in islice(stream, max(384, int(8 * predict_rate)))]
    # Results arrive in batches, so the interval runs from the end of one batch to that of another.
    batch_ends = [
        index
        for index in range(64, len(timestamps) - 1)
        if timestamps[index + 1] - timestamps[index] > 4 / predict_rate
    ]
    first, last = batch_ends[0], batch_ends[-1]
    return (last - first) / (timestamps[last] - timestamps[first]) / predict_rate


def measure_startup(backend: str) -> str:
    """Describe the median time and peak memory to load the default bundle with a warm cache."""
    with TemporaryDirectory() as empty_directory:
        command = [sys.executable, "-c", STARTUP_PROGRAM, backend]
        outputs = [subprocess.check_output(command, cwd=empty_directory) for _ in range(6)]
    seconds, megabytes = (
        median(float(output.split()[column]) for output in outputs[1:]) for column in (0, 1)
    )
    return (
        f"{seconds:.2f} s and {megabytes:.0f} MB on {backend} "
        f"({format_status(seconds < 1.5 and megabytes < 400)})"
    )
