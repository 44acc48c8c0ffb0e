"""Synthetic events and helpers for the tests of the sinks."""

import csv
from contextlib import closing
from http.client import HTTPConnection

import numpy as np

from dualview import Candidate, Result, Visit
from dualview.imaging.lazy_image import LazyImage
from dualview.streaming.sinks.context import SinkContext
from dualview_testing.support import wait_until

NOISE_IMAGE = np.random.default_rng(0).integers(0, 256, (240, 320, 3), np.uint8)


def create_live_context():
    """Return a sink context with one live source, named "door"."""
    context = SinkContext()
    context.source_registry.record_liveness("door", is_live=True)
    return context


def build_visit(label):
    return Visit("door", 1, label, 0, 0.9, (), 1e9, 1e9, (0, 0, 9, 9), LazyImage(NOISE_IMAGE))


def build_result(time, label="wren"):
    """Return a result of "door" whose image differs for each `time`, so it compresses poorly."""
    candidate = Candidate(label, 0, 0.9)
    image = LazyImage(np.roll(NOISE_IMAGE, int(99 * time), 0))
    return Result(*candidate, (candidate,), 1, None, 1, "door", 0, time, image)


def record_result(context, result):
    """Update `context` as a stream does when it yields `result`."""
    context.stats.record_result(result)
    context.source_registry.record_result(result)


def send_and_flush(sink, event):
    sink.send(event)
    wait_until(lambda: not sink.writer.pending_tasks)


def record_frames(sink, times):
    """Send a frame for each of `times` slowly enough that none is dropped, and close `sink`."""
    with closing(sink):
        for time in times:
            send_and_flush(sink, build_result(time))


def read_csv_rows(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def fetch_page(port, path, **headers):
    """Return the status and text of a GET request to 127.0.0.1."""
    with closing(HTTPConnection("127.0.0.1", port, timeout=10)) as connection:
        connection.request("GET", path, headers=headers)
        response = connection.getresponse()
        return response.status, response.read().decode(errors="replace")
