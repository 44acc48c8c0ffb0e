"""The rows of a job, its resumption, and its refusal to lose or mix results."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from dualview.batch import planning, worker
from dualview.batch.state import open_state
from dualview_testing import tiny
from dualview_testing.fake_backend import draw_background, draw_discs
from dualview_testing.traps import BACKGROUND, read_rows, write_burst, write_clip, write_still

KILL_SCRIPT = """
import os, signal
from dualview.batch import planning, state
from dualview.cli.batch import main
planning.TASK_FILE_COUNT = 2
set_property = state.JobState.set_property
def kill_in_second_transaction(self, key, value):
    if key == "labels" and self.count_files("is_done") > 2:
        os.kill(os.getpid(), signal.SIGKILL)
    set_property(self, key, value)
state.JobState.set_property = kill_in_second_transaction
main()
"""


def read_columns(*names, path="out.csv"):
    return [tuple(row[name] for name in names) for row in read_rows(path)]


def test_sequence_gets_one_label_and_empty_differs_from_unknown(run_batch, cards):
    assert run_batch("cards").exit_code == 0
    rows = read_rows("out.csv")
    assert list(rows[3].items())[:6] == [
        ("file", "north/01-1.jpg"),
        ("site", "north"),
        ("capture_time", "2026-05-04T07:00:01"),
        ("sequence_id", "north/01-0.jpg"),
        ("status", "labeled"),
        ("label", "red"),
    ]
    assert read_columns("status", "frame_status") == [
        *[("empty", "empty")] * 2,
        *[("labeled", "labeled")] * 2,
        ("labeled", "empty"),
        ("unknown", "unknown"),
        ("empty", "empty"),
    ]
    assert float(rows[3]["box_x"]) == pytest.approx(136 / 240, abs=0.03)


def test_still_without_references_is_never_empty(run_batch, cards):
    write_burst("cards/south", 0, [None])
    write_still("cards/north/no-time.jpg", BACKGROUND)
    run_batch("cards")
    assert read_columns("file", "status")[-2:] == [
        ("north/no-time.jpg", "unknown"),
        ("south/00-0.jpg", "unknown"),
    ]
    run_batch("cards", "--no-background", "--out", "plain.csv")
    assert ("empty",) not in read_columns("status", path="plain.csv")


def test_large_subject_in_every_reference_is_labeled(run_batch):
    for hour in range(3):
        write_burst("nest", hour, [("green", 120, 70, 50)])
    run_batch("nest")
    assert read_columns("site", "label") == [("nest", "green")] * 3


def test_clip_gets_a_row_per_visit_and_empty_clip_gets_one(run_batch):
    background = draw_background(320, 180)
    red, blue = (
        draw_discs(background, disc) for disc in [("red", 70, 90, 20), ("blue", 240, 90, 20)]
    )
    frames = [background] * 4 + [red] * 8 + [background] * 20 + [blue] * 8
    write_clip("cards/a.mp4", frames, creation_time="2026-05-04T06:00:00Z")
    write_clip("cards/b.mp4", [background] * 8)
    run_batch("cards")
    assert read_columns("file", "capture_time", "status", "label", "visit") == [
        ("a.mp4", "2026-05-04T06:00:00+00:00", "labeled", "red", "1"),
        ("a.mp4", "2026-05-04T06:00:00+00:00", "labeled", "blue", "2"),
        ("b.mp4", "", "empty", "", ""),
    ]


def test_failed_files_get_rows_and_names_stay_text(run_batch):
    write_still(os.fsdecode(b"cards/caf\xe9.jpg"), BACKGROUND)
    Path("cards/=1+1.jpg").touch()
    Path("cards/bad.mp4").write_bytes(b"not a video")
    Path("cards/notes.txt").touch()
    os.mkfifo("cards/pipe.jpg")
    result = run_batch("cards")
    assert result.exit_code == 1 and "skipped 1 file of another type" in result.stderr
    assert [(row["file"], row["status"], bool(row["error"])) for row in read_rows("out.csv")] == [
        ("'=1+1.jpg", "error", True),
        ("bad.mp4", "error", True),
        ("caf\\udce9.jpg", "unknown", False),
        ("pipe.jpg", "error", True),
    ]
    stderr = run_batch("cards").stderr
    assert "4 files, 3 to classify" in stderr and "out.csv is up to date" in stderr


def test_changed_collection_gives_the_rows_of_a_new_job(run_batch, cards):
    write_burst("cards/south", 0, [("green", 100, 70, 40)])
    run_batch("cards")
    assert "8 files, 0 to classify" in run_batch("cards").stderr
    write_burst("cards/north", 3, [("blue", 60, 60, 14), None])
    Path("cards/north/01-0.jpg").unlink()
    assert "8 files, 7 to classify" in run_batch("cards").stderr
    run_batch("cards", "--out", "new.csv")
    assert read_rows("out.csv") == read_rows("new.csv")
    assert ("north/03-1.jpg", "north/03-0.jpg", "blue") in read_columns(
        "file", "sequence_id", "label"
    )


def test_interrupt_keeps_finished_tasks(run_batch, cards, monkeypatch):
    monkeypatch.setattr(planning, "TASK_FILE_COUNT", 3)
    run_task = worker.Worker.run_task

    def interrupt_second_task(self, task):
        if task[0].name != "north/00-0.jpg":
            raise KeyboardInterrupt
        return run_task(self, task)

    with monkeypatch.context() as patch:
        patch.setattr(worker.Worker, "run_task", interrupt_second_task)
        result = run_batch("cards")
    assert result.exit_code == 130 and "3 of 7 files are saved" in result.stderr
    assert not Path("out.csv").exists()
    assert "7 files, 4 to classify" in run_batch("cards").stderr
    run_batch("cards", "--out", "new.csv")
    assert read_rows("out.csv") == read_rows("new.csv")


@pytest.mark.slow
def test_kill_inside_a_transaction_loses_only_that_task(run_batch, cards):
    options = "--model", tiny.BUNDLE, "--backend", "onnxruntime", "--out", "out.csv"
    process = subprocess.run([sys.executable, "-c", KILL_SCRIPT, "cards", *options])
    assert process.returncode == -signal.SIGKILL
    assert "7 files, 5 to classify" in run_batch("cards").stderr
    assert read_columns("file") == [(f"north/{n}",) for n in sorted(os.listdir("cards/north"))]


@pytest.mark.parametrize("option", [("--model", tiny.SEPARATE_BUNDLE), ("--sequence-gap", 0)])
def test_results_of_other_settings_are_never_mixed_in(run_batch, option):
    write_burst("cards", 0, [None, None])
    run_batch("cards")
    result = run_batch("cards", *option)
    assert result.exit_code == 1 and f"holds results for another {option[0]}" in result.stderr
    assert "2 to classify" in run_batch("cards", *option, "--overwrite").stderr
    assert "0 to classify" in run_batch("cards", *option, "--overwrite").stderr


def test_moved_model_and_files_still_resume(run_batch, cards):
    run_batch("cards")
    os.rename("cards", "disk")
    shutil.copytree(tiny.BUNDLE, "copy")
    assert "7 files, 0 to classify" in run_batch("disk", "--model", "copy").stderr


def test_wrong_disk_and_edited_output_lose_nothing(run_batch):
    write_burst("cards", 0, [None] * 11)
    Path("unmounted").mkdir()
    run_batch("cards")
    os.rename("cards", "original")
    write_burst("cards", 1, [None])
    assert "11 of the 11 classified files" in run_batch("cards").stderr
    shutil.rmtree("cards")
    os.rename("original", "cards")
    assert "no images or videos" in run_batch("unmounted").stderr
    edited = Path("out.csv").read_bytes() + b"a note"
    Path("out.csv").write_bytes(edited)
    assert "was edited" in run_batch("cards").stderr and Path("out.csv").read_bytes() == edited
    assert "11 files, 0 to classify" in run_batch("cards", "--overwrite").stderr


@pytest.mark.parametrize(("first_sites", "second_sites"), [("a", "b"), ("abc", "ab")])
def test_omitted_directory_keeps_its_results(run_batch, first_sites, second_sites):
    for hour, site in enumerate("abc"):
        write_burst(site, hour, [None])
    run_batch(*first_sites)
    expected_rows = read_rows("out.csv")
    assert "is not a DIRECTORY of this run" in run_batch(*second_sites).stderr
    assert read_rows("out.csv") == expected_rows
    run_batch(*second_sites, "--overwrite")
    assert read_columns("site") == [(site,) for site in second_sites]


def test_renamed_directory_updates_the_site_of_top_level_files(run_batch):
    write_still("north/a.dv-batch.jpg", BACKGROUND)  # contains the state's suffix
    run_batch("north")
    os.rename("north", "south")
    assert "1 files, 0 to classify" in run_batch("south").stderr
    assert read_columns("file", "site") == [("a.dv-batch.jpg", "south")]


def test_locked_or_foreign_state_is_refused(run_batch, cards):
    with open_state(Path("out.dv-batch")):
        assert "another dv-batch is using it" in run_batch("cards").stderr
    Path("out.dv-batch").write_text("my notes " * 100)
    assert "not a database" in run_batch("cards").stderr
    assert Path("out.dv-batch").read_text() == "my notes " * 100


def test_several_directories_are_relative_to_their_common_parent(run_batch):
    for site in ("north", "south", "ignored"):
        write_burst(f"cards/{site}/DCIM", 0, [None])
    run_batch("cards/north", "cards/south", "cards/south/DCIM")
    assert read_columns("file", "site") == [
        ("north/DCIM/00-0.jpg", "north"),
        ("south/DCIM/00-0.jpg", "south"),
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--out", "out.txt"), "must end in one of .csv"),
        (("--worker-cores", 2), "needs --ray"),
        (("--device", "cuda:1", "--ray"), "Ray assigns the GPUs"),
    ],
)
def test_invalid_options_are_rejected(run_batch, options, message):
    result = run_batch(".", *options)
    assert result.exit_code == 2 and message in result.stderr
