"""Generated secrets that persist across runs."""

import tempfile
from pathlib import Path

from filelock import FileLock


def ensure_secret_file(path: Path, initial_content: bytes) -> bytes:
    """Return the content of `path`. If it is absent, create it, readable only by its owner."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            if not path.exists():
                with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
                    file.write(initial_content)
                Path(file.name).replace(path)
    return path.read_bytes()
