"""The --show window, on Xvfb."""

import subprocess

import numpy as np
from PIL import ImageGrab

from dualview_testing import tiny
from dualview_testing.servers import QUIET
from dualview_testing.support import (
    build_command_line,
    require_programs,
    start_process,
    wait_until,
)


def test_window_shows_the_stream(monkeypatch):
    require_programs("gst-launch-1.0")
    source = "videotestsrc is-live=true pattern=green ! video/x-raw,width=640,height=480"
    command = build_command_line("run", source, "--model", tiny.BUNDLE, "--show")
    monkeypatch.delenv("DISPLAY", raising=False)
    completed = subprocess.run(command, capture_output=True, text=True)
    assert completed.returncode == 1 and "error: cannot open a window" in completed.stderr
    with start_process(["Xvfb", "-displayfd", "1"], stdout=subprocess.PIPE, text=True) as x_server:
        display = f":{x_server.stdout.readline().strip()}"
        monkeypatch.setenv("DISPLAY", display)
        with start_process(command, **QUIET) as process:
            wait_until(
                lambda: (np.asarray(ImageGrab.grab(xdisplay=display))[..., 1] > 240).sum() > 2e5
            )
            process.terminate()
            assert process.wait(20) == 0
        x_server.terminate()
        x_server.wait()
