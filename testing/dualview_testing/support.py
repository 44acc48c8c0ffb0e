"""Helpers for commands, processes and media files, used by several test packages."""

import importlib
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from click.testing import CliRunner

from dualview_testing import tiny

ROOT = Path(__file__).parents[2]
COMMAND_MODULES = {"train": "dualview_training.cli", "export": "dualview_export.cli"}


def require_dependency(is_available, name):
    """Skip the test unless `is_available`. Fail it in CI, where every dependency is installed."""
    if not is_available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {name}; see tests/setup.sh")


def require_programs(*names):
    for name in names:
        require_dependency(shutil.which(name), name)


def get_command_module(command):
    return COMMAND_MODULES.get(command, f"dualview.cli.{command}")


def run_command(command, *arguments):
    """Run a command in this process. An unhandled exception propagates and fails the test."""
    main = importlib.import_module(get_command_module(command)).main
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def run_dv_run(*arguments):
    """Run `dv-run` in this process, with the tiny bundle on the CPU."""
    return run_command("run", "--model", tiny.BUNDLE, "--device", "cpu", *arguments)


def build_command_line(command, *arguments):
    """Return the argv that runs `dv-<command>` in a subprocess of this interpreter."""
    script = f"from {get_command_module(command)} import main; main()"
    return [sys.executable, "-c", script, *map(str, arguments)]


def parse_json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


@contextmanager
def start_process(command, **options):
    """Yield a `Popen` for the argv `command`, and kill the process on exit."""
    require_programs(command[0])
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(condition, timeout_seconds=30):
    """Poll `condition` and return its first truthy value. Fail the test on timeout."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"condition not met in {timeout_seconds} s"
        time.sleep(0.02)
    return value


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def write_video(path, labels, size=(128, 96), rate=10, **options):
    """Write an H.264 video with one frame per label, at `rate` frames per second."""
    import av

    with av.open(f"file:{path}", "w", container_options=options) as container:
        stream = container.add_stream("libx264", rate, {"preset": "ultrafast", "g": "5"})
        stream.codec_context.width, stream.codec_context.height = size
        for index, label in enumerate(labels):
            frame = av.VideoFrame.from_ndarray(tiny.draw_shape(label, index, *size), "bgr24")
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return Path(path)


def encode_nv12(bgr, matrix, full_range, padding_rows=0):
    """Convert BGR to NV12 from the BT.601 or BT.709 definition, independently of dualview."""
    import numpy as np

    weights = {"bt601": [0.114, 0.587, 0.299], "bt709": [0.0722, 0.7152, 0.2126]}[matrix]
    luma = bgr @ weights
    chroma = (bgr[::2, ::2, ::2] - luma[::2, ::2, None]) / (2 - 2 * np.array(weights[::2]))
    if not full_range:
        luma, chroma = 16 + luma * 219 / 255, chroma * 224 / 255
    padding = np.zeros((padding_rows, bgr.shape[1]))
    rows = np.vstack([luma, padding, 128 + chroma.reshape(len(chroma), -1)])
    return rows.round().clip(0, 255).astype(np.uint8)
