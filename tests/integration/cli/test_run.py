"""`dv-run` end to end: output formats, exit statuses and signals."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import av
import pytest

from dualview import SAMPLE_PHOTO, read_image
from dualview.inference.backends.onnx_runtime import has_saturating_int8_kernels
from dualview_testing import tiny
from dualview_testing.support import (
    build_command_line,
    parse_json_lines,
    require_programs,
    run_command,
    run_dv_run,
    start_process,
    write_video,
)

LIVE_PIPELINE = "videotestsrc is-live=true pattern=red ! video/x-raw,width=64,height=48"


JSON_FIELDS = "source frame time label class_id confidence top views box looks subjects latency_ms"


def read_times_and_widths(path):
    with av.open(str(path)) as container:
        return [(frame.time, frame.width) for frame in container.decode(video=0)]


def test_json_mode_prints_only_json_lines_on_stdout(shapes):
    result = run_dv_run(shapes / "red/000.png", "--json", "--threshold", 1, "--top-k", 2)
    (line,) = parse_json_lines(result.stdout)
    assert list(line) == JSON_FIELDS.split() and result.exit_code == 0
    assert (line["label"], line["class_id"], line["views"], len(line["box"])) == ("red", 2, 2, 4)
    assert len(line["top"]) == 2 and line["top"][0]["confidence"] == line["confidence"]
    backend = "onnxruntime" if has_saturating_int8_kernels() else "openvino"
    assert f"backend {backend}, device cpu, int8" in result.stderr


def test_invalid_inputs_do_not_affect_valid_inputs():
    Path("bad.jpg").write_text("no")
    Path("empty").mkdir()
    result = run_dv_run("gone.jpg", "bad.jpg", "empty", SAMPLE_PHOTO, "--camera", 99, "--json")
    lines = {line["source"]: line for line in parse_json_lines(result.stdout)}
    assert result.exit_code == 1 and "label" in lines.pop(str(SAMPLE_PHOTO))
    assert set(lines) == {"gone.jpg", "bad.jpg", "empty", "99"}
    assert all(list(line) == ["source", "error"] for line in lines.values())
    assert result.stderr.count("error: ") == 4


@pytest.mark.parametrize("model", ["gone", "./gone_bundle", ".", SAMPLE_PHOTO, "vit_nonsense"])
def test_missing_model_is_reported_in_one_line(model):
    result = run_command("run", SAMPLE_PHOTO, "--model", model, "--device", "cpu")
    assert (result.exit_code, result.stdout) == (1, "")
    assert result.stderr.startswith("error: ") and result.stderr.count("\n") == 1


@pytest.mark.parametrize(
    "options",
    [
        "--threshold 2",
        "--threshold nan",
        "--smooth=nan",
        "--save rtsp://127.0.0.1/a",
        "--device gpu",
        "--resolution big",
        "--save a.txt",
        "--mqtt x",
    ],
)
def test_usage_error_exits_with_2(options):
    assert run_dv_run(SAMPLE_PHOTO, *options.split()).exit_code == run_command("run").exit_code == 2


def test_control_characters_in_names_are_escaped():
    shutil.copy(SAMPLE_PHOTO, "a\x1b[2J\n.jpg")
    assert run_dv_run(".").stdout.startswith("./a\\x1b[2J\\n.jpg: ")


def test_unencodable_characters_in_names_are_escaped(monkeypatch):
    shutil.copy(SAMPLE_PHOTO, "é.jpg")
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    command = build_command_line("run", ".", "--model", tiny.BUNDLE)
    assert subprocess.check_output(command).startswith(b"./\\xe9.jpg: ")


def test_save_never_overwrites_an_input():
    shutil.copy(SAMPLE_PHOTO, "a.jpg")
    os.link("a.jpg", "same.jpg")
    assert "same.jpg is an input" in run_dv_run("a.jpg", "--save", "same.jpg").stderr
    assert "a.jpg exists" in run_dv_run("--save", "a.jpg", SAMPLE_PHOTO).stderr
    assert run_dv_run("a.jpg", "a.jpg", "--save", ".").exit_code == 0
    assert Path("a.jpg").read_bytes() == SAMPLE_PHOTO.read_bytes()
    assert read_image("a-2.jpg").shape == read_image("a-3.jpg").shape == (400, 600, 3)


def test_saved_video_has_every_frame_at_its_timestamp():
    video = write_video("a.mp4", ["red"] * 25, size=(402, 300), rate=5)
    assert run_dv_run("--smooth", video, "--save", "out/b.mp4").exit_code == 0
    assert read_times_and_widths("out/b.mp4") == [(pytest.approx(n / 5), 402) for n in range(25)]


def test_open_video_count_is_bounded():
    clips = [shutil.copy(write_video("a.mp4", ["red"] * 2), f"{n}.mp4") for n in range(60)]
    command = build_command_line(
        "run", *clips, "--model", tiny.BUNDLE, "--device", "cpu", "--save", "o"
    )
    subprocess.run(["sh", "-c", 'ulimit -n 40; exec "$@"', "sh", *command], check=True)
    assert [len(read_times_and_widths(path)) for path in Path("o").iterdir()] == [2] * 60


def test_unreadable_directory_does_not_affect_other_images(shapes, monkeypatch):
    def listdir(directory, original_listdir=os.listdir):
        if Path(directory).name == "green":
            raise PermissionError
        return original_listdir(directory)

    monkeypatch.setattr(os, "listdir", listdir)
    result = run_dv_run(shapes)
    assert (result.exit_code, result.stdout.count("\n")) == (1, 40)
    assert f"error: {shapes}/green: " in result.stderr


@pytest.mark.parametrize("stop_method", [signal.SIGINT, signal.SIGTERM, "closed pipe"])
def test_live_run_shuts_down_cleanly(stop_method):
    require_programs("gst-launch-1.0")
    command = build_command_line(
        "run", LIVE_PIPELINE, "--model", tiny.BUNDLE, "--json", "--save", "a.mp4"
    )
    with start_process(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        assert all("label" in process.stdout.readline() for _ in range(10))
        process.stdout.close() if stop_method == "closed pipe" else process.send_signal(stop_method)
        assert process.wait(20) == 0
        stderr = process.stderr.read()
    assert "Traceback" not in stderr and "Exception" not in stderr
    assert all(
        word in stderr.splitlines()[-1] for word in ("frames", "dropped", "escalated", "p95")
    )
    assert len(read_times_and_widths("a.mp4")) >= 5


def test_summary_counts_visits_of_stills_and_videos(shapes):
    result = run_dv_run(shapes / "red", write_video("a.mp4", ["blue"] * 10), "--visits")
    visit_count = len(result.stdout.splitlines())
    assert visit_count > 20 and f", {visit_count} visits" in result.stderr
