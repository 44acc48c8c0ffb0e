"""Moves images within the `--keep` directory, so that it follows the corrections."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dualview.streaming.sinks.disk import find_unused_path, write_file

TRASH_DIRECTORY = ".deleted"  # hidden, so that `dv-train` ignores it


class KeptImage(NamedTuple):
    """A file in the directory. The digest guards against a name that another image has taken."""

    relative_path: str
    sha256: str


class KeepDirectory:
    def __init__(self, root: Path) -> None:
        self.root = root

    def describe_image(self, path: Path, content: bytes) -> KeptImage:
        return KeptImage(path.relative_to(self.root).as_posix(), compute_digest(content))

    def find_image(self, image: KeptImage) -> Path | None:
        """Return the file of `image`, even if the user has moved it to another label."""
        path = self.root / image.relative_path
        directories = [path.parent, *(self.root.iterdir() if self.root.is_dir() else ())]
        for candidate in (directory / path.name for directory in directories):
            if os.path.isfile(candidate) and compute_digest(candidate.read_bytes()) == image.sha256:
                return candidate
        return None

    def move_image(self, image: KeptImage, directory_name: str) -> KeptImage | None:
        """Move `image` without overwriting a file. Return None if it no longer exists."""
        if (path := self.find_image(image)) is None:
            return None
        directory = self.root / directory_name
        if path.parent != directory:
            directory.mkdir(exist_ok=True)
            destination, _ = find_unused_path(directory, path.stem, path.suffix)
            path.rename(destination)
            remove_empty_directory(path.parent)
            path = destination
        return image._replace(relative_path=path.relative_to(self.root).as_posix())

    def add_image(self, jpeg: bytes, directory_name: str, stem: str) -> KeptImage:
        path, _ = find_unused_path(self.root / directory_name, stem, ".jpg")
        write_file(path, jpeg)
        return self.describe_image(path, jpeg)

    def remove_image(self, image: KeptImage) -> None:
        """Delete the file of `image`, unless the user has moved or replaced it."""
        path = self.root / image.relative_path
        if self.find_image(image) == path:
            path.unlink()
            remove_empty_directory(path.parent)


def compute_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def remove_empty_directory(directory: Path) -> None:
    with suppress(OSError):  # it is not empty
        directory.rmdir()
