"""`RecordingSink`, which implements --save."""

import errno
import shutil
import subprocess
from contextlib import closing
from pathlib import Path
from threading import Event

import av
import pytest

from dualview import SAMPLE_PHOTO, DualViewError
from dualview.streaming.sinks.context import SinkContext
from dualview.streaming.sinks.recording import RecordingSink
from dualview_testing.sinks import build_result, send_and_flush
from dualview_testing.support import (
    require_programs,
    run_dv_run,
    wait_until,
    write_video,
)


def count_frames(path):
    with av.open(str(path)) as container:
        return len(list(container.decode()))


def test_anamorphic_video_is_saved_at_display_aspect_ratio():
    require_programs("ffmpeg")
    write_video("square.mp4", ["red"] * 2, size=(240, 360))
    set_aspect_command = "ffmpeg -v error -i square.mp4 -c copy -aspect 4:3 a.mp4"
    subprocess.run(set_aspect_command.split(), check=True)
    assert run_dv_run("a.mp4", "--save", "b.mp4").exit_code == 0
    with av.open("b.mp4") as container:
        stream = container.streams.video[0]
        assert (
            stream.codec_context.width,
            stream.codec_context.height,
            stream.sample_aspect_ratio or 1,
        ) == (480, 360, 1)


@pytest.mark.parametrize("name", ["full.mp4", "full.mkv"])
def test_full_disk_is_reported_and_classification_continues(name):
    Path(name).symlink_to("/dev/full")
    result = run_dv_run(write_video("a.mp4", ["red"] * 40), "--save", name, "--overwrite")
    assert (result.exit_code, result.stdout.count("\n")) == (1, 40)
    expected_message = f"cannot write to {name}: No space left on device"
    assert (
        result.stderr.count(expected_message) == 2 and f"error: {expected_message}" in result.stderr
    )


def test_full_disk_is_logged_immediately(classifier, caplog):
    Path("full.mp4").symlink_to("/dev/full")
    sink = RecordingSink(Path("full.mp4"), True, SinkContext())
    for result in classifier.stream(write_video("a.mp4", ["red"] * 2)):
        sink.send(result)
    wait_until(lambda: "No space left on device; continuing" in caplog.text)
    with pytest.raises(DualViewError, match="No space"):
        sink.close()


def test_failure_to_create_directory_loses_no_result(monkeypatch):
    def mkdir(path, original_mkdir=Path.mkdir, **options):
        if path.name == "out":
            raise OSError(errno.ENOSPC, "No space left on device")
        original_mkdir(path, **options)

    monkeypatch.setattr(Path, "mkdir", mkdir)
    result = run_dv_run(SAMPLE_PHOTO, SAMPLE_PHOTO, "--save", "out")
    assert (result.exit_code, result.stdout.count("\n")) == (1, 2)
    assert "error: cannot write to out: No space" in result.stderr


def test_dropped_frames_are_logged_immediately(context, caplog):
    disk_ready = Event()
    with closing(RecordingSink(Path("out"), False, context)) as sink:
        sink.writer.submit(lambda: disk_ready.wait(20))
        for time in range(12):
            sink.send(build_result(time))
        disk_ready.set()
        assert len(caplog.messages) == 1 and "not written" in caplog.text
        assert context.sink_health["save"].dropped_count == 4


@pytest.mark.parametrize("is_live", [True, False])
def test_recording_continues_after_its_directory_is_deleted(context, is_live):
    context.source_registry.record_liveness("door", is_live)
    with closing(RecordingSink(Path("out"), False, context)) as sink:
        send_and_flush(sink, build_result(0))
        shutil.rmtree("out")
        for time in (1, 2, 3):
            sink.send(build_result(time))
    assert [count_frames(path) for path in Path("out").iterdir()] == [3]


def test_copy_of_a_file_ends_at_its_first_dropped_frame():
    disk_ready = Event()

    def write_other_output():
        if not disk_ready.is_set():
            raise OSError(errno.ENOSPC, "No space left on device")

    sink = RecordingSink(Path("out"), False, SinkContext())
    sink.writer.submit(write_other_output)
    wait_until(lambda: sink.writer.is_retrying)
    for time in range(12):
        sink.send(build_result(time))
    disk_ready.set()
    wait_until(lambda: not sink.writer.pending_tasks)
    sink.send(build_result(12))
    with pytest.raises(DualViewError, match="5 frames were not written"):
        sink.close()
    assert [count_frames(path) for path in Path("out").iterdir()] == [8]
