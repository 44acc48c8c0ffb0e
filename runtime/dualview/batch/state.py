"""The SQLite database that holds a job's files and their observations, so that it can resume.

File names are stored as the file system's bytes, because they need not be valid UTF-8.
"""

import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from dualview.batch.records import TaskResult
from dualview.errors import DualViewError

STATE_SUFFIX = ".dv-batch"
APPLICATION_ID = int.from_bytes(b"dvbt", "big")
VERSION = 1
SCHEMA = f"""
BEGIN;
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {VERSION};
CREATE TABLE properties (key TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE files (
    name BLOB PRIMARY KEY,
    site BLOB NOT NULL,
    directory BLOB NOT NULL,
    stamp TEXT NOT NULL,  -- size and modification time
    is_clip INTEGER NOT NULL,
    capture_time TEXT,
    timestamp REAL,
    dimensions TEXT,
    sequence_id BLOB NOT NULL,  -- the name of the sequence's first file
    context_digest BLOB,  -- of the sequence ID and the references that the observation used
    detector_entry TEXT,
    observation TEXT,
    is_done INTEGER NOT NULL DEFAULT 0  -- 0 also after a failure, which the next run retries
) WITHOUT ROWID;
CREATE INDEX files_by_time ON files (site, directory, timestamp) WHERE timestamp IS NOT NULL;
CREATE INDEX files_by_sequence ON files (sequence_id);
CREATE INDEX pending_files ON files (name) WHERE NOT is_done;
CREATE TABLE sequences (
    position INTEGER PRIMARY KEY,  -- consecutive within a site
    id BLOB UNIQUE NOT NULL,
    site BLOB NOT NULL,
    last_name BLOB NOT NULL,
    last_stamp TEXT NOT NULL,
    dimensions TEXT NOT NULL
);
CREATE INDEX sequences_by_site ON sequences (site);
CREATE TABLE unplanned_sites (site BLOB PRIMARY KEY);
CREATE TABLE outputs (digest TEXT PRIMARY KEY, is_current INTEGER NOT NULL);
COMMIT;
"""


class JobState:
    """An open state database. Changes are durable once `database` commits them."""

    def __init__(self, database: sqlite3.Connection, path: Path) -> None:
        self.database = database
        self.path = path

    def query_value(self, query: str, *parameters: object) -> Any:
        """Return the first column of the first row, or None if there is no row."""
        row = self.database.execute(query, parameters).fetchone()
        return row[0] if row else None

    def get_property(self, key: str) -> Any:
        return json.loads(
            self.query_value("SELECT value FROM properties WHERE key = ?", key) or "null"
        )

    def set_property(self, key: str, value: object) -> None:
        self.database.execute("REPLACE INTO properties VALUES (?, ?)", (key, json.dumps(value)))

    def count_files(self, condition: str = "TRUE") -> int:
        return int(self.query_value(f"SELECT count(*) FROM files WHERE {condition}"))

    def invalidate_outputs(self) -> None:
        self.database.execute("UPDATE outputs SET is_current = 0")

    def apply_settings(self, settings: dict[str, Any], overwrite: bool) -> None:
        """Record `settings`, and discard the files that were classified with other ones.

        Raises:
            DualViewError: That would discard observations, and `overwrite` is False.
        """
        stored = self.get_property("settings") or {}
        if not (changed := [name for name in settings if stored.get(name) != settings[name]]):
            return
        if not overwrite and self.count_files("observation IS NOT NULL"):
            raise DualViewError(
                f"{self.path} holds results for another {' and '.join(changed)}; choose another "
                "--out, or pass --overwrite to discard them"
            )
        with self.database:
            for table in ("properties", "files", "sequences", "unplanned_sites"):
                self.database.execute(f"DELETE FROM {table}")
            self.invalidate_outputs()
            self.set_property("settings", settings)

    def save_result(self, result: TaskResult) -> None:
        """Commit one task's observations atomically."""
        rows = (
            (each.model_dump_json(exclude_defaults=True), each.error is None, os.fsencode(name))
            for name, each in result.observations.items()
        )
        with self.database:
            cursor = self.database.executemany(
                "UPDATE files SET observation = ?1, is_done = ?2 "
                "WHERE name = ?3 AND observation IS NOT ?1",
                rows,
            )
            if cursor.rowcount:
                self.invalidate_outputs()
                self.set_property("labels", result.labels)


@contextmanager
def open_state(path: Path) -> Iterator[JobState]:
    """Open or create the state at `path`, and lock it against other processes.

    Raises:
        DualViewError: The file is locked, is not a state of this version, or cannot be accessed.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path, timeout=0)) as database:
            state = JobState(database, path)
            # With an exclusive lock, WAL needs no shared memory, which network file systems lack.
            database.execute("PRAGMA locking_mode = EXCLUSIVE")
            is_empty = not state.query_value("SELECT count(*) FROM sqlite_master")
            if not is_empty and (
                state.query_value("PRAGMA application_id") != APPLICATION_ID
                or state.query_value("PRAGMA user_version") != VERSION
            ):
                raise DualViewError(
                    f"{path} is not a dv-batch state of version {VERSION}; choose another --out"
                )
            database.execute("PRAGMA journal_mode = WAL")
            database.execute("PRAGMA synchronous = NORMAL")  # power loss only repeats some tasks
            database.executescript(SCHEMA if is_empty else "BEGIN EXCLUSIVE; COMMIT;")
            yield state
    except sqlite3.DatabaseError as error:
        reason = "another dv-batch is using it" if "locked" in str(error) else error
        raise DualViewError(f"cannot use the job state {path}: {reason}") from error
