"""`CsvSink`, which implements --csv."""

import json
import shutil
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import pytest

from dualview import SAMPLE_PHOTO
from dualview.streaming.sinks.csv_file import CsvSink, get_header
from dualview.streaming.sinks.snapshots import SnapshotSink
from dualview_testing import tiny
from dualview_testing.sinks import (
    build_result,
    build_visit,
    read_csv_rows,
    send_and_flush,
)
from dualview_testing.support import parse_json_lines, run_dv_run, write_video


@pytest.mark.parametrize("options", [[], ["--visits"]])
def test_rows_match_json_fields_and_are_appended(options):
    arguments = write_video("a.mp4", ["red"] * 8), "gone.png", "--json", "--csv", "a.csv", *options
    lines = parse_json_lines(run_dv_run(*arguments).stdout) + parse_json_lines(
        run_dv_run(*arguments).stdout
    )
    rows = read_csv_rows("a.csv")
    added_columns = ["start_iso", "end_iso", "image"] if options else ["time_iso"]
    assert Path("a.csv").read_bytes().count(b"\xef\xbb\xbf") == 1 and len(rows) == len(lines)
    for row, line in zip(rows, lines, strict=True):
        assert "error" in line or list(row) == [*line, "error", *added_columns]
        for name, value in line.items():
            assert value == (
                row[name] if isinstance(value, str) else json.loads(row[name] or "null")
            )


def test_formulas_are_escaped_and_unrelated_file_is_preserved(context):
    with closing(CsvSink(Path("a.csv"), False, False, context)) as sink:
        sink.send(replace(build_result(-1.5, '=1+1,"é"'), source="@SUM(A1)"))
    (row,) = read_csv_rows("a.csv")
    assert (row["label"], row["source"], row["time"]) == ('\'=1+1,"é"', "'@SUM(A1)", "-1.5")
    Path("labels.csv").write_text("path,label\n")
    assert run_dv_run(tiny.BUNDLE / "x.png", "--csv", "labels.csv").exit_code == 2
    assert Path("labels.csv").read_text() == "path,label\n"


@pytest.mark.parametrize("rotation", ["move", "create", "copytruncate", "delete directory"])
def test_rotated_file_is_recreated_with_header(context, rotation):
    path = Path("logs/a.csv")
    with closing(CsvSink(path, False, False, context)) as sink:
        send_and_flush(sink, build_result(1, "before"))
        if rotation in ("move", "create"):
            path.rename("old.csv")
        if rotation in ("create", "copytruncate"):
            path.write_bytes(b"")
        if rotation == "delete directory":
            shutil.rmtree("logs")
        sink.send(build_result(2, "after"))
    assert [row["label"] for row in read_csv_rows(path)] == ["after"]


def test_row_starts_on_new_line_after_truncation_at_any_offset(context):
    def append_frame(label):
        with closing(CsvSink(Path("a.csv"), False, True, context)) as sink:
            sink.send(build_result(1, label))

    append_frame("Grünfink")
    content = Path("a.csv").read_bytes()
    for size in range(len(content)):
        Path("a.csv").write_bytes(content[:size])
        append_frame("wren")
        row = read_csv_rows("a.csv")[-1]
        assert (row["source"], row["label"], row["error"]) == ("door", "wren", ""), size


@pytest.mark.parametrize("header", ["\ufeff{}\r\n", "{}\n", '"{}"\n'])
def test_overwrite_appends_to_file_with_same_columns(header):
    columns = get_header(False).replace(",", '","' if '"' in header else ",")
    Path("a.csv").write_bytes(f"{header.format(columns)}earlier\n".encode())
    assert run_dv_run(SAMPLE_PHOTO, "--csv", "a.csv", "--overwrite").exit_code == 0
    assert [row["source"] for row in read_csv_rows("a.csv")] == ["earlier", str(SAMPLE_PHOTO)]


def test_overwrite_replaces_file_with_other_columns():
    Path("a.csv").write_text("path,label\na,b\n")
    assert run_dv_run(SAMPLE_PHOTO, "--csv", "a.csv", "--overwrite").exit_code == 0
    assert [row["source"] for row in read_csv_rows("a.csv")] == [str(SAMPLE_PHOTO)]


def test_file_of_version_0_5_keeps_its_columns(context):
    header = "source,id,label,class_id,confidence,top,start,end,box,error"
    Path("a.csv").write_text(f"{header}\r\n", "utf-8-sig")
    assert run_dv_run(SAMPLE_PHOTO, "--visits", "--csv", "a.csv", "--overwrite").exit_code == 0
    with closing(CsvSink(Path("a.csv"), True, False, context)) as sink:
        sink.send(build_visit("wren"))
    assert [",".join(row) for row in read_csv_rows("a.csv")] == [header] * 2


@pytest.mark.parametrize("max_bytes", [1e9, 0])
def test_visit_row_has_iso_times_and_the_kept_image_if_it_was_saved(context, max_bytes):
    with (
        closing(SnapshotSink(Path("kept"), max_bytes, context)) as keep,
        closing(CsvSink(Path("a.csv"), True, False, context, keep.find_saved_path)) as sink,
    ):
        keep.send(build_visit("wren"))
        sink.send(build_visit("wren"))
    (row,) = read_csv_rows("a.csv")
    start = datetime.fromisoformat(row["start_iso"])
    assert start.tzinfo and start.timestamp() == 1e9 and row["end_iso"] == row["start_iso"]
    assert row["image"] == "".join(map(str, Path("kept").glob("*/*.jpg")))
