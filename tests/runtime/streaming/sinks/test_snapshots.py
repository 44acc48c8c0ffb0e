"""`SnapshotSink`, which implements --keep."""

import errno
import os
import shutil
import threading
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dualview import DualViewError
from dualview.datasets import read_dataset
from dualview.formats import snapshot_directory
from dualview.imaging.images import is_hidden
from dualview.streaming.sinks import snapshots
from dualview.streaming.sinks.snapshots import SnapshotSink
from dualview_testing.sinks import build_visit, send_and_flush
from dualview_testing.support import (
    run_dv_run,
    wait_until,
    write_video,
)


def raise_disk_full(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_stills_are_copied_and_visits_saved_without_overwriting(shapes):
    write_video("clip.mp4", ["blue"] * 10)
    for _ in range(2):
        assert run_dv_run(shapes / "red/000.png", "clip.mp4", "--keep", "kept").exit_code == 0
    assert sorted(path.name for path in Path("kept/red").iterdir()) == ["000-2.png", "000.png"]
    assert Path("kept/red/000-2.png").read_bytes() == (shapes / "red/000.png").read_bytes()
    assert {"clip-00000.0s.jpg", "clip-00000.0s-2.jpg"} <= {
        p.name for p in Path("kept/blue").iterdir()
    }


def test_output_directory_is_a_dataset_without_the_unknown_class(context):
    labels = ["../up", "a/b", ".hidden", "_unknown", "100%", "%41", "Grünfink", "test"]
    with closing(SnapshotSink(Path("in/kept"), 1e9, context)) as sink:
        for label in [*labels, None]:
            sink.send(build_visit(label))
    assert sorted(sample.label for sample in read_dataset(Path("in/kept"))) == sorted(labels)
    assert len(list(Path("in/kept/_unknown").iterdir())) == len(list(Path("in").iterdir())) == 1


@given(st.text(min_size=1, max_size=12) | st.sampled_from(["..", "@eaDir", "lost+found"]))
def test_any_label_encodes_to_one_visible_directory(label):
    name = snapshot_directory.encode_label(label)
    assert (
        Path(name).parts == (name,)
        and name != snapshot_directory.UNKNOWN_DIRECTORY
        and not is_hidden(name)
    )
    assert snapshot_directory.unquote(name) == label


def test_live_images_are_skipped_at_size_limit_until_space_is_freed(context, caplog, monkeypatch):
    monkeypatch.setattr(snapshots, "RESCAN_INTERVAL_SECONDS", 0)
    with closing(SnapshotSink(Path("kept"), 300_000, context)) as sink:
        for _ in range(6):
            sink.send(build_visit("wren"))
        wait_until(lambda: sink.health.dropped_count + len(list(Path("kept").glob("wren/*"))) == 6)
        assert 0 < sum(path.stat().st_size for path in Path("kept").glob("wren/*")) <= 300_000
        assert len(caplog.messages) == 1 and sink.health.error
        shutil.move("kept/wren", "sorted")
        sink.send(build_visit("wren"))
    assert len(list(Path("kept/wren").iterdir())) == 1 and not sink.health.error


def test_queue_is_written_after_outage_and_directory_is_recreated(context, monkeypatch):
    with closing(SnapshotSink(Path("kept"), 1e9, context)) as sink:
        with monkeypatch.context() as patch:
            patch.setattr(snapshots, "write_file", raise_disk_full)
            for _ in range(23):
                sink.send(build_visit("wren"))
            wait_until(lambda: sink.health.error)
        wait_until(lambda: not sink.health.error and not sink.writer.pending_tasks)
        assert len(os.listdir("kept/wren")) == 23
        shutil.rmtree("kept")
        sink.send(build_visit("wren"))
    assert (len(os.listdir("kept/wren")), sink.health.dropped_count) == (1, 0)


def test_unwritable_label_does_not_block_other_images(context):
    sink = SnapshotSink(Path("kept"), 1e9, context)
    sink.send(build_visit("x" * 300))
    send_and_flush(sink, build_visit("wren"))
    assert (len(os.listdir("kept/wren")), sink.health.dropped_count) == (1, 1)
    with pytest.raises(DualViewError, match="too long"):
        sink.close()


@pytest.fixture
def encoding_threads(monkeypatch):
    """The thread of each call of `encode_jpeg`."""
    threads = []

    def encode_jpeg(image, original_encode=snapshots.encode_jpeg):
        threads.append(threading.current_thread())
        return original_encode(image)

    monkeypatch.setattr(snapshots, "encode_jpeg", encode_jpeg)
    return threads


def test_jpeg_is_encoded_once_on_the_writer_thread(context, encoding_threads, monkeypatch):
    with closing(SnapshotSink(Path("kept"), 1e9, context)) as sink, monkeypatch.context() as patch:
        patch.setattr(snapshots, "write_file", raise_disk_full)
        sink.send(build_visit("wren"))
        wait_until(lambda: sink.health.error)
    assert encoding_threads == [sink.writer.thread] and len(os.listdir("kept/wren")) == 1


def test_backlog_is_bounded_and_is_compressed_beyond_the_raw_limit(context, monkeypatch):
    visit = build_visit("wren")
    raw_bytes = visit.image.nbytes
    monkeypatch.setattr(snapshots, "MAX_RAW_BACKLOG_BYTES", 2 * raw_bytes)
    monkeypatch.setattr(snapshots, "MAX_QUEUE_BYTES", 8 * raw_bytes)
    disk_ready = threading.Event()
    with closing(SnapshotSink(Path("kept"), 1e9, context)) as sink:
        sink.writer.submit(lambda: disk_ready.wait(20))
        for _ in range(40):
            sink.send(visit)
        sizes = [task.size for task in sink.writer.pending_tasks][1:]
        disk_ready.set()
    assert sizes[:2] == [raw_bytes] * 2 and max(sizes[2:]) < raw_bytes / 2
    assert sum(sizes[:-1]) < 8 * raw_bytes
    assert len(os.listdir("kept/wren")) == len(sizes) == 40 - sink.health.dropped_count
