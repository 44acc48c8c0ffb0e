"""The stored format: golden databases and migrations."""

import shutil
from contextlib import closing
from pathlib import Path

import pytest

from dualview import DataError
from dualview.history import queries, schema
from dualview.history.store import History
from dualview.server.visits_api import describe_visit
from dualview_testing import tiny


def open_history():
    return closing(History(Path("history"), 1e9, None))


@pytest.mark.parametrize("version", range(1, len(schema.MIGRATIONS) + 1))
def test_golden_database_opens(version):
    shutil.copy(tiny.GOLDEN / f"history-v{version}.sqlite", "history")
    with open_history() as history:
        rows = queries.list_visits(history.database, queries.VisitFilter(), "time", None, 9)
        assert [
            (visit.id, visit.label, visit.predicted_label, visit.reviewed, visit.finished)
            for visit in map(describe_visit, rows)
        ] == [
            (3, "red", "red", False, True),
            (2, "Grünfink", None, True, True),
            (1, "red", "red", False, True),
        ]
        assert queries.find_image(history.database, 2).startswith(b"\xff\xd8")
        assert next(history.visit_ids) == 5  # visit 4 is deleted


def test_migration_is_atomic_and_a_later_version_is_refused(monkeypatch):
    shutil.copy(tiny.GOLDEN / "history-v1.sqlite", "history")
    released, script = schema.MIGRATIONS, "ALTER TABLE visits ADD note TEXT DEFAULT 'none'"
    monkeypatch.setattr(schema, "MIGRATIONS", (*released, f"{script}; SELECT missing"))
    with pytest.raises(DataError, match="missing"):
        open_history()
    monkeypatch.setattr(schema, "MIGRATIONS", (*released, script))
    with open_history() as history:
        assert queries.find_visit(history.database, 1)["note"] == "none"
    monkeypatch.setattr(schema, "MIGRATIONS", released)
    with pytest.raises(DataError, match="upgrade dualview-edge"):
        open_history()
