"""The child process that runs a pipeline."""

import json
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import pytest

from dualview import SourceError
from dualview.diagnostics.system import check_gstreamer
from dualview.errors import UnusableSourceError
from dualview.streaming.sources import SourceOptions, gstreamer_child, open_frames
from dualview_testing.support import require_programs, start_process


@pytest.fixture(autouse=True)
def require_gstreamer():
    require_programs("gst-launch-1.0")


def read_child_command_lines():
    command_lines = []
    for children in Path("/proc/self/task").glob("*/children"):
        with suppress(FileNotFoundError):  # the thread has ended
            for pid in children.read_text().split():
                command_lines.append(Path(f"/proc/{pid}/cmdline").read_text())
    return [line for line in command_lines if "gstreamer_child" in line]


def test_pipeline_is_not_on_command_line_and_close_kills_child(monkeypatch):
    monkeypatch.setenv("DOOR", 'videotestsrc name="hunter2 x" ! video/x-raw,width=64,height=48')
    with closing(open_frames("env:DOOR", SourceOptions())) as frames:
        assert next(frames).image.shape == (48, 64, 3)
        (command_line,) = read_child_command_lines()
        assert command_line.split("\0")[:-1] == list(gstreamer_child.COMMAND)
    assert not read_child_command_lines()


def test_child_exits_when_stdin_closes():
    with start_process(gstreamer_child.COMMAND, stdin=subprocess.PIPE, text=True) as child:
        print(json.dumps(["appsrc", "!", "fakesink"]), file=child.stdin)  # produces no data
        child.stdin.close()
        assert child.wait(30) == gstreamer_child.EXIT_FAILED


@pytest.mark.parametrize(
    ("pipeline", "error_type", "reason"),
    [
        ("filesrc location=absent.png ! pngdec", SourceError, "filesrc0: Resource not found"),
        ("videotestsrc ! identity error-after=2", SourceError, "identity0: Failed after"),
        ("videotestsrc absent=1 ! queue", UnusableSourceError, 'no property "absent"'),
    ],
)
def test_error_names_element_and_cause(pipeline, error_type, reason):
    with pytest.raises(SourceError, match=reason) as caught:
        list(open_frames(pipeline, SourceOptions()))
    assert type(caught.value) is error_type


def test_doctor_reports_version_and_missing_plugins(monkeypatch, tmp_path):
    finding = check_gstreamer()
    assert finding.value.startswith("GStreamer 1.") and finding.fix is None
    monkeypatch.setenv("GST_PLUGIN_SYSTEM_PATH_1_0", str(tmp_path))
    monkeypatch.setenv("GST_REGISTRY_1_0", str(tmp_path / "registry"))
    finding = check_gstreamer()
    assert "without videoconvert, matroskamux" in finding.value and "apt install" in finding.fix


def test_untagged_hd_from_nvvidconv_is_bt601():
    source = "videotestsrc num-buffers=1 pattern=solid-color foreground-color=0xff1ec828"
    caps = "video/x-raw,format=I420,width=64,height=720"
    # Like nvvidconv, the fake driver outputs BT.601 pixels with no colorimetry.
    fake_driver = f"capssetter name=nvvidconv replace=true caps={caps},framerate=30/1"
    (frame,) = open_frames(f"{source} ! {caps},colorimetry=bt601 ! {fake_driver}", SourceOptions())
    assert frame.image[0, 0].tolist() == pytest.approx([0x28, 0xC8, 0x1E], abs=5)


def test_missing_library_is_not_retried(monkeypatch):
    script = "import runpy, sys; main = runpy.run_path(sys.argv[1])['main']; "
    script += "main.__globals__['LIBRARY_NAME'] = 'libabsent.so'; sys.exit(main())"
    command = (sys.executable, "-c", script, gstreamer_child.__file__)
    monkeypatch.setattr(gstreamer_child, "COMMAND", command)
    with pytest.raises(UnusableSourceError, match="needs GStreamer: sudo apt install"):
        next(open_frames("videotestsrc ! queue", SourceOptions()))
    assert check_gstreamer().value.startswith("not installed")
