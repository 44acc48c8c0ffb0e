"""The HTTP server in this process or as `dv-serve`, for tests and benchmarks."""

from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import cv2
import requests

from dualview.history.store import History
from dualview.server.http_server import start_server
from dualview.server.live_state import LiveState
from dualview.server.model_manager import ModelManager
from dualview.streaming.sinks.context import SinkContext
from dualview_testing import tiny
from dualview_testing.fake_backend import create_fake_classifier, draw_background, draw_discs
from dualview_testing.sinks import build_visit
from dualview_testing.support import (
    build_command_line,
    find_free_port,
    is_listening,
    start_process,
    wait_until,
)


class Client(requests.Session):
    """A session whose URLs are paths on a port of 127.0.0.1."""

    def __init__(self, port):
        super().__init__()
        self.port = port
        self.url = f"http://127.0.0.1:{port}"
        self.trust_env = False

    def request(self, method, url, **options):
        return super().request(method, self.url + url, **{"timeout": 20, **options})

    def list_visits(self, **parameters):
        return self.get("/v1/visits", params=parameters).json()["visits"]


def encode_disc(color, radius=40, suffix=".png"):
    """Return an image file that the fake classifier labels `color`."""
    frame = draw_discs(draw_background(120, 120), (color, 60, 60, radius))
    return cv2.imencode(suffix, frame)[1].tobytes()


def store_visit(history, label, **changes):
    """Store a live visit with `changes` to its attributes, and return its ID."""
    visit = replace(build_visit(label), **{"id": next(history.visit_ids), **changes})
    history.store_visit(visit, encode_disc("red", visit.id % 50, ".jpg"), is_live=True)
    return visit.id


@contextmanager
def start_service(classifier=None, host="127.0.0.1", token=None, max_queue=16, keep=None):
    """Serve a history in memory, and yield a namespace of the server's parts and a `client`."""
    models = ModelManager(classifier or create_fake_classifier(), None)
    models.classifier.enable_dynamic_batching()
    context = SinkContext()
    state = LiveState(context)
    with (
        closing(History(None, 1e9, keep and Path(keep))) as history,
        start_server((host, 0), token, max_queue, models, history, state) as port,
        Client(port) as client,
    ):
        yield SimpleNamespace(client=client, history=history, context=context, state=state)


@contextmanager
def start_dv_serve(*arguments, model=tiny.BUNDLE, **process_options):
    """Run `dv-serve` on the CPU in a subprocess, and yield the process and a client."""
    port = find_free_port()
    options = "--model", model, "--device", "cpu", "--bind", port
    with (
        start_process(
            build_command_line("serve", *options, *arguments), **process_options
        ) as process,
        Client(port) as client,
    ):
        wait_until(lambda: is_listening(port) or process.poll() is not None, 120)
        assert process.poll() is None, f"dv-serve exited with status {process.returncode}"
        yield process, client
