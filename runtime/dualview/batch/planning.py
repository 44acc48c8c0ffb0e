"""Grouping of stills into sequences, selection of their references, and division into tasks."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from dualview.batch.records import FileRequest, JobConfig, Task
from dualview.batch.state import JobState
from dualview.datasets.detections import DetectorEntry

NEIGHBOR_SEQUENCE_COUNT = 8  # on each side of a sequence; each contributes one reference
TASK_FILE_COUNT = 64


class Still(NamedTuple):
    name: bytes
    directory: bytes
    timestamp: float
    stamp: str
    dimensions: str


def assign_sequence_ids(
    stills: Iterable[Still], gap_seconds: float
) -> Iterator[tuple[bytes, Still]]:
    """Yield each still with its sequence's first name. `stills` are by directory, then by time."""
    previous = None
    sequence_id = b""
    for still in stills:
        if (
            previous is None
            or still.directory != previous.directory
            or still.timestamp - previous.timestamp >= gap_seconds
        ):
            sequence_id = still.name
        yield sequence_id, still
        previous = still


def plan_sites(state: JobState, config: JobConfig) -> None:
    """Rebuild the sequences of the sites whose files have changed.

    An observation whose references have changed is discarded, so a resumed or extended job gives
    the same rows as a new one.
    """
    while (site := state.query_value("SELECT site FROM unplanned_sites")) is not None:
        with state.database as database:
            rebuild_sequences(state, site, config.sequence_gap_seconds)
            if config.uses_background:
                reset_changed_contexts(state, site)
            database.execute("DELETE FROM unplanned_sites WHERE site = ?", (site,))


def rebuild_sequences(state: JobState, site: bytes, gap_seconds: float) -> None:
    database = state.database
    database.execute("DELETE FROM sequences WHERE site = ?", (site,))
    rows = database.execute(
        "SELECT name, directory, timestamp, stamp, dimensions FROM files "
        "WHERE site = ? AND timestamp IS NOT NULL ORDER BY directory, timestamp, name",
        (site,),
    )
    stills = assign_sequence_ids(map(Still._make, rows), gap_seconds)
    for sequence_id, members in groupby(stills, lambda pair: pair[0]):
        for _, still in members:
            database.execute(
                "UPDATE files SET sequence_id = ?1 WHERE name = ?2 AND sequence_id != ?1",
                (sequence_id, still.name),
            )
        # The last frame is the reference, because it is the most likely to be empty.
        database.execute(
            "INSERT INTO sequences VALUES (NULL, ?, ?, ?, ?, ?)",
            (sequence_id, site, still.name, still.stamp, still.dimensions),
        )


def find_references(state: JobState, sequence_id: bytes) -> list[tuple[bytes, str]]:
    """Return the name and the stamp of one still from each neighbouring sequence of the site."""
    return state.database.execute(
        "SELECT other.last_name, other.last_stamp FROM sequences AS own "
        "CROSS JOIN sequences AS other NOT INDEXED "
        "WHERE own.id = ?1 AND other.position BETWEEN own.position - ?2 AND own.position + ?2 "
        "AND other.id != own.id AND other.site = own.site AND other.dimensions = own.dimensions "
        "ORDER BY other.position",
        (sequence_id, NEIGHBOR_SEQUENCE_COUNT),
    ).fetchall()


def reset_changed_contexts(state: JobState, site: bytes) -> None:
    for (sequence_id,) in state.database.execute("SELECT id FROM sequences WHERE site=?", (site,)):
        context = repr((sequence_id, find_references(state, sequence_id)))
        state.database.execute(
            "UPDATE files SET context_digest = ?1, observation = NULL, is_done = 0 "
            "WHERE sequence_id = ?2 AND context_digest IS NOT ?1",
            (hashlib.sha256(context.encode()).digest()[:8], sequence_id),
        )


def generate_tasks(state: JobState, config: JobConfig) -> Iterator[Task]:
    """Yield each pending file once. A clip is a task of its own, as it costs many stills."""

    @lru_cache(TASK_FILE_COUNT)
    def get_reference_names(sequence_id: bytes) -> tuple[str, ...]:
        references = find_references(state, sequence_id) if config.uses_background else []
        return tuple(os.fsdecode(name) for name, _ in references)

    last_name = b""
    while rows := state.database.execute(
        "SELECT name, is_clip, sequence_id, detector_entry FROM files INDEXED BY pending_files "
        "WHERE NOT is_done AND name > ? ORDER BY name LIMIT ?",
        (last_name, TASK_FILE_COUNT),
    ).fetchall():
        last_name = rows[-1][0]
        requests = [
            FileRequest(
                os.fsdecode(name),
                bool(is_clip),
                name == sequence_id,
                get_reference_names(sequence_id),
                DetectorEntry.model_validate_json(entry) if entry else None,
            )
            for name, is_clip, sequence_id, entry in rows
        ]
        if stills := [request for request in requests if not request.is_clip]:
            yield stills
        yield from ([request] for request in requests if request.is_clip)
