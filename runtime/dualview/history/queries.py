"""Read-only queries of the history."""

import sqlite3
from collections import Counter
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from dualview.history.database import Database

Order = Literal["time", "confidence"]  # newest first, or least confident first
Position = tuple[float, int]  # a row's value in the column that is sorted by, and its ID
SECONDS_PER_HOUR = 3600


@dataclass(frozen=True)
class VisitFilter:
    """Selects visits that are not deleted. None leaves an attribute unrestricted.

    Attributes:
        since: The earliest Unix time, inclusive.
        until: The latest Unix time, exclusive.
        source: The source's name.
        label: The label, after any correction.
        unknown: Whether the visit has no label.
        reviewed: Whether a user has confirmed or corrected the visit.
    """

    since: float | None = None
    until: float | None = None
    source: str | None = None
    label: str | None = None
    unknown: bool | None = None
    reviewed: bool | None = None

    def build_condition(self) -> str:
        """Return SQL whose named parameters are this object's attributes."""
        conditions = {
            "since": "time >= :since",
            "until": "time < :until",
            "source": "source = :source",
            "label": "label = :label",
            # These are literals, so that SQLite can select a partial index.
            "unknown": "label IS NULL" if self.unknown else "label IS NOT NULL",
            "reviewed": "reviewed = 1" if self.reviewed else "reviewed = 0",
        }
        selected = [sql for name, sql in conditions.items() if getattr(self, name) is not None]
        return " AND ".join(["deleted_at IS NULL", *selected])


class VisitCounts(NamedTuple):
    by_source: Counter[str]
    by_label: Counter[str | None]
    by_hour: Counter[float]  # by the Unix time of the hour's start


def list_visits(
    database: Database, visit_filter: VisitFilter, order: Order, after: Position | None, limit: int
) -> list[sqlite3.Row]:
    """Return up to `limit` visits in `order`, starting behind the position `after`."""
    column, direction, operator = (
        ("time", "DESC", "<") if order == "time" else ("confidence", "ASC", ">")
    )
    condition = visit_filter.build_condition()
    parameters: dict[str, Any] = {**vars(visit_filter), "limit": limit}
    if after:
        condition += f" AND ({column}, id) {operator} (:value, :id)"
        parameters["value"], parameters["id"] = after
    with database.reader.begin() as connection:
        return connection.execute(
            f"SELECT * FROM visits WHERE {condition} "
            f"ORDER BY {column} {direction}, id {direction} LIMIT :limit",
            parameters,
        ).fetchall()


def count_visits(database: Database, visit_filter: VisitFilter) -> VisitCounts:
    """Count the visits of `visit_filter`. Hours are aligned with its `since`."""
    origin = visit_filter.since or 0
    with database.reader.begin() as connection:
        rows = connection.execute(
            f"SELECT CAST((time - :origin) / {SECONDS_PER_HOUR} AS INTEGER), source, label, "
            f"count(*) FROM visits WHERE {visit_filter.build_condition()} GROUP BY 1, 2, 3",
            {**vars(visit_filter), "origin": origin},
        ).fetchall()
    counts = VisitCounts(Counter(), Counter(), Counter())
    for hour_index, source, label, count in rows:
        counts.by_source[source] += count
        counts.by_label[label] += count
        counts.by_hour[origin + hour_index * SECONDS_PER_HOUR] += count
    return counts


def find_visit(database: Database, visit_id: int) -> sqlite3.Row | None:
    """Return the visit, even if it is marked as deleted."""
    with database.reader.begin() as connection:
        rows = connection.execute("SELECT * FROM visits WHERE id = ?", (visit_id,)).fetchall()
    return rows[0] if rows else None


def find_image(database: Database, visit_id: int) -> bytes | None:
    with database.reader.begin() as connection:
        rows = connection.execute("SELECT jpeg FROM images WHERE visit_id = ?", (visit_id,))
        return next((bytes(jpeg) for (jpeg,) in rows.fetchall()), None)


def list_reviewed_labels(database: Database) -> list[str]:
    """Return the labels that users have assigned, which include any new classes."""
    with database.reader.begin() as connection:
        rows = connection.execute(
            "SELECT DISTINCT label FROM visits INDEXED BY reviewed_labels "
            "WHERE reviewed = 1 AND label IS NOT NULL AND deleted_at IS NULL"
        )
        return [label for (label,) in rows]
