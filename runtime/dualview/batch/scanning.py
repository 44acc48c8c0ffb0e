"""Synchronisation of a job's state with the files on disk and with the detections file."""

import logging
import os
import stat
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

from dualview.batch.metadata import read_metadata
from dualview.batch.progress import create_progress
from dualview.batch.state import STATE_SUFFIX, JobState
from dualview.datasets.detections import DetectionIndex
from dualview.errors import DataError, DualViewError
from dualview.imaging.images import find_files
from dualview.streaming.sources.files import ScanResult, is_media, is_still

log = logging.getLogger(__name__)
UNREADABLE_STAMP = ""
STATE_FILE_SUFFIXES = STATE_SUFFIX, f"{STATE_SUFFIX}-wal"
COMMIT_INTERVAL_FILES = 1000
MAX_UNCONFIRMED_DISCARDS = 10  # more than this, and than half of the results, suggests a wrong disk
IS_STALE = "stamp IS NOT (SELECT stamp FROM scanned WHERE scanned.name = files.name)"


def read_stamp(path: str | Path) -> str:
    """Return a value that changes with the file, or `UNREADABLE_STAMP` if it is not regular."""
    try:
        status = os.stat(path)
    except OSError:
        return UNREADABLE_STAMP
    is_regular = stat.S_ISREG(status.st_mode)
    return f"{status.st_size}:{status.st_mtime_ns}" if is_regular else UNREADABLE_STAMP


def list_media_files(root: Path, directories: Sequence[Path]) -> Iterator[tuple[bytes, str]]:
    """Yield the name and the stamp of each image, video and unreadable directory."""
    skipped: Counter[str] = Counter()
    prefix_length = len(os.path.join(root, ""))
    for directory in directories:
        for path in map(str, find_files(directory, lambda _: True)):
            # Closing any descriptor of the state file would release this process's lock on it.
            if path.endswith(STATE_FILE_SUFFIXES):
                continue
            if is_media(path) or os.path.isdir(path):
                name = path[prefix_length:].replace(os.sep, "/") or "."
                yield os.fsencode(name), read_stamp(path)
            else:
                skipped[os.path.splitext(path)[1].lower()] += 1
    if skipped:
        log.info("%s", ScanResult([], skipped).describe_skipped())


def synchronize_files(
    state: JobState, root: Path, directories: Sequence[Path], overwrite: bool
) -> None:
    """Add the new files to `state`, reset the changed ones and remove the deleted ones.

    Raises:
        DataError: `directories` have no images or videos.
        DualViewError: `overwrite` is False, and most results would be discarded, or any would be
            and `directories` omit one of the previous run's.
    """
    database = state.database
    database.execute("CREATE TEMP TABLE scanned (name BLOB PRIMARY KEY, stamp TEXT) WITHOUT ROWID")
    with create_progress("listing") as progress:
        for directory_entry in list_media_files(root, directories):
            database.execute("INSERT OR IGNORE INTO scanned VALUES (?, ?)", directory_entry)
            progress.update()
    if state.query_value("SELECT 1 FROM scanned") is None:
        raise DataError(f"there are no images or videos in {', '.join(map(str, directories))}")
    if state.count_files(IS_STALE):
        if not overwrite:
            check_stale_files(state, root, directories)
        remove_stale_files(state)
    record_directories(state, directories)
    # A file that failed may have become readable, such as by chmod, without a change of its stamp.
    database.execute(
        "CREATE TEMP TABLE unread AS SELECT scanned.* FROM scanned LEFT JOIN files USING (name) "
        "WHERE files.name IS NULL OR (NOT is_done AND observation NOT NULL AND capture_time ISNULL)"
    )
    unread_count = state.query_value("SELECT count(*) FROM unread")
    with database, create_progress("reading capture times", unread_count) as progress:
        for index, (name, stamp) in enumerate(database.execute("SELECT * FROM unread"), 1):
            add_file(state, root, name, stamp)
            progress.update()
            if index % COMMIT_INTERVAL_FILES == 0:
                database.commit()


def check_stale_files(state: JobState, root: Path, directories: Sequence[Path]) -> None:
    """Raise `DualViewError` if the stale files suggest that `directories` are the wrong ones."""
    if not (discarded_count := state.count_files(f"is_done AND {IS_STALE}")):
        return
    for previous in map(Path, state.get_property("directories") or ()):
        if not any(map(previous.is_relative_to, directories)):
            raise DualViewError(
                f"{state.path} holds results for {previous}, which is not a DIRECTORY of this run; "
                f"choose another --out, or pass --overwrite to discard those of {discarded_count} "
                "files"
            )
    done_count = state.count_files("is_done")
    if discarded_count > max(MAX_UNCONFIRMED_DISCARDS, done_count / 2):
        raise DualViewError(
            f"{discarded_count} of the {done_count} classified files in {state.path} are missing "
            f"from {root} or have changed; choose another --out, or pass --overwrite to discard "
            "their results"
        )


def remove_stale_files(state: JobState) -> None:
    if discarded_count := state.count_files(f"is_done AND {IS_STALE}"):
        log.warning("discarding the results of %d deleted or changed files", discarded_count)
    with state.database as database:
        database.execute(
            f"INSERT OR IGNORE INTO unplanned_sites SELECT site FROM files WHERE {IS_STALE}"
        )
        database.execute(f"DELETE FROM files WHERE {IS_STALE}")
        state.invalidate_outputs()


def record_directories(state: JobState, directories: Sequence[Path]) -> None:
    paths = sorted(map(str, directories))
    if state.get_property("directories") != paths:
        with state.database:
            state.set_property("directories", paths)
            state.invalidate_outputs()  # the site of a top-level file is the directory's name


def add_file(state: JobState, root: Path, name: bytes, stamp: str) -> None:
    path = os.path.join(root, os.fsdecode(name))
    is_readable = stamp != UNREADABLE_STAMP
    is_clip = not is_still(path) and not os.path.isdir(path)
    metadata = read_metadata(path, is_clip) if is_readable else (None, None, None)
    directory = name.rpartition(b"/")[0]
    site = directory.partition(b"/")[0]
    cursor = state.database.execute(
        "INSERT INTO files (name, sequence_id, site, directory, stamp, is_clip, capture_time, "
        "timestamp, dimensions) VALUES (?1, ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8) "
        "ON CONFLICT (name) DO UPDATE SET capture_time = ?6, timestamp = ?7, dimensions = ?8 "
        "WHERE ?6 NOT NULL",
        (name, site, directory, stamp, is_clip, *metadata),
    )
    if cursor.rowcount:
        state.database.execute("INSERT OR IGNORE INTO unplanned_sites VALUES (?)", (site,))
        state.invalidate_outputs()


def synchronize_detections(state: JobState, root: Path, detections: Path) -> None:
    """Store each file's entry in `detections`, and reset the files whose entry has changed.

    Raises:
        DataError: `detections` is invalid, or lists none of the files.
    """
    source = [str(detections.resolve()), read_stamp(detections)]
    condition = "detector_entry IS NULL" if state.get_property("detections") == source else "TRUE"
    if not (file_count := state.count_files(condition)):
        return
    with (
        closing(DetectionIndex(detections)) as index,
        state.database as database,
        create_progress("matching detections", file_count) as progress,
    ):
        database.execute(f"CREATE TEMP TABLE unmatched AS SELECT name FROM files WHERE {condition}")
        for (name,) in database.execute("SELECT name FROM unmatched"):
            entry = index.find_entry(root, os.fsdecode(name))
            cursor = database.execute(
                "UPDATE files SET detector_entry = ?1, observation = NULL, is_done = 0 "
                "WHERE name = ?2 AND detector_entry IS NOT ?1",
                (entry and entry.model_dump_json(exclude_none=True), name),
            )
            if cursor.rowcount:
                state.invalidate_outputs()
            progress.update()
        if not state.count_files("detector_entry NOT NULL"):
            raise index.build_mismatch_error(root)  # rolls the transaction back
        state.set_property("detections", source)
