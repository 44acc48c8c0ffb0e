"""Thread-safe connections to a history database."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from dualview.errors import DataError
from dualview.history.schema import migrate_database

MAX_IDLE_LOG_BYTES = 16 * 2**20  # the write-ahead log is truncated to this after a checkpoint


class SharedConnection:
    """A connection that one thread uses at a time."""

    def __init__(self, path: Path | None) -> None:
        target = path.absolute() if path else ":memory:"
        self.connection = sqlite3.connect(target, check_same_thread=False)
        self.connection.row_factory = sqlite3.Row
        self.lock = threading.RLock()

    @contextmanager
    def begin(self) -> Iterator[sqlite3.Connection]:
        """Yield the connection, then commit, or roll back after an exception.

        Raises:
            OSError: The database is full, locked, corrupt or unreadable.
        """
        try:
            with self.lock, self.connection:
                yield self.connection
        except sqlite3.DatabaseError as error:
            raise OSError(str(error)) from error

    def close(self) -> None:
        with self.lock:
            self.connection.close()


class Database:
    """An open history, which no other process may write. Queries do not block writes.

    Args:
        path: The file, which is created if it is absent. None keeps the history in memory.

    Raises:
        DataError: The file is in use, is not a history, or cannot be opened.
    """

    def __init__(self, path: Path | None) -> None:
        self.path = path
        with ExitStack() as stack:
            try:
                self.open_connections(stack)
            except Timeout:
                raise DataError(
                    f"{path} is in use by another process; choose another --history"
                ) from None
            except (OSError, sqlite3.Error) as error:
                raise DataError(f"cannot open the history {path}: {error}") from error
            self.resources = stack.pop_all()

    def open_connections(self, stack: ExitStack) -> None:
        if self.path:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            # Two writers would assign the same visit IDs.
            stack.enter_context(FileLock(f"{self.path.resolve()}.lock", 0, thread_local=False))
        self.writer = self.reader = stack.enter_context(closing(SharedConnection(self.path)))
        with self.writer.begin() as connection:
            migrate_database(connection, str(self.path))
            connection.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON; "
                f"PRAGMA journal_size_limit = {MAX_IDLE_LOG_BYTES}"
            )
        if self.path:
            self.reader = stack.enter_context(closing(SharedConnection(self.path)))

    def close(self) -> None:
        self.resources.close()
