"""All changes to the history: new visits, corrections, deletion and retention."""

import json
import os
import sqlite3
import time
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from dualview.formats.snapshot_directory import encode_label
from dualview.history.database import Database
from dualview.history.kept_images import TRASH_DIRECTORY, KeepDirectory, KeptImage
from dualview.history.schema import read_pragma
from dualview.results import Visit
from dualview.streaming.sinks.snapshots import build_stem

UNDELETE_SECONDS = 24 * 3600  # a deleted visit can be restored for this long
PROTECTED_VISIT_COUNT = 20  # retention spares the newest visits, even if the rest are reviewed
PRUNE_BATCH_SIZE = 10
UPSERT_VISIT = """
    INSERT INTO visits (id, time, source, live, start, end, finished, label, predicted_label,
                        class_id, confidence, top, box, model)
    VALUES (:id, :time, :source, :live, :start, :end, :finished, :label, :label,
            :class_id, :confidence, :top, :box, :model)
    ON CONFLICT (id) DO UPDATE SET
        end = :end, finished = :finished, predicted_label = :label, class_id = :class_id,
        confidence = :confidence, top = :top, box = :box, model = :model,
        label = CASE WHEN reviewed THEN label ELSE :label END
"""


@dataclass(frozen=True)
class Correction:
    """A user's change to a visit.

    Attributes:
        has_label: Whether to assign `label`, and mark the visit as reviewed.
        label: The new label, or None for unknown.
        reviewed: True confirms the label, False restores the model's, and None does neither.
        deleted: True deletes the visit, False restores it, and None does neither.
    """

    has_label: bool = False
    label: str | None = None
    reviewed: bool | None = None
    deleted: bool | None = None


class History:
    """The writer of a history. It is thread-safe, and a failed write raises `OSError`.

    Args:
        path: The database file, or None for a history in memory.
        max_bytes: The size beyond which `prune_visits` deletes the oldest unreviewed visits.
        keep_directory: The `--keep` directory, which follows the corrections.

    Attributes:
        database: For the functions in `dualview.history.queries`.
        visit_ids: Generates IDs that no stored visit has ever had.
        revision: Increases with each change.

    Raises:
        DataError: The database cannot be opened.
    """

    def __init__(self, path: Path | None, max_bytes: float, keep_directory: Path | None) -> None:
        self.database = Database(path)
        self.max_bytes = max_bytes
        self.keep = KeepDirectory(keep_directory) if keep_directory else None
        self.revision = 0
        with self.database.writer.begin() as connection:
            # These were open when an earlier process was killed.
            connection.execute("UPDATE visits SET finished = 1 WHERE finished = 0")
            last_id = connection.execute("SELECT max(seq) FROM sqlite_sequence").fetchone()[0]
        self.visit_ids = count((last_id or 0) + 1)

    def close(self) -> None:
        self.database.close()

    def store_visit(self, visit: Visit, jpeg: bytes, is_live: bool) -> None:
        """Insert or update `visit` with its image, in one transaction. A correction is kept."""
        record = visit.to_json()
        record |= {
            "time": visit.start if is_live else time.time(),
            "source": escape_surrogates(visit.source),
            "live": is_live,
            "finished": visit.finished,
            "top": json.dumps(record["top"]),
            "box": json.dumps(record["box"]),
            "model": escape_surrogates(visit.model),
        }
        with self.database.writer.begin() as connection:
            connection.execute(UPSERT_VISIT, record)
            connection.execute("REPLACE INTO images VALUES (?, ?)", (visit.id, jpeg))
        self.revision += 1

    def link_kept_image(self, visit_id: int, image: KeptImage) -> None:
        """Record the file that `--keep` saved, and apply any earlier correction to it."""
        assert self.keep
        with self.database.writer.begin() as connection:
            if (visit := read_visit(connection, visit_id)) is None:
                return
            if (earlier_copy := get_kept_image(visit)) not in (None, image):
                assert earlier_copy
                self.keep.remove_image(earlier_copy)
            visit["kept_path"], visit["kept_sha256"] = image
            if visit["reviewed"] or visit["deleted_at"] is not None:
                self.sync_kept_image(connection, visit)
            write_review(connection, visit)

    def correct_visit(self, visit_id: int, correction: Correction) -> bool:
        """Apply `correction` to the visit and its kept image. Return whether the visit exists."""
        with self.database.writer.begin() as connection:
            visit = read_visit(connection, visit_id)
            if visit is None or (visit["deleted_at"] and correction.deleted is not False):
                return False
            if correction.has_label:
                visit |= {"label": correction.label, "reviewed": True}
            elif correction.reviewed:
                visit["reviewed"] = True
            elif correction.reviewed is False:
                visit |= {"label": visit["predicted_label"], "reviewed": False}
            visit["deleted_at"] = time.time() if correction.deleted else None
            self.sync_kept_image(connection, visit)
            write_review(connection, visit)
        self.revision += 1
        return True

    def sync_kept_image(self, connection: sqlite3.Connection, visit: dict[str, Any]) -> None:
        """Move the visit's file to its label, or create one if it is reviewed. Update `visit`."""
        if not self.keep:
            return
        is_deleted = visit["deleted_at"] is not None
        directory_name = TRASH_DIRECTORY if is_deleted else encode_label(visit["label"])
        image = get_kept_image(visit)
        image = image and self.keep.move_image(image, directory_name)
        if image is None and visit["reviewed"] and not is_deleted:
            query = "SELECT jpeg FROM images WHERE visit_id = :id"
            (jpeg,) = connection.execute(query, visit).fetchone()
            stem = build_stem(visit["source"], visit["start"], visit["live"])
            image = self.keep.add_image(jpeg, directory_name, stem)
        if image:
            visit["kept_path"], visit["kept_sha256"] = image

    def purge_deleted_visits(self) -> None:
        """Permanently remove the visits that were deleted over `UNDELETE_SECONDS` ago."""
        with self.database.writer.begin() as connection:
            query = "SELECT * FROM visits WHERE deleted_at < ? AND finished"
            for row in connection.execute(query, (time.time() - UNDELETE_SECONDS,)).fetchall():
                if self.keep and (image := get_kept_image(dict(row))):
                    self.keep.remove_image(image)
                connection.execute("DELETE FROM visits WHERE id = ?", (row["id"],))

    def is_over_limit(self) -> bool:
        with self.database.writer.begin() as connection:
            byte_count = read_pragma(connection, "page_count") * read_pragma(
                connection, "page_size"
            )
        return byte_count > self.max_bytes

    def prune_visits(self) -> bool:
        """Delete a few of the oldest unreviewed visits. Return False if there are none."""
        with self.database.writer.begin() as connection:
            deleted_count = connection.execute(
                """
                DELETE FROM visits WHERE id IN (
                    SELECT id FROM visits NOT INDEXED
                    WHERE finished AND NOT reviewed AND deleted_at IS NULL
                        AND id <= (SELECT id FROM visits ORDER BY id DESC LIMIT 1 OFFSET ?)
                    ORDER BY id LIMIT ?
                )
                """,
                (PROTECTED_VISIT_COUNT, PRUNE_BATCH_SIZE),
            ).rowcount
        self.revision += deleted_count
        return deleted_count > 0


def read_visit(connection: sqlite3.Connection, visit_id: int) -> dict[str, Any] | None:
    row = connection.execute("SELECT * FROM visits WHERE id = ?", (visit_id,)).fetchone()
    return dict(row) if row else None


def write_review(connection: sqlite3.Connection, visit: dict[str, Any]) -> None:
    path = visit["kept_path"]
    connection.execute(
        "UPDATE visits SET label = :label, reviewed = :reviewed, deleted_at = :deleted_at, "
        "kept_path = :kept_path, kept_sha256 = :kept_sha256 WHERE id = :id",
        visit | {"kept_path": path and os.fsencode(path)},
    )


def get_kept_image(visit: dict[str, Any]) -> KeptImage | None:
    path = visit["kept_path"]
    return KeptImage(os.fsdecode(path), visit["kept_sha256"]) if path else None


def escape_surrogates(text: str) -> str:
    """Return `text` as valid Unicode. A file name that is not UTF-8 contains surrogates."""
    return text.encode(errors="backslashreplace").decode()
