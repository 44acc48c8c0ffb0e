"""The history's stored format, and its migrations."""

import sqlite3
from contextlib import closing

from dualview.errors import DataError

APPLICATION_ID = 0x44564831  # "DVH1"
# Entry N upgrades version N to N + 1. Never edit a released entry: append one, and add a database
# of the new version to tests/golden.
MIGRATIONS = (
    """
    CREATE TABLE visits (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        time REAL NOT NULL,
        source TEXT NOT NULL,
        live INTEGER NOT NULL,
        start REAL,
        end REAL,
        finished INTEGER NOT NULL,
        label TEXT,
        predicted_label TEXT,
        class_id INTEGER,
        confidence REAL NOT NULL,
        top TEXT NOT NULL,
        box TEXT NOT NULL,
        model TEXT NOT NULL,
        reviewed INTEGER NOT NULL DEFAULT 0,
        deleted_at REAL,
        kept_path BLOB,
        kept_sha256 TEXT
    );
    CREATE TABLE images (
        visit_id INTEGER PRIMARY KEY REFERENCES visits ON DELETE CASCADE,
        jpeg BLOB NOT NULL
    );
    CREATE INDEX visits_by_time ON visits (time, id, source, label, deleted_at);
    CREATE INDEX visits_by_source ON visits (source, time);
    CREATE INDEX visits_by_label ON visits (label, time);
    CREATE INDEX visits_to_review ON visits (confidence) WHERE reviewed = 0;
    CREATE INDEX reviewed_visits ON visits (time) WHERE reviewed = 1;
    CREATE INDEX reviewed_labels ON visits (label, deleted_at) WHERE reviewed = 1;
    CREATE INDEX open_visits ON visits (finished) WHERE finished = 0;
    CREATE INDEX deleted_visits ON visits (deleted_at) WHERE deleted_at IS NOT NULL;
    """,
)


def read_pragma(connection: sqlite3.Connection, name: str) -> int:
    with closing(connection.execute(f"PRAGMA {name}")) as cursor:
        return int(cursor.fetchone()[0])


def migrate_database(connection: sqlite3.Connection, name: str) -> None:
    """Create the schema, or upgrade it in one transaction per version.

    Raises:
        DataError: The database `name` belongs to another program or to a later release.
    """
    if connection.execute("SELECT count(*) FROM sqlite_master").fetchone()[0] == 0:
        connection.execute("PRAGMA auto_vacuum = FULL")  # so that deleting rows shrinks the file
    elif read_pragma(connection, "application_id") != APPLICATION_ID:
        raise DataError(f"{name} is not a dualview history; choose another --history")
    stored_version = read_pragma(connection, "user_version")
    if stored_version > len(MIGRATIONS):
        raise DataError(
            f"{name} has format version {stored_version}, and this release reads versions up "
            f"to {len(MIGRATIONS)}; upgrade dualview-edge"
        )
    for version, script in enumerate(MIGRATIONS[stored_version:], stored_version + 1):
        with connection:
            connection.executescript(
                f"BEGIN; {script}; PRAGMA application_id = {APPLICATION_ID}; "
                f"PRAGMA user_version = {version}; COMMIT"
            )
