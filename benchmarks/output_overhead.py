"""Measure the effect of `--keep`, `--csv` and `--serve` on the throughput of `dv-run`."""

import json
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote
from urllib.request import urlopen

from benchmarks.tables import publish_table
from benchmarks.timing import time_dv_run, write_jpeg_directory
from benchmarks.workspace import Workspace
from dualview.imaging.resample import resize
from dualview_testing.support import find_free_port

POLL_INTERVAL_SECONDS = 0.1


@contextmanager
def start_preview_client(port: int) -> Iterator[None]:
    """Send the requests of an open preview page to `port`, on a background thread."""
    stop_event = threading.Event()

    def fetch_path(path: str) -> bytes:
        with urlopen(f"http://127.0.0.1:{port}{path}") as response:
            return bytes(response.read())

    def poll_preview() -> None:
        while not stop_event.is_set():
            with suppress(OSError):  # the server has not started yet, or has exited
                for pane in json.loads(fetch_path("/state"))["panes"]:
                    fetch_path(f"/frame.jpg?source={quote(pane['name'])}")
            time.sleep(POLL_INTERVAL_SECONDS)

    threading.Thread(target=poll_preview).start()
    try:
        yield
    finally:
        stop_event.set()


def measure_frame_rates(bundle: Path, source: Path) -> list[float]:
    """Return the frames per second with no output option, `--keep`, `--csv` and `--serve`."""

    def measure_frame_rate(*options: object) -> float:
        return time_dv_run("--model", bundle, source, *options).frames_per_second

    port = find_free_port()
    with TemporaryDirectory() as temporary_directory:
        rates = [
            measure_frame_rate(),
            measure_frame_rate("--keep", Path(temporary_directory, "snapshots")),
            measure_frame_rate("--csv", Path(temporary_directory, "frames.csv")),
        ]
    with start_preview_client(port):
        return [*rates, measure_frame_rate("--serve", port)]


def measure_outputs(workspace: Workspace, bundle: Path, videos: Sequence[Path]) -> None:
    images = workspace.read_images(200)
    rows = []
    with TemporaryDirectory() as temporary_directory:
        small_directory = Path(temporary_directory, "small")
        large_directory = Path(temporary_directory, "large")
        write_jpeg_directory(small_directory, images, 200)
        large_images = [resize(image, 6000, 4000) for image in images[::40]]
        write_jpeg_directory(large_directory, large_images, 60)
        sources = {"Photographs": small_directory, "24-megapixel JPEGs": large_directory}
        sources |= {f"`{video.name}`": video for video in videos}
        for name, source in sources.items():
            base_rate, *rates = measure_frame_rates(bundle, source)
            rows.append([name, f"{base_rate:.0f}", *(f"{rate / base_rate:.0%}" for rate in rates)])
    header = ["Input", "Frames/s", "With `--keep`", "With `--csv`", "With `--serve`"]
    publish_table("outputs", header, rows, f"{bundle.name}; videos use tracking.")
