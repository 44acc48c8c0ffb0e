"""The visits that `dv-run` prints."""

import shutil
from time import sleep

import dualview
from dualview_testing import tiny
from dualview_testing.support import parse_json_lines, run_dv_run, write_video


def test_dv_run_prints_visits(shapes):
    write_video("a.mp4", ["red"] * 10 + ["blue"] * 10)
    shutil.copy(shapes / "green/000.png", "b.png")
    lines = parse_json_lines(run_dv_run("a.mp4", "b.png", "--visits", "--json").stdout)
    assert {" ".join(line) for line in lines} == {
        "source id label class_id confidence top start end box"
    }
    full_frame_lines = [
        line for line in lines if line["box"] == [0, 0, 128, 96] and line["start"] is not None
    ]
    assert [(line["label"], line["start"]) for line in full_frame_lines] == [
        ("red", 0),
        ("blue", 1),
    ]
    assert ("green", None) in [(line["label"], line["end"]) for line in lines]
    assert run_dv_run("a.mp4", "--visits", "--every-frame").exit_code == 2
    every_frame_lines = parse_json_lines(run_dv_run("a.mp4", "--every-frame", "--json").stdout)
    assert all(line["looks"] and line["subjects"] == [] for line in every_frame_lines)


def test_dv_run_prints_visits_instead_of_frames_for_a_camera(monkeypatch):
    def decode_frames(source, _):
        for _ in range(40):
            sleep(0.025)
            yield tiny.draw_shape("red", 0), None
        raise dualview.errors.UnusableSourceError(source.name, "unplugged")

    monkeypatch.setattr("dualview.streaming.sources.readers.decode_frames", decode_frames)
    arrival, departure = run_dv_run("--camera", 0).stdout.splitlines()
    assert arrival.startswith("0 visit 1: red ") and "is here" in arrival and "stayed" in departure
