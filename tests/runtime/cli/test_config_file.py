"""`--config`."""

import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

from dualview.cli import run, serve
from dualview_testing import tiny
from dualview_testing.support import ROOT, parse_json_lines, run_dv_run, write_video


def parse_options(command, text, *arguments):
    Path("dualview.toml").write_text(text, "utf-8-sig")
    return command.main.make_context("dv", [*arguments, "--config", "dualview.toml"]).params


def test_one_file_serves_both_commands_and_the_command_line_wins():
    text = """
        top-k = 3
        json = true
        smooth = true
        serve = true
        bind = 9000
        roi = [0, 0, 0.5, 1]
        frigate_label = "cat"
        sources = ["a.mp4"]
        [cameras.door]
        source = 0
    """
    options = parse_options(run, text, "--top-k", "2")
    assert (options["top_k"], options["as_json"], options["smooth"]) == (2, True, 0.5)
    assert (options["serve"], options["roi"]) == (("127.0.0.1", 8080), {None: (0, 0, 0.5, 1)})
    assert options["source_arguments"] == ("a.mp4", "door=0") and options["history"] is None
    options = parse_options(serve, text, "b.mp4")
    assert (options["top_k"], options["bind"], options["frigate_label"]) == (
        3,
        ("127.0.0.1", 9000),
        ("cat",),
    )
    assert (options["source_arguments"], options["history"]) == (("b.mp4",), Path("dv-history"))


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("min_confidense = 0.5", "unknown key min_confidense; did you mean min_confidence?"),
        ("[cameras.door]\nmaks = 'a.png'", "unknown key cameras.door.maks"),
        ("[cameras.door]\nmin_confidence = 50", "cameras.door.min_confidence"),
        ("[cameras.door]\nroi = [1, 2]", "cameras.door.roi"),
        ("[cameras.door]\nmask = 'gone.png'", "cameras.door.mask"),
        ("[cameras.door]\nroi = [0, 0, 1, 1]", "[cameras.door] has no source"),
        ("[cameras.'a b']\nsource = 'a.mp4'", "camera name 'a b'"),
        ("[[cameras]]\nsource = 'a.mp4'", "[cameras.door]"),
        ("top_k = 2.5", "top_k: '2.5' is not a valid integer"),
        ("top_k = 2\ntop-k = 3", "top_k is set twice"),
        ("visits = 'no'", "visits: expected true or false"),
        ("mqtt = 'http://me:hunter2@127.0.0.1'", "mqtt: the URL must be"),
        ("token = hunter2", "line 1"),
    ],
)
def test_error_names_the_key_and_no_secret(text, expected_message):
    Path("dualview.toml").write_text(text)
    result = run_dv_run("a.mp4", "--config", "dualview.toml")
    assert result.exit_code == 2 and expected_message in result.stderr
    assert "hunter2" not in result.output


def test_each_camera_has_its_own_settings():
    write_video("a.mp4", ["red"] * 2)
    cv2.imwrite("mask.png", np.pad(np.full((1, 1), 255, np.uint8), (0, 20)))
    Path("classes.txt").write_text("Red\nBlue\n")
    Path("dualview.toml").write_text("""
        classes = "classes.txt"
        [cameras]
        plain = {source = "a.mp4"}
        strict = {source = "a.mp4", min_confidence = 1}
        masked = {source = "a.mp4", mask = "mask.png"}
        cropped = {source = "a.mp4", roi = [0, 0, 20, 20]}
    """)
    result = run_dv_run("--config", "dualview.toml", "--json", "--every-frame", "--threshold", 1)
    records = {record["source"]: record for record in parse_json_lines(result.stdout)}
    plain = records["plain"]
    assert (plain["label"], len(plain["top"]), records["strict"]["label"]) == ("red", 2, None)
    assert max(records["cropped"]["box"]) <= 20 < max(plain["box"])
    assert records["masked"]["confidence"] < plain["confidence"] == records["strict"]["confidence"]


def test_sample_file_is_valid():
    options = parse_options(serve, (ROOT / "samples/dualview.toml").read_text())
    assert options["source_arguments"] and options["keep"]


@pytest.mark.slow
def test_dv_run_without_serve_imports_no_server_library():
    program = (
        "import atexit, sys; from dualview.cli.run import main; "
        "atexit.register(lambda: print({'fastapi', 'starlette', 'uvicorn'} & set(sys.modules))); "
        "main()"
    )
    arguments = write_video("a.mp4", ["red"]), "--model", tiny.BUNDLE, "--backend", "onnxruntime"
    output = subprocess.check_output([sys.executable, "-c", program, *arguments], text=True)
    assert output.splitlines()[-1] == "set()"
