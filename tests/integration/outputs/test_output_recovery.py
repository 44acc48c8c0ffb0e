"""`dv-run` with a full disk, a stalled reader of stdout, and signals."""

import os
import resource
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from dualview import SAMPLE_PHOTO
from dualview_testing import tiny
from dualview_testing.sinks import (
    read_csv_rows,
)
from dualview_testing.support import (
    build_command_line,
    require_programs,
    run_dv_run,
    start_process,
    wait_until,
    write_video,
)

CAMERA_PIPELINE = "door=videotestsrc is-live=true pattern=red ! video/x-raw,width=64,height=48"


def count_rows(source):
    content = Path("a.csv").read_bytes() if Path("a.csv").exists() else b""
    return content.count(f"\n{source},".encode())


@contextmanager
def start_run(*arguments, **options):
    """Run `dv-run` as a process, with a stdout queue small enough to fill at once."""
    command = build_command_line("run", *arguments, "--model", tiny.BUNDLE, "--device", "cpu")
    patch = "from dualview.streaming.sinks import console; console.MAX_QUEUE_BYTES = 999"
    command[2] = f"{patch}; {command[2]}"
    with start_process([*command, "--backend", "onnxruntime"], **options) as process:
        yield process


@pytest.fixture
def stalled_pipe():
    """The write end of a full pipe that is never read."""
    read_fd, write_fd = os.pipe()
    os.set_blocking(write_fd, False)
    os.write(write_fd, bytes(2**21))
    os.set_blocking(write_fd, True)
    yield write_fd
    os.close(read_fd)
    os.close(write_fd)


def test_live_run_loses_no_row_to_temporary_file_size_limit():
    require_programs("gst-launch-1.0")
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with start_run(CAMERA_PIPELINE, "--csv", "a.csv", **pipes) as process:
        wait_until(lambda: count_rows("door"), 60)
        limit = Path("a.csv").stat().st_size + 2000
        limits = resource.prlimit(process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (limit, limits[1]))
        assert any("cannot write to a.csv: File too large" in line for line in process.stderr)
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, limits)
        assert any("has resumed" in line for line in process.stderr)
        process.terminate()
        assert process.wait(30) == 0
        frame_count = int(process.stderr.read().splitlines()[-1].split()[0])
    assert [row["error"] for row in read_csv_rows("a.csv")] == [""] * frame_count


def test_stalled_stdout_pauses_only_files_and_sigterm_ends_the_run(stalled_pipe):
    require_programs("gst-launch-1.0")
    sources = CAMERA_PIPELINE, write_video("a.mp4", ["red"] * 100), "gone.jpg"
    pipes = {"stdout": stalled_pipe, "stderr": stalled_pipe}
    with start_run(*sources, "--json", "--csv", "a.csv", **pipes) as process:
        wait_until(lambda: count_rows("door") > 60, 60)
        file_row_count, camera_row_count = count_rows("a.mp4"), count_rows("door")
        wait_until(lambda: count_rows("door") > camera_row_count + 10)
        assert 0 < count_rows("a.mp4") == file_row_count < 100
        process.terminate()
        assert process.wait(30) == 143


def test_sigint_with_unfinished_files_exits_with_130(stalled_pipe):
    arguments = *[SAMPLE_PHOTO] * 100, "--json", "--csv", "a.csv"
    with start_run(*arguments, stdout=stalled_pipe, stderr=subprocess.PIPE, text=True) as process:
        wait_until(lambda: count_rows(SAMPLE_PHOTO), 60)
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
        assert "lines were not written: stdout is stalled" in process.stderr.read()


def test_full_stdout_is_reported_and_does_not_affect_other_outputs():
    arguments = SAMPLE_PHOTO, "--json", "--csv", "a.csv"
    with (
        open("/dev/full", "w") as full,
        start_run(*arguments, stdout=full, stderr=subprocess.PIPE, text=True) as process,
    ):
        assert process.wait(60) == 1
        last_line = process.stderr.read().splitlines()[-1]
    assert last_line.startswith("error: cannot write to stdout: No space left on device")
    assert count_rows(SAMPLE_PHOTO) == 1


def test_each_failed_output_is_reported():
    for name in ("a.csv", "b.mp4"):
        Path(name).symlink_to("/dev/full")
    video = write_video("a.mp4", ["red"] * 3)
    result = run_dv_run(video, "--csv", "a.csv", "--save", "b.mp4", "--overwrite")
    assert result.exit_code == 1
    assert "error: cannot write to a.csv: No space left on device; 3 rows were" in result.stderr
    assert "error: cannot write to b.mp4: No space left on device; 3 frames were" in result.stderr
