"""Visit IDs, retention, and the `--keep` directory's reaction to corrections."""

import sqlite3
import threading
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from dualview import DataError
from dualview.history import queries, sink, store
from dualview.history.sink import HistorySink
from dualview.history.store import Correction, History
from dualview.streaming.sinks.snapshots import SnapshotSink
from dualview_testing.service import store_visit
from dualview_testing.sinks import build_visit, create_live_context, send_and_flush
from dualview_testing.support import wait_until

RELABEL = Correction(has_label=True, label="jay")


@pytest.fixture
def history():
    with closing(History(Path("history"), 1e9, Path("kept"))) as opened:
        yield opened


def list_ids(history):
    rows = queries.list_visits(history.database, queries.VisitFilter(), "time", None, 1000)
    return [row["id"] for row in reversed(rows)]


def list_kept_directories():
    return sorted(path.parent.name for path in Path("kept").glob("*/*"))


def keep_visit(history, visit):
    """Send `visit` through the history and `--keep` sinks, and wait for both."""
    context = create_live_context()
    with (
        closing(HistorySink(history, context)) as history_sink,
        closing(SnapshotSink(Path("kept"), 1e9, context, history_sink.link_kept_image)) as keep,
    ):
        history_sink.send(visit)
        keep.send(visit)


def test_restart_finishes_open_visits_and_never_reuses_an_id(history, monkeypatch):
    monkeypatch.setattr(store, "UNDELETE_SECONDS", -1)
    store_visit(history, "wren", finished=False)
    history.correct_visit(store_visit(history, "wren"), Correction(deleted=True))
    history.purge_deleted_visits()
    assert (
        queries.find_visit(history.database, 2) is queries.find_image(history.database, 2) is None
    )
    with pytest.raises(DataError, match="in use by another process"):
        History(Path("history"), 1e9, None)
    history.close()
    with closing(History(Path("history"), 1e9, None)) as reopened:
        assert queries.find_visit(reopened.database, 1)["finished"]
        assert next(reopened.visit_ids) == 3


def test_retention_bounds_the_file_and_spares_reviewed_visits(history):
    history.max_bytes = 2e6
    with closing(HistorySink(history, create_live_context())) as history_sink:
        for visit_id in range(1, 80):
            send_and_flush(history_sink, replace(build_visit("wren"), id=visit_id))
            if visit_id < 3:
                history.correct_visit(
                    visit_id, RELABEL if visit_id == 1 else Correction(reviewed=True)
                )
    ids = list_ids(history)
    assert ids == [1, 2, *range(ids[2], 80)] and ids[2] > 30 and not history_sink.health.error
    history.close()
    assert Path("history").stat().st_size <= 2e6


def test_send_returns_after_the_commit_but_does_not_wait_for_a_stalled_disk(history, monkeypatch):
    with closing(HistorySink(history, create_live_context())) as history_sink:
        history_sink.send(build_visit("wren"))
        assert list_ids(history) == [1]
        monkeypatch.setattr(sink, "COMMIT_TIMEOUT_SECONDS", 0.05)
        history_sink.writer.submit((unblocked := threading.Event()).wait)
        history_sink.send(replace(build_visit("wren"), id=2))
        monkeypatch.setattr(sink, "COMMIT_TIMEOUT_SECONDS", 3600)
        history_sink.send(replace(build_visit("wren"), id=3))
        assert "stalled" in history_sink.health.error
        unblocked.set()
        wait_until(lambda: list_ids(history) == [1, 2, 3] and not history_sink.health.error)


def test_full_database_is_retried(history):
    def limit_pages(page_count):
        with history.database.writer.begin() as connection:
            connection.execute(f"PRAGMA max_page_count = {page_count}").fetchall()

    limit_pages(1)
    with closing(HistorySink(history, create_live_context())) as history_sink:
        history_sink.is_stalled = True
        history_sink.send(build_visit("wren"))
        wait_until(lambda: "full" in history_sink.health.error)
        limit_pages(10_000)
        wait_until(lambda: list_ids(history) == [1])


@pytest.mark.parametrize(
    ("correction", "expected_directory"), [(RELABEL, "jay"), (Correction(deleted=True), ".deleted")]
)
def test_correction_of_an_open_visit_applies_to_its_final_image(
    history, correction, expected_directory
):
    history.correct_visit(store_visit(history, "wren", finished=False), correction)
    keep_visit(history, build_visit("finch"))
    assert list_kept_directories() == [expected_directory]
    assert queries.find_visit(history.database, 1)["predicted_label"] == "finch"


def test_correction_finds_a_moved_file_and_never_touches_another(history):
    keep_visit(history, build_visit("wren"))
    (path,) = Path("kept/wren").iterdir()
    content = path.read_bytes()
    Path("kept/wren").rename("kept/moved")
    for directory in ("wren", "jay"):
        Path("kept", directory).mkdir()
        Path("kept", directory, path.name).write_bytes(b"another image")
    history.correct_visit(1, RELABEL)
    assert list_kept_directories() == ["jay", "jay", "wren"]
    assert {each.read_bytes() for each in Path("kept/jay").iterdir()} == {content, b"another image"}


def test_failed_move_leaves_the_visit_unchanged(history):
    keep_visit(history, build_visit("wren"))
    Path("kept/jay").touch()
    with pytest.raises(OSError):
        history.correct_visit(1, RELABEL)
    assert queries.find_visit(history.database, 1)["label"] == "wren"


def test_unrelated_files_are_refused_and_unchanged():
    Path("notes.txt").write_text("notes " * 100)
    with closing(sqlite3.connect("other.db")) as connection:
        connection.execute("CREATE TABLE other (x)")
    for name, expected_message in (("notes.txt", "not a database"), ("other.db", "not a dualview")):
        content = Path(name).read_bytes()
        with pytest.raises(DataError, match=expected_message):
            History(Path(name), 1e9, None)
        assert Path(name).read_bytes() == content
