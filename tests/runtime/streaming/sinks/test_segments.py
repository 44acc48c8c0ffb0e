"""Segmented recording of live sources: rotation, the size limit and the disk reserve."""

import os
import shutil
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import av
import pytest

from dualview.streaming.sinks import segments
from dualview.streaming.sinks.recording import RecordingSink
from dualview_testing.sinks import (
    build_result,
    record_frames,
    send_and_flush,
)
from dualview_testing.support import wait_until


def test_live_video_is_split_into_playable_segments(context, monkeypatch):
    monkeypatch.setattr(segments, "SEGMENT_SECONDS", 3)
    record_frames(RecordingSink(Path("a.mp4"), True, context), range(8))
    names = ["a.mp4", "a.dv-19700101T000003Z.mp4", "a.dv-19700101T000006Z.mp4"]
    assert [len(list(av.open(name).decode())) for name in names] == [3, 3, 2]


def test_size_limit_deletes_only_the_oldest_segments_of_any_run(context, caplog):
    Path("out").mkdir()
    Path("out/holiday.mp4").write_bytes(bytes(2_000_000))
    for start in (0, 100):
        record_frames(
            RecordingSink(Path("out"), False, context, 1_000_000), range(start, start + 25)
        )
    segment_paths = sorted(Path("out").glob("door.*"))
    assert 500_000 < sum(path.stat().st_size for path in segment_paths) <= 1_100_000
    assert segment_paths[0].name > "door.dv-19700101T000100Z" and Path("out/holiday.mp4").exists()
    assert "deleting the oldest" in caplog.text


@pytest.fixture
def small_disk(monkeypatch):
    """Report `out` as a file system of 2 MB, whose reserve is therefore 200 kB."""

    def get_usage(_path=None):
        used_bytes = sum(path.stat().st_size for path in Path("out").iterdir())
        return SimpleNamespace(total=2_000_000, free=2_000_000 - used_bytes)

    Path("out").mkdir()
    monkeypatch.setattr(shutil, "disk_usage", get_usage)
    return get_usage


def test_oldest_segments_are_deleted_to_keep_the_reserve(context, small_disk):
    Path("out/holiday.mp4").write_bytes(bytes(500_000))
    with closing(RecordingSink(Path("out"), False, context, 20e9)) as sink:
        for time in range(60):
            send_and_flush(sink, build_result(time))
            assert small_disk().free > 150_000
    segment_names = sorted(path.name for path in Path("out").glob("door.*"))
    assert segment_names[0] > "door.dv-19700101T000010Z" and len(segment_names) > 5
    assert Path("out/holiday.mp4").exists() and sink.health.dropped_count == 0


def test_recording_pauses_without_deleting_if_reserve_cannot_be_restored(
    context, small_disk, monkeypatch
):
    monkeypatch.setattr(segments, "SPACE_CHECK_SECONDS", 0)
    record_frames(RecordingSink(Path("out"), False, context), [0])
    with closing(RecordingSink(Path("out"), False, context)) as sink:
        send_and_flush(sink, build_result(1))
        Path("out/other").write_bytes(bytes(1_900_000))
        sink.send(build_result(2))
        assert "must leave 0.2 MB" in wait_until(lambda: sink.health.error)
        Path("out/other").unlink()
        wait_until(lambda: not sink.health.error)
    assert len(os.listdir("out")) == 3 and sink.health.dropped_count == 0
