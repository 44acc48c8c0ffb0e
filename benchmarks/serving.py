"""Measure `dv-serve`: request overhead, throughput, a large history, and durability under kills."""

import io
import json
import multiprocessing
import os
import random
import re
import sqlite3
import subprocess
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from itertools import count
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import cv2

import dualview
from benchmarks.tables import CAMERAS_PAGE, format_status, publish_table
from dualview.arrays import Pixels
from dualview.history.store import UPSERT_VISIT, History
from dualview.imaging.images import decode_image
from dualview_testing import tiny
from dualview_testing.servers import start_http_server
from dualview_testing.service import start_dv_serve
from dualview_testing.support import wait_until

ROUND_COUNT = 3
CLIENT_COUNT = 16
STORED_VISIT_COUNT = 1_000_000
KILL_COUNT = 200
MAX_KILL_DELAY_SECONDS = 0.5
STARTUP_KILL_FRACTION = 0.1  # the others wait for the camera's first visit
DAY_SECONDS = 86_400
FIRST_DAY = 1_700_006_400  # Unix time of a midnight
PAGE_SIZE = 60  # as in the page's visits.js
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
Row = list[str]


def send_request(connection: HTTPConnection, path: str, body: bytes | None = None) -> bytes:
    connection.request("POST" if body else "GET", path, body)
    response = connection.getresponse()
    content = response.read()
    if response.status != 200:
        raise RuntimeError(f"{path} responded with status {response.status}: {content!r}")
    return content


def time_call(function: Callable[..., object], *arguments: Any) -> float:
    started_at = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - started_at


def measure_inference(bundle: Path, files: Sequence[bytes], directory: Path) -> list[Row]:
    """Alternate between this process and the server, so that both see the machine's drift."""

    def decode_file(data: bytes) -> Pixels:
        return decode_image(io.BytesIO(data), "BGR")

    def post_files(part: Sequence[bytes]) -> None:
        with closing(HTTPConnection("127.0.0.1", client.port)) as connection:
            for data in part:
                send_request(connection, "/v1/classify", data)

    def post_concurrently() -> None:
        with ThreadPoolExecutor(CLIENT_COUNT) as pool:
            list(pool.map(post_files, (files[n::CLIENT_COUNT] for n in range(CLIENT_COUNT))))

    local_seconds: list[float] = []
    overhead_seconds: list[float] = []
    local_rates = []
    served_rates = []
    with (
        dualview.load(bundle, device="cpu") as classifier,
        start_dv_serve(model=bundle, cwd=directory, **QUIET) as (_, client),
    ):
        post_concurrently()  # warms up both processes
        classifier.predict(list(map(decode_file, files[:CLIENT_COUNT])))
        for _ in range(ROUND_COUNT):
            with closing(HTTPConnection("127.0.0.1", client.port)) as connection:
                for data in files:
                    local_seconds.append(time_call(lambda d: classifier(decode_file(d)), data))
                    served_seconds = time_call(send_request, connection, "/v1/classify", data)
                    overhead_seconds.append(served_seconds - local_seconds[-1])
            local_rates.append(
                len(files) / time_call(lambda: classifier.predict(list(map(decode_file, files))))
            )
            served_rates.append(len(files) / time_call(post_concurrently))
    overhead_ms = 1000 * median(overhead_seconds)
    ratio = median(served / local for served, local in zip(served_rates, local_rates, strict=True))
    return [
        [
            "Median latency of one request, beyond decoding and `classifier(frame)`",
            f"{overhead_ms:.1f} ms beyond {1000 * median(local_seconds):.1f} ms",
            f"2 ms {format_status(overhead_ms <= 2)}",
        ],
        [
            f"Throughput with {CLIENT_COUNT} clients, relative to decoding and `predict`",
            f"{ratio:.0%} of {median(local_rates):.0f} images/s",
            f"85% {format_status(ratio >= 0.85)}",
        ],
    ]


def write_history(path: Path, day_count: int, image_day: int, jpeg: bytes) -> None:
    """Store visits of 8 cameras and 40 labels. Only those of `image_day` get an image."""
    rng = random.Random(0)
    top = json.dumps([{"label": "035.Purple_Finch", "class_id": 0, "confidence": 0.2}] * 5)
    common = {"live": 1, "finished": 1, "class_id": 0, "top": top, "box": "[0, 0, 9, 9]"}

    def build_record(index: int) -> dict[str, object]:
        start = FIRST_DAY + index * day_count * DAY_SECONDS / STORED_VISIT_COUNT
        return {
            **common,
            **dict.fromkeys(("time", "start", "end"), start),
            "id": index + 1,
            "source": f"camera-{rng.randrange(8)}",
            "label": f"class-{rng.randrange(40)}",
            "confidence": rng.random(),
            "model": "dv-bundle@0123456789ab",
        }

    with closing(History(path, 0, None)) as history, history.database.writer.begin() as connection:
        connection.execute("PRAGMA cache_size = -500000")
        connection.executemany(UPSERT_VISIT, map(build_record, range(STORED_VISIT_COUNT)))
        connection.execute(
            "INSERT INTO images SELECT id, ? FROM visits WHERE time >= ? AND time < ?",
            (jpeg, image_day, image_day + DAY_SECONDS),
        )


def measure_day_page(day_count: int, jpeg: bytes, directory: Path) -> Row:
    """Time the requests of the page for one day, in sequence, and report the slowest view."""
    path = directory / f"history-{day_count}"
    day = FIRST_DAY + day_count // 2 * DAY_SECONDS
    write_history(path, day_count, day, jpeg)
    period = f"since={day}&until={day + DAY_SECONDS}"

    def load_page(queries: Sequence[str]) -> None:
        for query in queries:
            send_request(connection, f"/v1/counts?{query}")
        page = send_request(connection, f"/v1/visits?{queries[-1]}&limit={PAGE_SIZE}")
        for visit in json.loads(page)["visits"]:
            send_request(connection, f"/v1/visits/{visit['id']}/image")

    views = [period], [period, f"{period}&source=camera-1"], [period, f"{period}&label=class-1"]
    with (
        start_dv_serve("--history", path, **QUIET) as (_, client),
        closing(HTTPConnection("127.0.0.1", client.port)) as connection,
    ):
        milliseconds = 1000 * max(
            median(time_call(load_page, queries) for _ in range(ROUND_COUNT)) for queries in views
        )
    path.unlink()
    return [
        f"A day's page, with {STORED_VISIT_COUNT:,} visits over {day_count} days",
        f"{milliseconds:.0f} ms",
        f"200 ms {format_status(milliseconds <= 200)}",
    ]


def run_dv_serve(arguments: list[str], output_path: Path) -> None:
    from dualview.cli.serve import main

    with output_path.open("ab") as output:
        for descriptor in (1, 2):
            os.dup2(output.fileno(), descriptor)
    main(arguments)


def measure_kills(directory: Path) -> Row:
    """Kill a service that stores visits continuously, and look up each visit that it printed."""
    # Each run is forked with its imports done, so that the kills fall on the service's work.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "dualview.cli.serve", "dualview.server.app"])
    stills = tiny.write_shapes(directory / "stills", 200)
    history_path, output_path = directory / "killed-history", directory / "output"
    frame_indices = count()

    def send_camera_frame(handler: Any) -> None:
        index = next(frame_indices)
        frame = tiny.draw_shape(list(tiny.COLORS)[index // 20 % 3], index // 20)
        handler.respond(cv2.imencode(".jpg", frame)[1].tobytes())

    rng = random.Random(0)
    announced_ids: list[int] = []
    open_count = lost_count = failure_count = 0
    with start_http_server() as camera:
        camera.routes["/camera.jpg"] = send_camera_frame
        arguments = [stills, f"camera={camera.url}/camera.jpg", "--fps", 30, "--visits"]
        arguments += ["--model", tiny.BUNDLE, "--backend", "onnxruntime", "--bind", 0]
        arguments += ["--task", "scene", "--history", history_path, "--keep", directory / "kept"]
        for _ in range(KILL_COUNT):
            output_path.write_bytes(b"")
            process = context.Process(
                target=run_dv_serve, args=([*map(str, arguments)], output_path)
            )
            process.start()
            try:
                if rng.random() >= STARTUP_KILL_FRACTION:
                    wait_until(lambda: "is here" in output_path.read_text())
                time.sleep(rng.uniform(0, MAX_KILL_DELAY_SECONDS))
                failure_count += not process.is_alive()
            finally:
                process.kill()
                process.join()
            output = output_path.read_text()
            run_ids = set(map(int, re.findall(r" visit (\d+):", output)))
            open_count += len(set(re.findall(r" visit (\d+):.*is here", output)))
            announced_ids += run_ids
            with closing(History(history_path, 0, None)) as history:
                stored_ids = read_stored_ids(history.database.reader.connection)
            lost_count += len(run_ids - stored_ids)
    lost_count += len(announced_ids) - len(stored_ids.intersection(announced_ids))  # or reused
    return [
        f"{KILL_COUNT} kills at random moments",
        f"{failure_count} failures to start; {lost_count} of {len(announced_ids):,} announced "
        f"visits lost ({open_count} were announced while in progress)",
        f"None lost {format_status(not (lost_count or failure_count) and bool(announced_ids))}",
    ]


def read_stored_ids(connection: sqlite3.Connection) -> set[int]:
    """Return the IDs of the visits that have an image. Raise if the database is corrupt."""
    if (status := connection.execute("PRAGMA quick_check").fetchone()[0]) != "ok":
        raise RuntimeError(f"the history is corrupt: {status}")
    query = "SELECT id FROM visits JOIN images ON id = visit_id"
    return {visit_id for (visit_id,) in connection.execute(query)}


def measure_serving(bundle: Path, image_paths: Sequence[Path]) -> None:
    files = [path.read_bytes() for path in image_paths]
    with TemporaryDirectory() as name:
        directory = Path(name)
        rows = [
            *measure_inference(bundle.resolve(), files, directory),
            measure_day_page(365, files[0], directory),
            measure_kills(directory),
        ]
    note = f"{bundle.name}, on {len(files)} photographs, with the client on the same cores."
    publish_table("serving", ["Measure", "Result", "Target"], rows, note, CAMERAS_PAGE)
