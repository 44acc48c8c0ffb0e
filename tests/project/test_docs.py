"""Run the documented commands and programs on the tiny model, and check the pages' references."""

import ast
import importlib
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import dualview
from dualview.formats.checkpoint import TrainingRecord
from dualview.models.checkpoints import load_checkpoint, save_checkpoint
from dualview.streaming.sinks.video_file import VideoFile
from dualview_testing import command_reference, tiny
from dualview_testing.servers import start_rtsp_camera
from dualview_testing.support import (
    ROOT,
    find_free_port,
    get_command_module,
    start_process,
    write_video,
)
from dualview_testing.traps import write_detections

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TUTORIAL = ROOT / "docs/tutorial.md"
# Commands that need a camera, a server, a display, a GPU or other models are parsed but not run.
PARSE_ONLY_PATTERN = (
    r"dv-serve|--camera|://| ! |--self-test|--show|torchrun|dv-export --model dv-bundle"
    r"|--preset|--fit-unknown|--ray"
)
UNKNOWN_OBJECT_COUNT = 6
SHIPPED_PACKAGES = ("runtime", "training", "export", "trt_plugins")


def extract_code_blocks(language, pages=PAGES):
    pattern = re.compile(rf"```{language}\n(.*?)```", re.S)
    return [block for page in pages for block in pattern.findall(page.read_text())]


COMMANDS = sorted(
    {
        line.partition("  #")[0].strip()
        for block in extract_code_blocks("sh", set(PAGES) - {TUTORIAL})
        for line in block.splitlines()
        if line.startswith("dv-")
    }
)


@pytest.fixture
def example_files(shapes):
    """Create the files that the documented examples refer to, in the working directory."""
    shutil.copytree(shapes, "photos")
    shutil.copytree(tiny.BUNDLE, "dv-bundle")
    shutil.copytree(tiny.BUNDLE, "int8-bundle")
    shutil.copy(shapes / "red/000.png", "photo.jpg")
    boxes = [("1", 0.9, (0.1, 0.1, 0.8, 0.8))]
    write_detections("detections.json", {str(path): boxes for path in Path("photos").glob("*/*")})
    Path("local.txt").write_text("red\ngreen\n")
    write_video("clip.mp4", [*tiny.COLORS] * 8)


@pytest.mark.parametrize("line", COMMANDS)
def test_command(line, example_files, backbone):
    program, *arguments = shlex.split(line)
    main = importlib.import_module(get_command_module(program.removeprefix("dv-"))).main
    if re.search(PARSE_ONLY_PATTERN, line):
        assert main.make_context(program, arguments).params
        return
    if "--good" in arguments:
        create_inspection_example()
    elif program != "dv-train":
        record = TrainingRecord(data="photos", held_out=(), figures={}, recipe={})
        save_checkpoint(load_checkpoint(tiny.CHECKPOINT), Path("dv-checkpoint"), record)
    fast_defaults = {
        "backbone": str(backbone),
        "size": 64,
        "epochs": 1,
        "seconds": 0,
        "device": "cpu",
    }
    result = CliRunner().invoke(main, arguments, default_map=fast_defaults, catch_exceptions=False)
    assert result.exit_code == 0, result.stderr


def create_inspection_example():
    """Create the data sets `parts` and `foreign`, and a default model whose first class is "ok"."""
    network = load_checkpoint(tiny.CHECKPOINT)
    good_label, *defect_labels = network.spec.labels
    network.spec = network.spec.copy_with(labels=("ok", *defect_labels))
    save_checkpoint(network, Path("dv-checkpoint"), None)
    shutil.rmtree("dv-bundle")
    for split in ("val", "test"):
        shutil.copytree("photos", Path("parts", split))
        Path("parts", split, good_label).rename(Path("parts", split, "ok"))
    Path("foreign").mkdir()
    shutil.copy(dualview.SAMPLE_PHOTO, "foreign")


def test_tutorial_adds_a_class_from_snapshots(shapes, backbone):
    shutil.copytree(shapes, "photos")
    write_clip_with_unknown_objects("clip.mp4")
    initial_defaults = {"backbone": str(backbone), "size": 64, "epochs": 4, "backbone_lr": 1e-3}
    visit_labels_by_run = []
    for line in "".join(extract_code_blocks("sh", [TUTORIAL])).splitlines():
        program, *arguments = shlex.split(line)
        if "--from" in line:
            relabel_snapshots()
        main = importlib.import_module(get_command_module(program.removeprefix("dv-"))).main
        defaults = {"epochs": 12, "backbone_lr": 1e-3} if "--from" in line else initial_defaults
        result = CliRunner().invoke(main, arguments, default_map=defaults, catch_exceptions=False)
        assert result.exit_code == 0, result.stderr
        if program == "dv-run":
            visit_labels_by_run.append(re.findall(r"visit \d+: (\w+)", result.stdout))
    assert dualview.load().labels == (*tiny.COLORS, "squirrel")
    assert [len(labels) for labels in visit_labels_by_run] == [UNKNOWN_OBJECT_COUNT] * 2


def relabel_snapshots():
    snapshots = sorted(Path("kept").glob("*/*.jpg"), key=lambda path: path.name)
    Path("kept/squirrel").mkdir()
    for path in snapshots[-UNKNOWN_OBJECT_COUNT:]:
        path.rename(Path("kept/squirrel", path.name))


def write_clip_with_unknown_objects(path):
    # Unlike the noise in `shapes`, which the tiny model would recognise as an object.
    background = np.random.default_rng(0).integers(0, 40, (180, 320, 3), np.uint8)
    with closing(VideoFile(Path(path), background, 0)) as video:
        for frame_index in range(30 * UNKNOWN_OBJECT_COUNT):
            frame = background.copy()
            if frame_index % 30 >= 15:
                left = 20 + frame_index // 30 * 20
                frame[40:130, left : left + 120] = 255, 255 - frame_index // 6, 255
            video.write(frame, frame_index / 10)


@pytest.mark.parametrize("program", extract_code_blocks("python"))
def test_python_example(program, example_files, capsys):
    exec(program, {})
    assert "red" in capsys.readouterr().out


def extract_anchors(page):
    """Return the anchors that GitHub generates for the headings of a Markdown page."""
    text = re.sub(r"```.*?```", "", page.read_text(), flags=re.S)
    headings = re.findall(r"^#+ (.+)", text, re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md"], ids=lambda page: page.name
)
def test_links_resolve(page):
    broken_links = []
    for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text()):
        relative_path, _, anchor = link.partition("#")
        target = page.parent / relative_path if relative_path else page
        if not target.exists() or (anchor and anchor not in extract_anchors(target)):
            broken_links.append(link)
    assert broken_links == []


def test_command_reference_is_up_to_date():
    actual = command_reference.PAGE_PATH.read_text(encoding="utf-8")
    assert actual == command_reference.render_page(), (
        f"docs/commands.md is out of date; run: {command_reference.REGENERATE_COMMAND}"
    )


def test_troubleshooting_messages_exist_in_the_source():
    """Check the code spans in the first column of each table whose heading is "Message".

    An ellipsis in a span stands for a variable part of the message.
    """
    literals = "\n".join(
        literal
        for package in SHIPPED_PACKAGES
        for path in (ROOT / package).rglob("*.py")
        for literal in extract_string_literals(path)
    )
    page = (ROOT / "docs/troubleshooting.md").read_text(encoding="utf-8")
    tables = re.findall(r"^\| Message \|.*\n\| ---.*\n((?:\|.*\n)+)", page, re.M)
    cells = [row.split(" | ")[0] for table in tables for row in table.splitlines()]
    assert cells and all("`" in cell for cell in cells)
    messages = re.findall(r"`([^`]+)`", "\n".join(cells))
    fragments = [fragment.strip() for message in messages for fragment in message.split("…")]
    assert [fragment for fragment in fragments if fragment not in literals] == []


def extract_string_literals(path):
    """Return the strings of a Python file, including f-string parts and excluding docstrings."""
    nodes = list(ast.walk(ast.parse(path.read_bytes())))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    return [
        node.value
        for node in nodes
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in docstrings
    ]


@pytest.mark.parametrize(
    ("name", "argument", "line_count"),
    [("one_image", "photo.jpg", 3), ("camera_loop", "clip.mp4", 24)],
)
def test_sample(name, argument, line_count, example_files, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [name, argument])
    runpy.run_path(str(ROOT / f"samples/{name}.py"))
    stdout = capsys.readouterr().out
    assert "red" in stdout and len(stdout.splitlines()) == line_count


def test_rtsp_sample(example_files):
    port = find_free_port()
    command = [
        sys.executable,
        ROOT / "samples/rtsp_cameras.py",
        *[f"rtsp://127.0.0.1:{port}/cam"] * 2,
    ]
    with (
        start_rtsp_camera(port),
        start_process(command, stdout=subprocess.PIPE, text=True) as process,
    ):
        sources = (line.split()[0] for line in process.stdout)
        first = next(sources)
        assert next(source for source in sources if source != first).startswith("rtsp://127.0.0.1")


def test_systemd_unit_command_is_valid():
    from dualview.cli.serve import main

    (line,) = re.findall(
        r"ExecStart=\S+/dv-serve (.*)", (ROOT / "samples/dualview.service").read_text()
    )
    assert main.make_context("dv-serve", line.split()).params["camera"] == (0,)
