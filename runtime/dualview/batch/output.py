"""Atomic writing of a job's output, which never replaces a file that the job did not write."""

import hashlib
from pathlib import Path

from dualview.batch.labeling import Labeler
from dualview.batch.megadetector import write_megadetector_json
from dualview.batch.records import JobConfig
from dualview.batch.state import JobState
from dualview.batch.tables import import_parquet, write_csv, write_parquet
from dualview.errors import DualViewError
from dualview.formats.artifact import replace_atomically

OUTPUT_SUFFIXES = ".csv", ".parquet", ".json"


def compute_sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()


def check_output(state: JobState, path: Path, overwrite: bool) -> bool:
    """Return whether `path` holds the job's current results.

    Raises:
        DualViewError: `path` has other content, and `overwrite` is False.
        MissingExtraError: The format's library is not installed.
    """
    if path.suffix.lower() == ".parquet":
        import_parquet()
    if not path.exists() or not path.stat().st_size:
        return False
    query = "SELECT is_current FROM outputs WHERE digest = ?"
    is_current = state.query_value(query, compute_sha256(path))
    if is_current is None and not overwrite:
        raise DualViewError(
            f"{path} was edited, or was not written by this job; move it, choose another --out, "
            "or pass --overwrite"
        )
    return bool(is_current)


def write_output(state: JobState, config: JobConfig, path: Path) -> None:
    labeler = Labeler(state, config)
    suffix = path.suffix.lower()
    with replace_atomically(path) as temporary_path:
        if suffix == ".json":
            write_megadetector_json(temporary_path, labeler, config)
        else:
            (write_csv if suffix == ".csv" else write_parquet)(temporary_path, labeler)
        # Recorded before the rename, so that a kill in between leaves a file that is recognised.
        with state.database as database:
            database.execute(
                "REPLACE INTO outputs VALUES (?, 1)", (compute_sha256(temporary_path),)
            )
