"""Per-user cache of compiled kernels and engines.

Entries are executable code, so only their owner may have write access.
"""

import hashlib
import os
import stat
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from filelock import FileLock
from platformdirs import user_cache_path

Loaded = TypeVar("Loaded")
DIGEST_BYTES = 32


def get_cache_directory(name: str) -> Path:
    """Return the subdirectory `name` of the cache, and create it if necessary.

    Raises:
        PermissionError: Another user owns the cache or can write to it.
    """
    root = Path(os.environ.get("DUALVIEW_CACHE") or user_cache_path("dualview"))
    for directory in (root, root / name):
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not is_private(directory.stat()):
            raise PermissionError(
                f"other users can write to the cache {directory}; "
                "run chmod go-w on it, or set DUALVIEW_CACHE to a directory of your own"
            )
    return root / name


def is_private(status: os.stat_result) -> bool:
    if os.name != "posix":
        return True
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def load_or_build(
    kind: str,
    key: object,
    load: Callable[[bytes], Loaded | None],
    build: Callable[[], tuple[bytes, Loaded]],
) -> Loaded:
    """Load the entry for `key`, or build and store it if it is missing, corrupt or rejected.

    A file lock ensures that concurrent processes build an entry only once.

    Args:
        kind: Name of the cache subdirectory.
        key: Identifies the entry by its `repr`.
        load: Deserialises a stored entry, or returns None to reject it.
        build: Returns the bytes to store and the loaded object. If it raises, nothing is stored.
    """
    path = get_cache_directory(kind) / hashlib.sha256(repr(key).encode()).hexdigest()[:32]
    with FileLock(path.with_suffix(".lock")):
        stored = read_entry(path)
        if stored is not None and (loaded := load(stored)) is not None:
            return loaded
        data, built = build()
        path.unlink(missing_ok=True)
        path.touch(0o600)
        # The digest detects a truncated entry, so the write need not be atomic.
        path.write_bytes(hashlib.sha256(data).digest() + data)
        return built


def read_entry(path: Path) -> bytes | None:
    """Return the payload, or None if the entry is missing, corrupt or writable by others."""
    if not path.exists():
        return None
    with path.open("rb") as file:
        if not is_private(os.fstat(file.fileno())):
            return None
        digest = file.read(DIGEST_BYTES)
        data = file.read()
    return data if hashlib.sha256(data).digest() == digest else None


def load_or_build_kernels(key: object, build: Callable[[], bytes]) -> bytes:
    """Return the cached cubin for `key`, or compile it with `build`."""
    return load_or_build("kernels", key, bytes, lambda: (cubin := build(), cubin))
