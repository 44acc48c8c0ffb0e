"""Measure `dv-batch`: its rate, its memory, its resumption, and its results on a Ray cluster."""

import io
import os
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import psutil
from PIL import ExifTags, Image

from benchmarks.commands import build_dv_command
from benchmarks.sequences import PAGE
from benchmarks.tables import format_status, publish_table
from dualview.arrays import Pixels
from dualview.batch.planning import TASK_FILE_COUNT
from dualview.batch.ray_executor import LOCAL_ADDRESS, disable_api_server, import_ray
from dualview.imaging.images import find_images
from dualview.system.hardware import count_usable_cores
from dualview_testing import tiny
from dualview_testing.support import wait_until
from dualview_testing.traps import START_TIME, read_rows, write_still

TIMED_TASK_COUNT = 14  # of photographs, beyond the one task for each core that measures start-up
TIMED_STILL_COUNT = 64
SCALE_FILE_COUNTS = 20_000, 200_000
FILES_PER_SITE, FILES_PER_BURST = 2_000, 5
FIXED_VIEW_BURST_COUNT = 8  # per site; background subtraction would otherwise dominate the time
MAX_MEMORY_GROWTH = 1.1
POLL_INTERVAL_SECONDS = 0.02


class ProcessCost(NamedTuple):
    seconds: float
    peak_megabytes: float


def measure_command(name: str, *arguments: object) -> ProcessCost:
    """Run `dv-<name>`, and return its elapsed time and its sampled peak resident memory."""
    started_at = time.perf_counter()
    peak_bytes = 0
    with psutil.Popen(build_dv_command(name, *arguments), stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                peak_bytes = max(peak_bytes, process.memory_info().rss)
            time.sleep(POLL_INTERVAL_SECONDS)
    if process.returncode:
        raise RuntimeError(f"dv-{name} exited with status {process.returncode}")
    return ProcessCost(time.perf_counter() - started_at, peak_bytes / 1e6)


def link_files(paths: Sequence[Path], directory: Path) -> Path:
    directory.mkdir()
    for index, path in enumerate(paths):
        (directory / f"{index:05}.jpg").symlink_to(path.resolve())
    return directory


def measure_rate(
    bundle: Path, paths: Sequence[Path], startup_count: int, name: str, *options: str
) -> tuple[float, float]:
    """Return the files per second after the first `startup_count`, and the start-up seconds."""
    seconds = []
    for subset in (paths[:startup_count], paths):
        with TemporaryDirectory() as temporary_directory:
            directory = link_files(subset, Path(temporary_directory, "files"))
            output = ("--out", directory.with_suffix(".csv")) if name == "batch" else ()
            seconds.append(
                measure_command(name, directory, "--model", bundle, *output, *options)[0]
            )
    rate = (len(paths) - startup_count) / (seconds[1] - seconds[0])
    return rate, seconds[0] - startup_count / rate


def measure_speed(bundle: Path, images: Sequence[Pixels], burst_directory: Path) -> None:
    """Compare the rates of `dv-run`, `dv-batch` and `dv-batch --ray` on the same files."""
    startup_count = TASK_FILE_COUNT * count_usable_cores()
    file_count = startup_count + TIMED_TASK_COUNT * TASK_FILE_COUNT
    rows = []
    with TemporaryDirectory() as temporary_directory:
        photographs = [Path(temporary_directory, f"{index}.jpg") for index in range(file_count)]
        for index, (path, image) in enumerate(zip(photographs, cycle(images))):
            write_still(path, image, START_TIME + timedelta(hours=index))
        run_rate, _ = measure_rate(bundle, photographs, startup_count, "run")
        batch_rate, _ = measure_rate(bundle, photographs, startup_count, "batch")
        ray_rate, ray_seconds = measure_rate(bundle, photographs, startup_count, "batch", "--ray")
    ratio = ray_rate / batch_rate
    ray_cell = f"{ray_rate:.1f} ({ratio:.0%} of `dv-batch`; 80% {format_status(ratio >= 0.8)})"
    stills = list(islice(find_images(burst_directory), TIMED_STILL_COUNT))
    still_rates = (measure_rate(bundle, stills, 1, name)[0] for name in ("run", "batch"))
    for title, (run, batch), cell in (
        ("Photographs with capture times", (run_rate, batch_rate), ray_cell),
        ("Generated bursts, 1280 x 720", still_rates, ""),
    ):
        comparison = f"{batch / run:.0%} of `dv-run`; 90% {format_status(batch >= 0.9 * run)}"
        rows.append([title, f"{run:.1f}", f"{batch:.1f} ({comparison})", cell])
    note = (
        f"{bundle.name}; every command has the same {count_usable_cores()} cores. Rates exclude "
        f"start-up, which takes {ray_seconds:.0f} s with `--ray`."
    )
    header = ["Files/s", "`dv-run`", "`dv-batch`", "`dv-batch --ray`"]
    publish_table("batch-speed", header, rows, note, PAGE)


def write_small_stills(directory: Path, file_count: int) -> None:
    """Write bursts of 64-pixel JPEGs. Most bursts differ in width, and so have no references."""
    placeholder = "0000:00:00 00:00:00"
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.DateTimeOriginal: placeholder}
    templates = []
    for index, label in zip(range(15), cycle(tiny.COLORS)):
        buffer = io.BytesIO()
        pixels = tiny.draw_shape(label, index, 64 + index, 64)[..., ::-1]
        Image.fromarray(pixels).save(buffer, "JPEG", exif=exif)
        templates.append(buffer.getvalue())
    for index in range(file_count):
        site_index, site_file_index = divmod(index, FILES_PER_SITE)
        burst_index, frame_index = divmod(site_file_index, FILES_PER_BURST)
        path = directory / f"site{site_index:03}" / f"IMG_{site_file_index:04}.JPG"
        if not site_file_index:
            path.parent.mkdir(parents=True)
        capture_time = START_TIME + timedelta(hours=burst_index, seconds=frame_index)
        template = templates[max(0, burst_index - FIXED_VIEW_BURST_COUNT) % len(templates)]
        text = capture_time.strftime("%Y:%m:%d %H:%M:%S")
        path.write_bytes(template.replace(placeholder.encode(), text.encode()))


def measure_scale(cache_directory: Path) -> None:
    """Measure memory and resumption with the tiny model, which leaves only the job's own costs."""
    rows = []
    peaks = []
    for file_count in SCALE_FILE_COUNTS:
        with TemporaryDirectory(dir=cache_directory) as temporary_directory:
            directory = Path(temporary_directory, "files")
            write_small_stills(directory, file_count)
            output_path = directory.with_suffix(".csv")
            arguments = directory, "--model", tiny.BUNDLE, "--threshold", 0, "--out", output_path
            first, resumed = (measure_command("batch", *arguments) for _ in range(2))
            names = [row["file"] for row in read_rows(output_path)]
            if len(names) != file_count or len(set(names)) != file_count:
                raise RuntimeError(f"{file_count} files gave {len(names)} rows")
            state_bytes = os.path.getsize(output_path.with_suffix(".dv-batch"))
        peaks.append(first.peak_megabytes)
        rows.append(
            [
                f"{file_count:,}",
                f"{first.peak_megabytes:.0f}",
                f"{resumed.seconds:.1f} (10 s {format_status(resumed.seconds < 10)})",
                f"{state_bytes / file_count:.0f}",
            ]
        )
    is_flat = peaks[-1] <= MAX_MEMORY_GROWTH * peaks[0]
    note = f"Memory grows by {peaks[-1] / peaks[0] - 1:.0%} (at most 10% {format_status(is_flat)})."
    header = ["Files", "Peak memory, MB", "Resuming the finished job, s", "State, bytes per file"]
    publish_table("batch-scale", header, rows, note, PAGE)


@contextmanager
def start_two_nodes() -> Iterator[str]:
    """Yield the address of a cluster of two one-core nodes on 127.0.0.1."""
    import_ray(LOCAL_ADDRESS)
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    try:
        with disable_api_server():
            for _ in range(2):
                cluster.add_node(num_cpus=1, resources={"TPU": 0})
        yield cluster.address
    finally:
        cluster.shutdown()


def list_workers() -> list[psutil.Process]:
    """Return the Ray Data actors among this process's descendants."""
    workers = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if "".join(process.cmdline()).startswith("ray::MapWorker"):
                workers.append(process)
    return workers


def check_listening_addresses() -> None:
    """Raise `RuntimeError` if a descendant of this process listens on a non-loopback address."""
    process_ids = {process.pid for process in psutil.Process().children(recursive=True)}
    addresses = {
        connection.laddr[0].removeprefix("::ffff:")
        for connection in psutil.net_connections()
        if connection.pid in process_ids and connection.status == "LISTEN" and connection.laddr
    }
    if addresses != {"127.0.0.1"}:
        raise RuntimeError(f"Ray listens on {sorted(addresses)}; expected only 127.0.0.1")


def run_and_kill_worker(arguments: Sequence[object], output_path: Path) -> None:
    """Run `dv-batch`, and kill a worker once two are running and a task has been saved."""
    log_path = output_path.with_suffix(".dv-batch-wal")
    with psutil.Popen(build_dv_command("batch", *arguments, "--out", output_path)) as process:
        try:
            while process.poll() is None and len(list_workers()) < 2:
                time.sleep(0.5)
            modified_at = log_path.stat().st_mtime_ns
            wait_until(lambda: log_path.stat().st_mtime_ns != modified_at, 300)
            list_workers()[0].kill()
            if output_path.exists():
                raise RuntimeError("the job ended before the worker was killed; use more files")
            check_listening_addresses()
            if status := process.wait(600):
                raise RuntimeError(f"dv-batch exited with status {status}")
        finally:
            if process.poll() is None:
                process.kill()


def check_cluster() -> None:
    """Compare the rows of one process with those of a two-node cluster that loses a worker."""
    with TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory, "files")
        write_small_stills(directory, FILES_PER_SITE)
        arguments = directory, "--model", tiny.BUNDLE
        paths = directory.with_name("one-process.csv"), directory.with_name("cluster.csv")
        measure_command("batch", *arguments, "--out", paths[0])
        with start_two_nodes() as address:
            run_and_kill_worker([*arguments, "--ray", address], paths[1])
        expected_rows, actual_rows = map(read_rows, paths)
    equal_count = sum(a == b for a, b in zip(actual_rows, expected_rows, strict=False))
    status = format_status(actual_rows == expected_rows)
    row = [f"{len(expected_rows):,}", f"{len(actual_rows):,}", f"{equal_count:,} ({status})"]
    header = ["Rows from one process", "Rows from the cluster", "Identical rows"]
    note = "Two nodes of one core each, on one machine. One worker is killed during the job."
    publish_table("batch-cluster", header, [row], note, PAGE)
